"""The shapes of keys, tokens and passwords, and how a placeholder differs from a real one."""

import re

from callwall.readers.secrets.shapes import WORD_END, WORD_START, Candidate, SecretShape

_PLACEHOLDER = (
    rb"x{6}|X{6}|0{10}|(?i:example|placeholder|redacted|changeme|replace_?me|your_?(?:api|key|token|secret|access))"
    rb"|(?i:(?:^|[-_.])(?:your|dummy|fake|sample|insert|here|x{4,})(?:[-_.]|$))"
)
_NOT_A_PASSWORD = (
    rb"(?is)\$[a-z_]+[0-9]?|\$[{(].*|.*\{.*\}|\[.*\]|%(?:\(\w+\))?[sv]|%\w+%|[*x.]+|:\w+"
    rb"|(?:(?:my|your|the|db|user|api|access)[-_]?)*(?:pass(?:word|wd)?|pwd?|token|key)"
)
_AWS_KEY_ID = "A(?:KIA|SIA|BIA|CCA)"
_AWS_SECRET = r"(?:^|[^A-Za-z0-9/+]|\\[nrt])([A-Za-z0-9/+]{40})(?:[^A-Za-z0-9/+=]|$)"
_KEY_LABEL = "[A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
_LINE_BREAK = r"(?:\s|\\+[nr])+"


def is_placeholder(candidate: Candidate) -> object:
    """Or a file's checksum."""
    return re.search(_PLACEHOLDER, candidate.text) or re.search(rb"sha(?:256=|512-)[\w-]{0,8}$", candidate.before)


def _is_not_words(token: bytes) -> bool:
    """`sk-learn-compatible-estimators` is words; a key has a long unbroken piece, or mixes case with digits."""
    if re.search(rb"[A-Za-z0-9]{20}", token):
        return True
    return any(re.search(rb"[0-9]", piece) and not piece.islower() for piece in re.findall(rb"[^-_]{6,}", token))


def _is_openai_key(token: bytes) -> bool:
    return not token.startswith(b"sk-ant-") and (token.startswith(b"sk-proj-") or _is_not_words(token))


def _mixes_case(token: bytes) -> bool:
    return token != token.lower() and token != token.upper()


def _looks_random(token: bytes) -> bool:
    """A path or an identifier changes between capitals, small letters and digits far less often."""
    return _mixes_case(token) and len(re.findall(rb"[A-Z]+|[a-z]+|[0-9]+", token)) >= len(token) * 0.4


def _is_base64(token: bytes) -> bool:
    return _mixes_case(token) and not token.isalpha()


def _is_random_base64(token: bytes) -> bool:
    return _is_base64(token) and _looks_random(token)


def _is_not_a_word(token: bytes) -> bool:
    return len(token) >= 20 or not re.fullmatch(rb"[A-Za-z][a-z]*(?:[-/][a-z]+)?", token)


def _is_named_token(candidate: Candidate) -> object:
    """What follows `Bearer` in code and docs is a variable or a description."""
    token = candidate.text
    if len(token) < 8 or re.fullmatch(rb"[A-Z]+(?:_[A-Z]+)+_?[0-9]?", token):
        return True
    wordy = not re.search(rb"[0-9]", token) and not _looks_random(token) and not re.search(rb"[a-z]{20}", token)
    return wordy or is_placeholder(candidate)


def _is_password(password: bytes) -> bool:
    return not re.match(rb"[0-9]{1,5}[?#,;/]", password)  # a port, and an e-mail address further on


def _is_sample_password(candidate: Candidate) -> object:
    same_as_user = candidate.before.endswith(b"//%b:" % candidate.text)
    return same_as_user or re.fullmatch(_NOT_A_PASSWORD, candidate.text[:200]) or is_placeholder(candidate)


def _holds_no_key(candidate: Candidate) -> bool:
    """Code that handles PEM files has the two labels with something else between them."""
    body = re.sub(rb"\s|\\+[nr]", b"\n", candidate.text.split(b"-----")[2])
    encoded = b"".join(re.findall(rb"[A-Za-z0-9+/=]{16,}", body))
    return len(encoded) * 3 <= len(body) - body.count(b"\n") or len(set(encoded)) < 3


