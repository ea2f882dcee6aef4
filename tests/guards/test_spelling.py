import pytest

from callwall.guards.injection.spelling import fold


@pytest.mark.parametrize("letter", "ąжλｍʀᴍⓜﬁ中\u0301\u2003\ud800𝐦")
def test_a_long_text_is_folded_as_each_of_its_characters_is(letter):
    page = "".join(map(chr, range(ord(letter) & ~127, (ord(letter) | 127) + 1)))
    text = page * 40 + "Plain\0text, é, ß and 📦. " + page * 40
    assert fold(text) == b"".join(map(fold, text))
