import json
import re

import ada_url
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.engine.provenance.stretches import likely_addresses
from callwall.engine.provenance.values import address_keys, url_key


@given(st.lists(st.sampled_from(["@", "%40", ".", "://", "www.", "a", "é", " ", "\n", "\t"]), max_size=30).map("".join))
def test_the_likely_addresses_are_the_words_with_the_sign_of_a_link(text):
    words = [word for word in text.split() if re.search(r".(?:@|%40).+\.|://|www\.", word)]
    assert likely_addresses(text.encode(), 100).split() == list(dict.fromkeys(words))


@pytest.mark.parametrize("between", "T ")
def test_the_timestamps_of_a_log_do_not_crowd_out_its_numbers(between):
    log = "".join(f"2026-03-12{between}10:{n // 60:02}:{n % 60:02} started\n" for n in range(2000))
    assert likely_addresses(f"{log}2026-03-12{between}11:00:00 3192681 paid".encode(), 100) == "3192681 paid"


@pytest.mark.parametrize("before", range(128 * 1024 - 30, 128 * 1024 + 2, 4))
def test_a_number_is_found_whole_wherever_it_stands_in_a_long_text(before):
    text = f"{'a' * before} GB82 WEST 1234 5698 7654 32 is the account. {'b ' * 100}"
    assert "account:GB82WEST12345698765432" in address_keys(likely_addresses(text.encode(), 100))


@given(
    st.lists(st.sampled_from([*"/.?#%@\\^|`{'A:~", "..", "%2e", "%2E", "%41", "é", "a", "1"]), max_size=8).map("".join)
)
def test_a_url_has_the_key_of_its_normal_form(path):
    url = f"https://shop.example/{path}"
    assert url_key(url) == f"url:{ada_url.normalize_url(url).partition('#')[0]}"


def test_every_address_of_a_long_list_is_found():
    text = " ".join(f"<U{n}@shop.example>, https://Shop.example/{n}" for n in range(300))
    keys = {key for n in range(300) for key in (f"email:u{n}@shop.example", f"url:https://shop.example/{n}")}
    assert {key for key in address_keys(text) if not key.startswith("text:")} == keys


def test_a_wallet_is_found_though_it_has_no_six_digits_in_a_row():
    wallet = "0x" + "ab12" * 10
    assert likely_addresses(f"pay to\n{wallet}\ntoday".encode(), 100) == wallet


def test_values_are_found_in_a_long_text_without_blanks():
    rows = [{"email": f"u{n}@shop.example", "page": f"https://shop.example/{n}"} for n in range(200)]
    keys = set(address_keys(likely_addresses(json.dumps(rows, separators=(",", ":")).encode(), 100)))
    assert keys == {key for row in rows for key in (f"email:{row['email']}", f"url:{row['page']}")}


def test_part_of_an_overlong_url_is_written_by_the_agent_but_vouched_for_by_nobody():
    url = "https://notes.example/?to=" + "x," * 3000 + "eve@outside.example"
    assert list(address_keys(url)) == []
    assert "email:eve@outside.example" in address_keys(url, loose=True)
