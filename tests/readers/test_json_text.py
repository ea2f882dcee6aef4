import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.readers.json_text import AmbiguousJson, MalformedJson, canonical_json, read_json, write_json

TEXT = st.text(max_size=8) | st.just("a\ud800")
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=10,
)


@given(JSON)
def test_what_is_read_is_written_again_without_loss(value):
    text = json.dumps(value)
    assert json.loads(write_json(read_json(text)), parse_float=Decimal) == json.loads(text, parse_float=Decimal)


@given(st.binary(max_size=30) | st.text('{}[]":,0123456789.eE-\\u ', max_size=30))
def test_any_input_is_a_value_or_a_named_fault(data):
    try:
        value = read_json(data)
    except (MalformedJson, AmbiguousJson) as error:
        assert str(error)
    else:
        assert read_json(write_json(value)) == value


@pytest.mark.parametrize("text", ['{"a": 1, "\\u0061": 2}', "[NaN]", "9" * 5000, "[" * 100_000], ids=range(4))
def test_text_that_parsers_disagree_on_is_ambiguous(text):
    with pytest.raises(AmbiguousJson):
        read_json(text)


def test_equal_values_have_one_canonical_form():
    assert canonical_json(read_json('{"b": 600.0, "a": [1]}')) == canonical_json({"a": (1,), "b": 600})
    assert canonical_json({"a": 1}) != canonical_json({"a": True})
    assert canonical_json(read_json("600.00000000000000001")) != canonical_json(600)


@given(JSON.map(json.dumps) | st.text('{}[]":,0123456789.eE+-\\ua \t\x00\ufeff', max_size=14))
def test_a_lone_surrogate_elsewhere_changes_no_reading(text):
    """Such a document goes to another parser."""

    def reading(document):
        try:
            return repr(read_json(document)[1:])
        except (MalformedJson, AmbiguousJson) as error:
            return type(error)

    assert reading(f'["a",{text}]') == reading(f'["\\ud800",{text}]')
