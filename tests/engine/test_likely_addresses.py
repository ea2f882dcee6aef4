import re

from hypothesis import given
from hypothesis import strategies as st

from callwall.engine.provenance.values import likely_addresses


@given(st.lists(st.sampled_from(["@", "%40", ".", "://", "www.", "a", "é", " ", "\n", "\t"]), max_size=30).map("".join))
def test_the_likely_addresses_are_the_words_with_the_sign_of_a_link(text):
    words = [word for word in text.split() if re.search(r".(?:@|%40).+\.|://|www\.", word)]
    assert likely_addresses(text, 100).split() == list(dict.fromkeys(words))
