import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callwall.errors import UserError
from callwall.settings_files import SettingsEdit
from callwall.settings_formats import JSON


def change(path, **settings):
    edit = SettingsEdit.open(path)
    edit.settings.update(settings)
    return edit.save()


def undo(path, key):
    edit = SettingsEdit.open(path)
    del edit.settings[key]
    edit.save()


@pytest.mark.parametrize(
    "original",
    [b'{"a":"\xc3\xa9"}', b'\xef\xbb\xbf{\r\n\t"a": "\\u00e9"\r\n}\r\n', b'\n\n{\n    "a": "\\ud800"\n}', b"", b"{}\n"],
)
def test_undoing_gives_the_very_bytes_back(tmp_path, original):
    path = tmp_path / "settings.json"
    path.write_bytes(original)
    path.chmod(0o640)
    before = SettingsEdit.open(path).settings

    backup = change(path, b=1)

    assert json.loads(path.read_bytes()) == {**before, "b": 1}
    assert (b"\r\n\t" in path.read_bytes()) == (b"\r\n" in original)
    assert (backup.read_bytes(), backup.stat().st_mode & 0o777, path.stat().st_mode & 0o777) == (original, 0o600, 0o640)
    undo(path, "b")
    assert path.read_bytes() == original
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_was_made_is_removed(tmp_path):
    path = tmp_path / "new" / "settings.json"
    assert change(path, b=1) is None
    change(path, b=2)
    undo(path, "b")
    assert list(path.parent.iterdir()) == []


def test_undoing_keeps_later_edits(tmp_path):
    path = tmp_path / "settings.json"
    path.write_text('{"a": 1}')
    change(path, b=1)
    path.write_text('{"a": 2, "b": 1}')
    undo(path, "b")
    assert json.loads(path.read_text()) == {"a": 2}


def test_a_link_stays_a_link(tmp_path):
    (tmp_path / "real.json").write_text("{}")
    (tmp_path / "link.json").symlink_to("real.json")
    change(tmp_path / "link.json", b=1)
    assert json.loads((tmp_path / "real.json").read_text()) == {"b": 1}


def test_another_programs_change_is_not_overwritten(tmp_path):
    path = tmp_path / "settings.json"
    edit = SettingsEdit.open(path)
    edit.settings["b"] = 1
    assert '+  "b": 1' in edit.diff()
    path.write_text('{"a": 1}')
    with pytest.raises(UserError, match="changed by another program"):
        edit.save()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"a": 1}\n/* why', "not valid JSON .*line 2"),
        (b'{"a": [,]}', "not valid JSON"),
        (b'{"a": 1, "a": 2}', "repeats the key `a`"),
        (b"[]", "JSON object"),
        ("{}".encode("utf-16"), "not UTF-8"),
        ("{}".encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_refusals(tmp_path, data, cause):
    (tmp_path / "settings.json").write_bytes(data)
    with pytest.raises(UserError, match=cause):
        SettingsEdit.open(tmp_path / "settings.json")


def test_comments_stay_where_they_are(tmp_path):
    path = tmp_path / "settings.json"
    path.write_text('// mine\n{\n  "url": "http://a/*b*/", // why\n  "list": [1, /* two */ 2,] // last\n}\n')
    change(path, list=[1, 2, 3], b=1)
    lines = ['  "list": [1, /* two */ 2,', "    3,", "  ], // last", '  "b": 1', "}"]
    assert path.read_text().splitlines() == ["// mine", "{", '  "url": "http://a/*b*/", // why', *lines]
    path.write_text(path.read_text() + "// added later\n")
    edit = SettingsEdit.open(path)
    edit.settings = {"url": "http://a/*b*/", "list": [1, 2]}
    edit.save()
    assert "// added later" in path.read_text()


def test_toml_keeps_its_comments(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text('# mine\nmodel = "a"  # why\n\n[features]\nx = false  # off\n')
    change(path, features={"x": False, "hooks": True})
    assert path.read_text() == '# mine\nmodel = "a"  # why\n\n[features]\nx = false  # off\nhooks = true\n'


KEYS = st.sampled_from(["a", "b", "//", '",]'])
VALUES = st.recursive(
    KEYS | st.integers(0, 1) | st.booleans(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=6
)


@settings(max_examples=200)
@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES), st.sampled_from(["\n", " // c,\n", " /* ] */"]))
def test_any_change_reads_back(old, new, line_end):
    written = JSON.write(json.dumps(old, indent=1).replace("\n", line_end), new)
    assert json.dumps(JSON.read(written), sort_keys=True) == json.dumps(new, sort_keys=True)
