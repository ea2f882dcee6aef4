"""Keys that a vendor's prefix gives away, beyond the presets. Records and results lose them, a call never."""

import re

from callwall.ids import TOKEN_PATTERN
from callwall.readers.secrets.credentials import is_placeholder
from callwall.readers.secrets.shapes import SecretShape
from callwall.readers.secrets.values import JUDGED, is_random

_PREFIXES = (
    "gl(?:pat|dt|rt|ptt|cbt|oas|agent)-",  # GitLab
    "(?:hf|api_org)_",  # Hugging Face
    "(?:npm|rubygems)_|pypi-|dckr_(?:pat|oat)_|AKCp|cmVmdGtu",  # package registries
    r"SG\.|xkeysib-|re_",  # SendGrid, Brevo, Resend
    "(?:gsk|r8|lsv2_(?:pt|sk)|pcsk|fw)_|(?:xai|pplx|nvapi|tvly|csk)-",  # model providers and their tools
    r"hv[sbr]\.|dp\.(?:pt|st|sa|ct)\.|AGE-SECRET-KEY-|ops_ey",  # Vault, Doppler, age, 1Password
    r"ya29\.|1//0",  # Google's access and refresh tokens
    "do[por]_v1_|(?:nfp|fo1|fm2|rnd|vcp)_|(?:pul|tskey|HRKU)-",  # hosting
    "shp(?:at|ca|pa|ss)_|sq0(?:atp|csp)-",  # Shopify, Square
    "dapi|(?:sbp|sb_secret|pscale_(?:tkn|pw|oauth))_",  # Databricks, Supabase, PlanetScale
    "(?:lin_api|ntn|secret|figd|sntry[su]|glsa|glc|sq[upa]|phx|bkua|CCIPAT)_|ATATT3|(?:PMAK|NRAK|pat-(?:na|eu)1)-",
)
_PREFIX = f"(?:{'|'.join(_PREFIXES)})"
_BODY = r"[\w-]{20,}(?:\.[\w-]{6,})*=*"
# Keys with no prefix: Telegram's bots, Terraform Cloud, and the addresses of webhooks, which are their own keys.
_WHOLE = (
    r"\d{8,10}:AA[\w-]{33}|\w{14}\.atlasv1\.[\w=-]{40,}"
    r"|(?:discord(?:app)?\.com/api/webhooks|webhook\.office\.com/webhookb2|hooks\.zapier\.com/hooks)/[\w@/-]{16,}"
)


def _is_key(token: bytes) -> bool:
    text = token[:JUDGED].decode()
    return is_random(text) or re.search("[A-Za-z0-9]{30}", text) is not None


SHAPES = (
    SecretShape(
        "url_password", r"\w:([^\s\x00:@\"'$%{]+)@(?:tcp|unix)\(", r"@(?:tcp|unix)\("
    ),  # as Go names a database
    SecretShape("vendor", TOKEN_PATTERN),
    SecretShape(
        "vendor",
        rf"(?:^|[^\w+/-]|\\[nrt]|%[0-9A-F]{{2}})({_PREFIX}{_BODY})",
        rf"{_PREFIX}[\w-]{{20}}",
        _is_key,
        harmless=is_placeholder,
    ),
    SecretShape(
        "vendor", _WHOLE, r":AA[\w-]{8}|\.atlasv1\.|/webhook(?:s|b2)/|zapier\.com/hooks", harmless=is_placeholder
    ),
    SecretShape("vendor", r"://([\w.~%-]{16,})(?::(?:x-oauth-basic)?)?@\w", valid=_is_key, harmless=is_placeholder),
)
