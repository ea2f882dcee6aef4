import pytest

from callwall.readers.languages import read_program
from callwall.readers.marks import HOME, START, spelled


def uses(language, source, *directory):
    return {(use.kind, spelled(use.path)) for use in read_program(language, source, directory or (START,)).uses}


def test_a_script_gives_its_commands_paths_and_destinations():
    activity = read_program("shell", "cat a > b && rm -r c; curl https://example.com/x")
    assert [command.program for command in activity.commands] == ["cat", "rm", "curl"]
    assert [connect.destination for connect in activity.connects] == ["https://example.com/x"]
    assert uses("shell", "cat a > b && rm -r c") == {("read", "./a"), ("write", "./b"), ("delete", "./c/**")}
    assert not activity.doubts


def test_an_argv_list_runs_in_the_given_directory():
    assert uses("shell", ("cat", "a b"), f"{HOME}/x") == {("read", "~/x/a b")}


def test_a_patch_writes_and_deletes():
    envelope = "*** Begin Patch\n*** Delete File: a\n*** Update File: b\n*** Move to: c\n*** Add File: d\n*** End Patch"
    assert uses("patch", envelope) == {("delete", "./a"), ("delete", "./b"), ("write", "./c"), ("write", "./d")}
    assert uses("patch", "--- a/x\n+++ /dev/null\n--- a/y\n+++ b/y\n") == {("delete", "./x"), ("write", "./y")}


@pytest.mark.parametrize(
    ("source", "cause"),
    [("$TOOL x", "cannot be known"), ("echo 'a", "syntax error"), ("(" * 99 + " a " + "); " * 99, "nested deeper")],
)
def test_a_doubt_names_its_cause(source, cause):
    assert cause in str(read_program("shell", source).doubt_on("writes"))


def test_an_unknown_address_leaves_only_destinations_open():
    activity = read_program("shell", 'curl "https://$HOST/x"')
    assert activity.doubt_on("connects") and not activity.doubt_on("writes")
