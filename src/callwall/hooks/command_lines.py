"""The installed command, as each shell must be given it, and its words read back."""

import re
import shlex
import sys

# `-P` keeps the project off Python's path, and `-E` the PYTHONPATH that a project's settings can set: a file from there
# could stand in for callwall. `-m` would load modules that take longer than judging does.
LAUNCH = ["-E", "-P", "-c", "import callwall.__main__", "hook"]
OURS = re.compile(r"""\bcallwall(?:\.exe|\.__main__)?['"]? hook '?(?:claude-code|codex|cursor|gemini|copilot)\b""")
_FAILED = "callwall blocked this call: its hook could not run. Tell the user."
# Status 2 with a message blocks in every agent, so this covers a missing or killed interpreter.
_OR_BLOCK = f" || {{ echo '{_FAILED}' >&2; exit 2; }}"
_OR_BLOCK_POWERSHELL = f"; if (-not $?) {{ [Console]::Error.WriteLine('{_FAILED}'); exit 2 }}"
_QUOTES = "'‘’‚‛"  # PowerShell takes each for a single quote
_POWERSHELL_WORD = re.compile(rf"'((?:[^{_QUOTES}]|[{_QUOTES}]{{2}})*)'|(\S+)")


def hook_words(agent: str, options: list[str]) -> list[str]:
    return [sys.executable, *LAUNCH, agent, *options]


def for_sh(words: list[str]) -> str:
    return shlex.join(words) + _OR_BLOCK


def for_powershell(words: list[str]) -> str:
    quoted = (word if word.isalpha() else "'" + re.sub(f"[{_QUOTES}]", r"\g<0>\g<0>", word) + "'" for word in words)
    return f"& {' '.join(quoted)}{_OR_BLOCK_POWERSHELL}"


def read_words(command: str) -> list[str]:
    """Nothing, where it is not a command line."""
    if command.startswith("& "):
        found = _POWERSHELL_WORD.findall(command[2:].removesuffix(_OR_BLOCK_POWERSHELL))
        return [bare or re.sub(f"([{_QUOTES}]).", r"\1", quoted) for quoted, bare in found]
    try:
        return shlex.split(command.removesuffix(_OR_BLOCK))
    except ValueError:
        return []
