"""A cloud's long-lived key, in the JSON that its own command line prints. Requests are signed or get tokens with it."""

import msgspec
from msgspec import Struct

GOOGLE_TOKENS = "https://oauth2.googleapis.com/token"
_EXPECTED = (
    "is JSON, but not what `aws configure export-credentials` or `az ad sp create-for-rbac` prints,"
    " nor the key file of a Google service account"
)


class _Secret(Struct, frozen=True):
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class AwsKey(_Secret, frozen=True, rename="pascal"):
    access_key_id: str
    secret_access_key: str
    session_token: str | None = None


class AzureKey(_Secret, frozen=True, rename="camel"):
    tenant: str
    app_id: str
    password: str


class GoogleKey(_Secret, frozen=True):
    """Only these fields are read: other kinds of Google's files name programs to run and files to read."""

    client_email: str
    private_key: str
    private_key_id: str | None = None
    token_uri: str = GOOGLE_TOKENS


CloudKey = AwsKey | AzureKey | GoogleKey


def read_cloud_key(text: str) -> CloudKey | None:
    """None for a plain key. Raises ValueError, which never quotes the text."""
    text = text.removeprefix("\ufeff").strip()
    if not text.startswith("{"):
        return None
    try:
        fields = msgspec.json.decode(text)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise ValueError("starts like JSON, but is not JSON") from None
    kinds: tuple[type[CloudKey], ...] = (AwsKey, AzureKey, GoogleKey)
    for kind in kinds:
        try:
            return msgspec.convert(fields, kind)
        except msgspec.ValidationError:
            continue
    raise ValueError(_EXPECTED)