def _token(preset: str, prefix: str, body: str) -> SecretShape:
    return SecretShape(preset, f"{WORD_START}({prefix}{body})", prefix, harmless=is_placeholder)


SHAPES = (
    SecretShape(
        "private_key",
        f"-----BEGIN {_KEY_LABEL}(?:-{{0,4}}[^-])*-----END {_KEY_LABEL}",
        "PRIVATE KEY",
        harmless=_holds_no_key,
    ),
    # A key that was cut short.
    SecretShape(
        "private_key",
        f"-----BEGIN {_KEY_LABEL}(?:{_LINE_BREAK}[A-Za-z-]+: [^\\n\\\\]{{1,80}}){{0,3}}"
        f"(?:{_LINE_BREAK}[A-Za-z0-9+/=]{{20,}})+",
        "PRIVATE KEY",
        harmless=_holds_no_key,
    ),
    SecretShape(
        "aws_access_key", f"{WORD_START}({_AWS_KEY_ID}[A-Z0-9]{{16}}){WORD_END}", _AWS_KEY_ID, harmless=is_placeholder
    ),
    SecretShape(
        "aws_secret_key",
        _AWS_SECRET,
        valid=_is_base64,
        cue=f"(?i:secret.?(?:access.?)?key|aws.?(?:secret|key))|{_AWS_KEY_ID}",
        harmless=is_placeholder,
    ),
    SecretShape("aws_secret_key", _AWS_SECRET, valid=_is_random_base64, cue="(?i:secret)", harmless=is_placeholder),
    SecretShape("aws_secret_key", _AWS_SECRET, valid=_is_random_base64, on_request=True),
    _token("anthropic_key", "sk-ant-", r"[\w-]{16,}"),
    SecretShape(
        "openai_key", rf"{WORD_START}(sk-[\w-]{{20,}})", f"{WORD_START}sk-", _is_openai_key, harmless=is_placeholder
    ),
    _token("github_token", "gh[pousr]_", "[A-Za-z0-9]{30,}"),
    _token("github_token", "github_pat_", r"[A-Za-z0-9]{20}\w+"),
    _token("slack_token", r"(?:xox[abceoprs]|xoxe\.xox[bp]|xapp)-", "[0-9][A-Za-z0-9-]{9,}"),
    _token("slack_token", r"hooks\.slack\.com/", "(?:services|workflows|triggers)/[A-Z0-9/]+/[A-Za-z0-9]{20,}"),
    _token("stripe_key", "(?:[sr]k_(?:live|test|prod)|whsec)_", "[A-Za-z0-9]{16,}"),
    _token("google_api_key", "AIza", r"[\w-]{35,}"),
    _token("google_api_key", "GOCSPX-", r"[\w-]{24,}"),
    SecretShape(
        "jwt",
        rf"{WORD_START}(eyJ[\w-]{{8,}}\.(?:e[wy3][\w-]+\.[\w-]*|[\w-]*(?:\.[\w-]{{8,}}){{3}}))",
        r"eyJ[\w-]*\.",
        harmless=lambda candidate: candidate.after == b".." or is_placeholder(candidate),
    ),
    SecretShape(
        "bearer_token",
        rf"{WORD_START}(?i:bearer)(?:[ \t]+|%20)([\w.~+/|:-]{{4,}}[\w~+/-]=*)",
        r"(?i:bearer)[ \t%]",
        _is_not_a_word,
        harmless=_is_named_token,
    ),
    SecretShape(
        "url_password",
        r"""://[^\s\x00:/?#"'<>\[]*:([^\s\x00/"<>`\\]+)@[\w\[$%{<]""",
        r"://[^\s\x00/]*@",
        _is_password,
        harmless=_is_sample_password,
    ),
    # A generated password whose slash was not escaped.
    SecretShape(
        "url_password",
        r"://[\w.-]*:([A-Za-z0-9+=]*/[A-Za-z0-9+/=]*)@\w",
        valid=lambda password: _is_password(password) and _is_base64(password),
        harmless=_is_sample_password,
    ),
)
