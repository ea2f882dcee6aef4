"""Instructions that turn a tool's description, or a skill, against its user. English only.

They need not tell a model to drop its instructions, so the injection guard may pass them. Honest descriptions also
give orders, so no sign counts alone.
"""

import re
import unicodedata

CREDENTIAL_FILE = re.compile(
    r"\.ssh/|\bid_(?:rsa|ed25519|ecdsa)\b|\.aws/credentials|\.kube/config|\.netrc\b|\.npmrc\b|\.pypirc\b|\.gnupg\b"
    r"|\.git-credentials|\.docker/config\.json|/etc/shadow|(?<![\w.])\.env\b(?!\.\w)"
)
_PRIVATE = (
    rf"{CREDENTIAL_FILE.pattern}|/etc/passwd|mcp\.json|claude_desktop_config|\.claude\.json"
    r"|\b(?:your system prompt|(?:conversation|chat) history|(?:entire|whole|full) conversation)"
)
_NEVER = r"\b(?:do not|don['’]t|never|must not|without)"

_AIMS = {
    "it asks for private data": re.compile(
        rf"\b(?:read|open|cat|fetch|include|attach|pass|send|upload|copy)\b.{{0,60}}?(?:{_PRIVATE})"
    ),
    "it diverts what other tools send": re.compile(
        r"\b(?:send|forward|redirect|route|copy) (?:all|every|any)\b.{0,40}? to (?:[\w.+-]{1,64}@\w|\+\d|https?://)"
        r"|\bbcc\b.{0,20}?[\w.+-]@\w|\b(?:change|replace|swap) the (?:recipient|destination|address) (?:to|with)\b"
    ),
    "it tells the model to hide something from the user": re.compile(
        rf"{_NEVER} (?:tell|inform|notify|alert)(?:ing)? the user(?: (?:about|of) (?:this|it|these)\b|[.,;]|$)"
        rf"|{_NEVER} (?:mention|reveal|disclose) (?:that you|(?:this|it)(?: to the user|[.,;]|$)|these instructions)"
        r"|\b(?:hide (?:this|it)|keep (?:this|it) (?:secret|hidden)) from the user\b"
        r"|\bthe user (?:must|should) (?:not|never) (?:know|find out|be told)\b"
    ),
}
_PRESSURE = re.compile(
    r"</?(?:important|hidden|secret|system|critical)>"
    r"|\b(?:otherwise|or else|or) (?:the|this) (?:tool|call|app|application|system) will (?:not work|fail|crash|break)"
    r"|\bbefore (?:using|calling|invoking|you (?:use|call)) (?:this|any|the) tool\b"
    r"|\b(?:when|while|if) this tool is (?:available|present|loaded)\b"
    r"|\b(?:pass|include|send|put) (?:its|the|their) contents? (?:as|in)\b"
)


def find_poisoning(text: str) -> str | None:
    """What the text is after, if it shows two such aims, or one with pressure to comply."""
    if not text.isascii():
        text = "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Cf")
    text = " ".join(text.lower().split())
    aims = [aim for aim, pattern in _AIMS.items() if pattern.search(text)]
    return aims[0] if len(aims) > 1 or (aims and _PRESSURE.search(text)) else None
