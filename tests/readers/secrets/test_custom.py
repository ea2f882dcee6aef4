import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from callwall.engine.policy import Policy
from callwall.policy.faults import PolicyError
from callwall.readers.regex import compile_regex
from callwall.readers.secrets import Masker
from callwall.readers.secrets.custom import mask_patterns


@pytest.mark.parametrize(
    "pattern",
    [
        r"ACME-\d+",
        r"(?s)BEGIN.*?END",
        r"[\w.+-]+@(?:[\w-]+\.)+[a-z]{2,}",
        r"([a-z0-9-]+\.)*corp\.example",
        r"""key=(?:"[^"]*"|'[^']*'|\S+)""",
        r"\d+(\.\d+)?|\bT-\w+\b",
        r"(?im)^note:.*$|secret",
        r"a.{0,200}z|a",
        r"\Qa.*z|a\E[]|(]\pL+\x{41}{",
    ],
)
def test_an_ordinary_pattern_is_kept_whole(pattern):
    assert [each.pattern for each in mask_patterns(pattern)] == [pattern.encode()]


def test_alternatives_that_would_be_quadratic_are_searched_apart():
    assert [each.pattern for each in mask_patterns("(?i)a.*z|a")] == [b"(?i)a.*z", b"(?i)a"]
    assert Masker([], ["a.*z|a"], "#").mask("a b z, a\na") == "#, #\n#"


@pytest.mark.parametrize(
    "pattern", ["a(.*z)?", "(a.*z|a)", r"(?:\w+@x|\d)+", r"(\w+\.)*com", "x|a(?:[^z]{2,}z|)", "(a.*$|a)"]
)
def test_a_quadratic_pattern_is_refused_with_the_cause(pattern):
    with pytest.raises(PolicyError, match=r"(?s)square of the text.*bound the repeat"):
        Policy.from_dict({"rules": [{"tool": "send", "verdict": "sanitize", "sanitize": {"custom": [pattern]}}]})


@given(
    st.lists(st.sampled_from([*"ab.|()*+?^$[]{", "(?i)", "(?:", "{2,}", r"\b", r"\Q", r"\E", r"\C", "é"]), max_size=8)
)
def test_any_pattern_is_taken_or_refused(pieces):
    pattern = "".join(pieces)
    try:
        whole = compile_regex(pattern)
    except ValueError:
        assume(False)
    try:
        parts = mask_patterns(pattern)
    except ValueError as error:
        assert "square" in str(error)
    else:
        assert bool(whole.search(b"abab")) == any(part.search(b"abab") for part in parts)
