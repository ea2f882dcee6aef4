import pytest

from callwall.web.credentials import Credential, Misdirected

URL = "https://api.example/v1"


def test_a_credential_is_presented_as_it_was_made():
    assert Credential.bearer(URL, "s3cret").header_for(URL) == ("authorization", "Bearer s3cret")
    assert Credential.basic(URL, "a", "b").header_for("https://API.example:443/x") == ("authorization", "Basic YTpi")
    assert Credential.bearer(URL, "s3cret").in_header("X-Key").header_for(URL) == ("x-key", "s3cret")


@pytest.mark.parametrize(
    "url",
    ["http://api.example/v1", "https://api.example:8443", "https://a.api.example", "https://api.example@b.example", ""],
)
def test_a_credential_goes_nowhere_else_and_is_never_shown(url):
    credential = Credential.bearer(URL, "s3cret")
    with pytest.raises(Misdirected) as raised:
        credential.header_for(url)
    assert "s3cret" not in f"{credential} {credential!r} {raised.value!r}"
