import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.readers.hosts import EgressLists, HostList, read_destination


@pytest.mark.parametrize(
    ("entry", "text", "fact"),
    [
        ("API.example.org.", "https://api.example.org/v1", True),
        ("example.org", "a.example.org", False),
        ("*.example.org", "a.b.example.org", True),
        ("*.example.org", "example.org", False),
        ("*.example.org", "notexample.org", False),
        ("bücher.example", "xn--bcher-kva.example", True),
        ("example.org:443", "https://example.org", True),
        ("example.org:443", "http://example.org", False),
        ("example.org:443", "example.org", None),
        ("*:22", "ssh://example.org", True),
        ("10.0.0.0/8", "http://0xa000001/", True),
        ("10.0.0.0/8:80", "10.0.0.1:81", False),
        ("10.0.0.0/8", "example.org", False),
        ("[::1]:80", "http://[0::1]", True),
        ("fd00::/8", "[fd12::1]", True),
        ("::/0", "10.0.0.1", False),
        ("*", "https://a.example\\@b.example", None),
    ],
)
def test_facts(entry, text, fact):
    assert HostList([entry]).fact(text) is fact


def test_a_name_is_unknown_to_ranges():
    assert HostList(["10.0.0.0/8"], ranges_only=True).fact("example.org") is None


@pytest.mark.parametrize(
    ("text", "held"), [("10.1.2.3", True), ("::ffff:10.1.2.3", True), ("10.1", None), ("http://10.1.2.3", None)]
)
def test_literals_are_standard_spellings_only(text, held):
    assert HostList(["10.0.0.0/8"], ranges_only=True).has_literal(text) is held


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("10.0.0.0/40", "from 0 to 32"),
        ("10.0.0/8", "not an IP address"),
        ("10.1", "in full"),
        ("https://example.org", "is a URL"),
        ("example.org:http", "no valid port"),
        ("api.*.org", "stands alone or in front"),
        ("two words", "not a host name"),
        ("", "not a host name"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(entry, cause):
    with pytest.raises(ValueError, match=cause):
        HostList([entry])


@pytest.mark.parametrize(
    ("deny", "allow", "text", "addresses", "sides"),
    [
        (["*"], ["*.example.org"], "a.example.org", [], {"allow"}),
        (["*.a.example.org"], ["*.example.org"], "b.a.example.org", [], {"deny"}),
        (["a.example.org"], ["a.example.org"], "a.example.org", [], {"deny"}),
        (["a.example.org"], ["a.example.org:443"], "https://a.example.org", [], {"allow"}),
        (["a.example.org:22"], ["a.example.org"], "a.example.org", [], {"deny"}),
        (["10.0.0.0/8"], ["10.1.0.0/16"], "db.example", ["10.1.0.1", "10.2.0.1", "11.0.0.1"], {"allow", "deny", None}),
        (["10.0.0.0/8"], ["db.example"], "db.example", ["10.2.0.1"], {"allow"}),
        ([], ["*"], "db.example", ["nonsense"], {"deny"}),
    ],
)
def test_the_most_specific_entry_decides(deny, allow, text, addresses, sides):
    assert EgressLists(deny, allow).sides(read_destination(text), addresses) == sides


@given(st.integers(0, 2**32 - 1), st.integers(0, 32), st.integers(0, 32))
def test_ranges_agree_with_the_standard_library(start, prefix, flipped):
    network = ipaddress.IPv4Network((start, prefix), strict=False)
    address = ipaddress.IPv4Address((start ^ 1 << flipped) % 2**32)
    assert HostList([str(network)]).fact(str(address)) is (address in network)


@pytest.mark.parametrize(
    ("text", "fact"),
    [("10.4.0.0/16", True), ("10.0.0.0/7", None), ("0.0.0.0/0", None), ("11.0.0.0/8", False), ("fc00::/7", None)],
)
def test_a_range_that_is_only_partly_listed_is_unknown(text, fact):
    assert HostList(["10.0.0.0/8", "fd00::/8"], ranges_only=True).fact(text) is fact
