import pytest
from hypothesis import given, strategies

from callwall.egress.program import proxy_environment
from callwall.outbound.proxies import NoRoute, Proxies

PROXY = {"HTTPS_PROXY": "proxy.example:3128"}


@pytest.mark.parametrize(
    ("bypassed", "host", "direct"),
    [
        ("", "api.example", False),
        ("", "localhost", True),
        ("", "127.8.0.1", True),
        ("", "::1", True),
        ("*", "10.0.0.1", True),
        ("other.example, Corp.Example", "API.corp.example.", True),
        (".corp.example", "corp.example", True),
        ("*.corp.example;b", "a.corp.example", True),
        ("corp.example", "notcorp.example", False),
        ("corp.example:443", "corp.example", True),
        ("corp.example:8443", "corp.example", False),
        ("10.0.0.0/8", "10.2.3.4", True),
        ("10.0.0.0/8", "11.2.3.4", False),
        ("0.0.1", "10.0.0.1", False),
        ("fd00::/8", "fd00::7", True),
        ("[fd00::7]:443", "fd00::7", True),
        (", . ,", "api.example", False),
    ],
)
def test_no_proxy(bypassed, host, direct):
    assert (Proxies(PROXY | {"NO_PROXY": bypassed}).to("https", host, 443) is None) == direct


@pytest.mark.parametrize(
    ("environment", "found"),
    [
        (PROXY, ("proxy.example", 3128)),
        (PROXY | {"https_proxy": " http://LOWER.example/ "}, ("lower.example", 80)),
        (PROXY | {"https_proxy": ""}, None),
        ({"HTTP_PROXY": "proxy.example"}, None),
        ({"ALL_PROXY": "https://[fd00::1]"}, ("fd00::1", 443)),
        ({"ALL_PROXY": "socks5://proxy.example"}, None),
    ],
)
def test_which_variable_counts(environment, found):
    proxy = Proxies(environment).to("https", "api.example", 443)
    assert (proxy and (proxy.host, proxy.port)) == found


@pytest.mark.parametrize(
    "url", ["socks5://proxy.example", "http://ada:12/s3cret@proxy.example", "http://a:s3cret", "["]
)
def test_a_proxy_that_cannot_be_used_is_named_and_not_bypassed(url):
    with pytest.raises(NoRoute, match="HTTPS_PROXY must look like") as raised:
        Proxies({"HTTPS_PROXY": url}).to("https", "api.example", 443).check()
    assert "s3cret" not in str(raised.value)


def test_the_way_to_the_firewall_is_not_through_callwall_run():
    environment = proxy_environment({}, "http://callwall:word@127.0.0.1:1")
    assert Proxies(environment) and not Proxies(environment, to_firewall=True)


@given(strategies.text(":/@[]%.*,a1 "), strategies.text(":/[].*,a1 "))
def test_this_machine_is_reached_directly_whatever_is_set(url, bypassed):
    proxies = Proxies({"HTTPS_PROXY": url, "NO_PROXY": bypassed})
    assert proxies.to("https", "localhost", 443) is None
    assert proxies.to("https", "10.0.0.1", 443) in (None, Proxies({"HTTPS_PROXY": url}).to("https", "b", 443))
