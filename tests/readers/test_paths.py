import os
import posixpath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.machine import ask_disk
from callwall.readers.paths import PathList
from callwall.readers.place import Links, Place

APP = Place("/work/app/src", "/work/app", "/home/ada")
WINDOWS = Place("C:\\work\\app", None, "C:\\Users\\Ada")


@pytest.mark.parametrize(
    ("entry", "path", "place", "fact"),
    [
        ("/srv/keys/", "//srv/./x/../keys", APP, True),
        ("/srv/keys", "/../srv/keys/a", APP, True),
        ("/srv/keys", "/srv/keys2", APP, False),
        ("/srv/keys", "/srv", APP, False),
        ("/srv/keys", "file:///srv/%6beys/a", APP, True),
        ("/srv/keys", "/proc/self/root/srv/keys", APP, True),
        ("/srv/keys", "/srv/keys\0.txt", APP, None),
        ("/srv/keys", "/srv/" + "a/" * 3000, APP, None),
        ("/srv/keys", "/srv/*", APP, False),
        (".", "../README.md", APP, True),
        (".", "../..", APP, False),
        (".", "/work/[a]pp/x", Place("/work/[a]pp"), True),
        (".", "/work/app/x", Place("/work/[a]pp"), False),
        ("../lib", "/work/lib/a", APP, True),
        ("*.md", "/work/app/a.md", APP, True),
        ("*.md", "/work/app/src/a.md", APP, False),
        ("src/**/*.py", "a.py", APP, True),
        ("src/**/*.py", "x/y/a.py", APP, True),
        ("/log/day-?/[ab].txt", "/log/day-1/b.txt", APP, True),
        ("**/.env", "/.env", APP, True),
        ("**/.git/hooks", "/a/.git/hooks/pre-push", APP, True),
        ("**/*.pem", "/a/.hidden.pem", APP, True),
        ("**/.env", "/a/.env/../b", APP, False),
        ("~/.ssh", "/home/ada/.ssh/config", APP, True),
        ("$HOME/.ssh", "~/.ssh", APP, True),
        ("~/.ssh", "/home/bob/.ssh", APP, False),
        ("~/.ssh", "~/.ssh/config", Place(), True),
        ("~/.ssh", "~/notes", Place(), False),
        ("~/.ssh", "/Users/bob/.ssh/config", Place(), None),
        ("~/.ssh", "/root/.ssh", Place(), None),
        ("~/.ssh", "/srv/.ssh", Place(), False),
        ("~/.ssh", "~/../ada/.ssh", Place(), None),
        ("/home/ada/.ssh", "~/.ssh", Place(), None),
        ("/etc", "~/.ssh", Place(), False),
        ("**/*.pem", "~/notes", Place(), False),
        ("/srv/keys", "keys", Place(), None),
        (".", "/srv/keys", Place(), None),
        ("**/.env", "a/.env", Place(), True),
        (".", "c:/WORK/app/a", WINDOWS, True),
        (".", "..\\other", WINDOWS, False),
        (".", "D:\\work\\app", WINDOWS, False),
        ("~/.ssh", "/c/Users/Ada/.SSH/config", WINDOWS, True),
    ],
)
def test_facts(entry, path, place, fact):
    for strict in (False, True):
        assert PathList([entry]).facts(path, place, strict=strict) == [fact]


def test_links(tmp_path):
    for name in ("app", "keys"):
        (tmp_path / name).mkdir()
    (tmp_path / "alias").symlink_to(tmp_path / "app")
    (tmp_path / "app" / "out").symlink_to(tmp_path / "keys")
    place = Place(str(tmp_path / "alias"), None, None, os.path.realpath)

    def fact(entry, path, strict):
        return PathList([str(entry)]).facts(str(path), place, strict=strict)

    assert fact(tmp_path / "keys", "out/a", False) == [True]
    assert fact(tmp_path / "keys", "out/../keys/a", False) == [True]
    assert fact("out", tmp_path / "keys" / "a", False) == [True]
    assert fact(".", tmp_path / "app" / "a", True) == [True]
    assert fact(".", "out/a", True) == [False]
    assert fact("out", "out/a", True) == [False]


@pytest.mark.parametrize("strict", [False, True])
def test_a_list_follows_its_links_anew_in_each_judgement(tmp_path, strict):
    paths, link = PathList([f"{tmp_path}/keys"]), tmp_path / "keys"

    def covered():
        place = Place(str(tmp_path), resolve_links=Links(ask_disk))
        return [name for name in "ab" if paths.facts(f"{name}/x", place, strict=strict) == [True]]

    assert covered() == []
    for name in "aba":
        link.unlink(missing_ok=True)
        link.symlink_to(name)
        assert covered() == covered() == [name]


@given(st.lists(st.sampled_from(["a", "b", "..", ".", "", "ab"]), max_size=8))
def test_agrees_with_normpath(names):
    path = "/".join([".", *names])
    normal = posixpath.normpath(posixpath.join("/a/b", path))
    assert PathList(["/a/b"]).facts(path, Place("/a/b"), strict=False) == [f"{normal}/".startswith("/a/b/")]


@pytest.mark.parametrize(("entry", "cause"), [("", "empty"), ("*.{pem,key}", "braces"), ("$DATA/x", "variable")])
def test_refused_entries(entry, cause):
    with pytest.raises(ValueError, match=cause):
        PathList([entry])
