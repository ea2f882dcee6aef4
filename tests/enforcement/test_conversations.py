import pytest
from msgspec.structs import replace

from callwall.enforcement.conversations import Judged, identity_of
from callwall.engine.call import Call

TEXT = "one line of a long file\n" * 1000
RESULT = Call("read", {"path": "a"}, "result", call_id="c1", result=TEXT)
PROMPT = Call(stage="prompt", text=TEXT)
DIFFERENT = [
    RESULT,
    PROMPT,
    replace(PROMPT, prompt_kind="summary"),
    replace(PROMPT, text=TEXT + "\0"),
    *(replace(RESULT, result=f"{TEXT[:at]}!{TEXT[at + 1 :]}") for at in (0, 15, 16, 12_000, len(TEXT) - 1)),
    *(replace(RESULT, result=value) for value in ("", None, "null", [1], "[1]", "\ud83d", "\ud83d\ude00", "😀")),
    *(replace(RESULT, arguments=value) for value in (None, {"path": "b"}, '{"path":"a"}', {"path": "\ud83d"})),
    *(replace(RESULT, **{name: "other"}) for name in ("tool", "server", "call_id")),
]


@pytest.mark.parametrize("keys", [lambda parts: Judged().keys("run", parts), lambda parts: [*map(identity_of, parts)]])
def test_any_change_makes_a_part_new(keys):
    found = keys([*DIFFERENT, *map(replace, DIFFERENT)])
    assert found[: len(DIFFERENT)] == found[len(DIFFERENT) :]
    assert len(set(found)) == len(DIFFERENT)


def test_keys_differ_between_runs_and_cannot_be_foreseen():
    judged = Judged()
    assert len({*judged.keys("a", [RESULT]), *judged.keys("b", [RESULT]), *Judged().keys("a", [RESULT])}) == 3
