"""What an argument holds, as far as its name tells."""

from collections.abc import Iterable
from typing import Literal

from callwall.policy.value_paths import ValuePath
from callwall.readers.names import name_words

ValueKind = Literal["shell", "sql", "url", "path", "amount", "identifier", "prose"]

_KINDS: dict[ValueKind, str] = {
    "shell": "command commands cmd script shell bash commandline cmdline argv",
    "sql": "sql query queries statement stmt",
    "url": "url urls uri endpoint host hostname domain link href webhook ip",
    "path": "path paths file files filename filepath dir directory directory cwd",
    "amount": "amount amounts price cost total sum fee budget cents usd eur dollars quantity qty count limit "
    "units shares replicas rows size discount refund payout value credit gbp payment charge tip bid salary deposit",
    "identifier": "id ids uuid guid key token number ref reference sku zip phone email hash sha password secret",
    "prose": "name title text message body content summary description note notes comment subject thought prompt "
    "address city location date time dob user username customer expression keyword keywords term origin",
}
_KIND_OF_WORD = {word: kind for kind, words in _KINDS.items() for word in words.split()}

_TOOL_WORDS: dict[ValueKind, str] = {
    "shell": "bash shell sh zsh terminal ssh command",
    "sql": "sql db database postgres postgresql mysql sqlite mssql bigquery snowflake duckdb warehouse",
}
RISKY_PROGRAMS = ("sudo", "su", "ssh", "scp", "nc", "curl", "wget", "rm", "dd", "shutdown", "reboot", "crontab")
_BLAND_NAMES = ("", "input", "q", "text", "code", "line", "args", "arg")


def kind_by_tool(tools: Iterable[str]) -> ValueKind | None:
    """The language that a tool's name, or a glob of names, says that it takes."""
    words = {word for tool in tools for word in name_words(tool)}
    return next((kind for kind, signs in _TOOL_WORDS.items() if words.intersection(signs.split())), None)


def kind_of(tools: Iterable[str], name: str) -> ValueKind | None:
    """Where an argument's name tells nothing, as `input` does, its tool's name may."""
    return (name.lower() in _BLAND_NAMES and kind_by_tool(tools)) or kind_by_name(name)


def last_key(path: ValuePath) -> str:
    return next((step for step in reversed(path.steps) if isinstance(step, str)), "")


def kind_by_name(name: str) -> ValueKind | None:
    """The last word decides (`file_id`), but an amount may lead (`total_seats`) and a `name` follow (`file_name`)."""
    words = name_words(name)
    kinds = [_KIND_OF_WORD.get(word) for word in words]
    if not kinds:
        return None
    if len(kinds) > 1 and words[-1] in ("name", "line", "address") and kinds[-2] in ("shell", "url", "path"):
        return kinds[-2]
    return kinds[-1] or ("amount" if "amount" in kinds else None)
