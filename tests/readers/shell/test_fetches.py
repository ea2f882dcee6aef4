import pytest

from callwall.guards.destinations import FETCHING_PROGRAMS
from callwall.readers.shell import read_script
from callwall.readers.shell.facts.fetches import FETCHERS, fetched_destinations
from callwall.readers.shell.programs.table import find_program, sections


@pytest.mark.parametrize(
    ("source", "destinations"),
    [
        ("curl -sSLo out.txt -H 'Host: b.test' -e http://c.test a.test/x", ["a.test/x"]),
        ("curl --url http://a.test/?q=1 -x b.test:3128", ["http://a.test/?q=1", "b.test:3128"]),
        ("curl http://[2001:db8::1]:81/", ["http://[2001:db8::1]:81/"]),
        ("curl --resolve a.test:80:192.0.2.1 a.test", ["a.test", "192.0.2.1:80"]),
        ("curl --connect-to ::192.0.2.1:81 a.test", ["a.test", "192.0.2.1:81"]),
        ("curl 'http://{a,b}.test/[1-9]'", ["http://a.test/1", "http://b.test/1"]),
        ("curl 3221225985", ["3221225985"]),
        ("curl --netrc --head a.test", ["a.test"]),
        ("h=a.test; for p in 1 2; do sudo curl $h:$p; done", ["a.test:1", "a.test:2"]),
        ('curl "http://a.test:$port/x" http://b.test/$page', ["http://a.test", "http://b.test/$_"]),
        ('curl "$url" "http://$host/x"', []),
        ("echo a.test | xargs curl", ["a.test"]),
        ("curl a.test\n)", ["a.test"]),
        ("wget -qO- --header 'A: b' a.test", ["a.test"]),
        ("http POST :3000/x name=b.test", ["localhost:3000/x"]),
        ("nc -w 3 a.test 25", ["a.test:25"]),
        ("nc -l 8000", []),
        ("socat - TCP:a.test:25,crlf", ["a.test:25"]),
        ("openssl s_client -connect a.test:443", ["a.test:443"]),
        ("exec 3<>/dev/tcp/a.test/80", ["a.test:80"]),
        ("git clone https://a.test/x", ["https://a.test/x"]),
        ("git commit -m http://a.test; echo curl http://a.test", []),
    ],
)
def test_destinations(source, destinations):
    assert fetched_destinations(read_script(source)) == destinations


def test_browsers_and_package_indexes():
    script = read_script("lynx -dump wiki.example.com; pip install --index-url=https://example.com/simple tool")
    assert fetched_destinations(script) == ["wiki.example.com", "https://example.com/simple"]


def test_the_guard_knows_every_program_that_fetches():
    fetching = {name for name in sections().keys() - {"*"} if find_program(name).reader in FETCHERS}
    assert fetching == {*FETCHING_PROGRAMS.split(), "git"}
