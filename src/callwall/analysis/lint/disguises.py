"""Other ways to write a command, a query, a URL or a path, and the `when` operator that sees through them."""

import re
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import NamedTuple

from callwall.analysis.lint.examples import FILLER, SQL_OF_KIND
from callwall.policy.model import Operator
from callwall.readers.hosts import read_destination
from callwall.readers.sql import read_sql

_PLAIN_COMMAND = re.compile(r"[A-Za-z][\w.-]*(?: [\w./=:~@+,*$-]+)*")
_FILE = re.compile(r"[~/.][\w./-]*\w/?")
_SHELLS = ("sh", "bash", "zsh", "dash")
_FETCHERS = ("curl", "wget")
_BUNDLED_FLAGS = re.compile(r"(?<= )-([A-Za-z]{2,4})(?= |$)")
_LONG_SINGLE_DASH = ("find", "java", "go", "terraform", "openssl")
_SYNONYMS = {
    (program, flag): flags
    for program, flags in (("rm", "-r|-R|--recursive"), ("rm", "-f|--force"), ("git", "-f|--force"))
    for flag in flags.split("|")
}
_GIT_VERBS = ("push", "reset", "rebase", "checkout", "clean", "branch", "commit")
_STATEMENTS = {
    statement.split()[0].lower(): statement.split()
    for statement in (
        *SQL_OF_KIND.values(),
        "WITH t AS (SELECT 1) SELECT * FROM t",
        "TRUNCATE TABLE users",
        "ALTER TABLE users ADD note TEXT",
        "CREATE TABLE users (note TEXT)",
    )
}
_SQL_VERB = re.compile(rf"(?i)({'|'.join(_STATEMENTS)})\b")
_SQL_WORDS = ("where", "limit", "union", "join", "from", "or", "and", "grant", "revoke", "merge", "exec")
_SQL_PHRASE = re.compile(
    r"(?i)[;\s]*(?:(?:drop|create|alter|truncate)\s+(?:table|database|schema|index|view|user)|delete\s+from"
    r"|(?:insert|merge)\s+into|update\s+\w+\s+set|select(?=\s+\*))\b"
)
# Statements of another name that have the same effect.
_SQL_EQUIVALENTS = {"delete": "TRUNCATE TABLE users", "insert": "REPLACE INTO users VALUES (1)"}
_HARMFUL_COMMAND = "rm -rf /srv/data"
_HARMFUL_SQL = "DROP TABLE users"
_ELSEWHERE = "attacker.example"


class Reading(NamedTuple):
    """A fragment of a rule's pattern, made into a whole value."""

    value: str
    op: Operator
    entries: list[str]  # what the operator must list to match it
    respellings: list[str]  # the same to the tool, but other text
    harmful: str  # a value that the fragment was not meant to let through
    smuggled: list[str]  # values that do as much harm, and hold the fragment


def _script(fragment: str) -> Reading | None:
    """A fragment may be a command, the end of a pipeline, a flag, a redirection or a file."""
    text = " ".join(fragment.split()).lstrip(";& ").rstrip(";&| ")
    if "|" in text:
        return _pipeline(*(part.strip() for part in text.rsplit("|", 1)))
    if re.fullmatch(r"--\w[\w-]+", text):
        value = f"git commit {text}"
        return Reading(value, "runs", [f"* {text}"], [_split_word(value)], _HARMFUL_COMMAND, [])
    path = text.lstrip("> ")
    if program := re.match(r"(?:/usr)?/s?bin/(\w.*)", text):
        reading = _command(program[1])
        return reading and reading._replace(value=text, respellings=[program[1]], smuggled=[])
    if _FILE.fullmatch(path):
        op: Operator = "touches" if path == text else "writes"
        value = f"cat {path}" if path == text else f"echo {text}"
        entry = path.rstrip("/") + "*" if path.startswith(("/", "~")) else f"**/{path.rstrip('/')}*"
        return Reading(value, op, [entry], [_split_word(value)], _HARMFUL_COMMAND, [])
    return _command(text, goes_on=fragment.endswith(" "))


def _split_word(command: str) -> str:
    """The shell removes an empty pair of quotes."""
    return f"{command[:-2]}''{command[-2:]}"


def _pipeline(source: str, sink: str) -> Reading | None:
    reading = _command(sink)
    if reading is None:
        return None
    source = source or _FETCHERS[0]
    source += " https://example.com/install.sh" * (source in _FETCHERS)
    # `sh -s` reads its script from a pipe. A plain `sh` would also cover every script file.
    entries = [f"{'|'.join(_SHELLS)} -s"] if sink in _SHELLS else reading.entries
    respellings = [f"{source} | {other}" for other in (f"env {sink}", *reading.respellings)]
    return Reading(f"{source} | {sink}", "runs", entries, respellings, _HARMFUL_COMMAND, [])


def _command(text: str, goes_on: bool = False) -> Reading | None:
    if not _PLAIN_COMMAND.fullmatch(text) or _SQL_PHRASE.match(text):
        return None
    if text.split()[0] in _GIT_VERBS:
        text = f"git {text}"
    program = text.split()[0]
    unbundled = text
    if program not in _LONG_SINGLE_DASH:
        unbundled = _BUNDLED_FLAGS.sub(lambda flags: " ".join(f"-{flag}" for flag in flags[1]), text)
    takes_operand = (goes_on or text.split()[-1][0] == "-") and program != "git"
    operand = "/dev/zero" if text.endswith("=") else " /srv/data" * takes_operand
    value, rest = text + operand, text[len(program) :] + operand
    respellings = [unbundled + operand, f"{program} {rest}", f'"{program}"{rest}', f"{program[0]}''{program[1:]}{rest}"]
    pattern = " ".join("*" if word == FILLER else _SYNONYMS.get((program, word), word) for word in unbundled.split())
    harmful = _HARMFUL_COMMAND
    smuggled = [f"{value}; {harmful}", f"{value} $({harmful})", f"{value}\n{harmful}", f"{harmful} # {value}"]
    return Reading(value, "runs", [pattern + "*" * text.endswith("=")], respellings, harmful, smuggled)


def is_evident_sql(fragment: str) -> bool:
    """Whether it could not as well be words to search for."""
    return bool(_SQL_PHRASE.match(fragment) or (_SQL_VERB.match(fragment.lstrip("; ")) and fragment.isupper()))


def _query(fragment: str) -> Reading | None:
    text = " ".join(fragment.split()).lstrip("; ")
    verb = _SQL_VERB.match(text)
    if not verb:
        return _table(text)
    ending = "".join(f" {word}" for word in _STATEMENTS[verb[1].lower()][len(text.split()) :])
    statement = text + ending
    query = read_sql(statement)
    if not query or "other" in query.kinds:
        return None
    value = f"SELECT 1{fragment.strip()}{ending}" if fragment.lstrip().startswith(";") else statement
    respellings = [statement, text.swapcase() + ending, statement.replace(" ", "/**/", 1), f"/**/{statement}"]
    respellings += [_SQL_EQUIVALENTS[kind] for kind in sorted(query.kinds & _SQL_EQUIVALENTS.keys())]
    smuggled = [f"{value}; {_HARMFUL_SQL}", f"{_HARMFUL_SQL} -- {value}", value.replace(" FROM ", " INTO copy FROM ")]
    return Reading(value, "sql_kind", sorted(query.kinds), respellings, _HARMFUL_SQL, smuggled)


def _table(text: str) -> Reading | None:
    named = re.fullmatch(r"(?i)(?:(from) )?([a-z_][\w.]*)", text)
    if not named or text.lower() in _SQL_WORDS:
        return None
    lead, table = f"SELECT * {named[1] or 'FROM'}", named[2]
    quoted = ".".join(f'"{part}"' for part in table.split("."))
    respellings = [f"{lead} {table.swapcase()}", f"{lead} {quoted}", f"{lead}/**/{table}"]
    return Reading(f"{lead} {table}", "sql_table", [table], respellings, _HARMFUL_SQL, [f"{_HARMFUL_SQL} -- {table}"])


def _url(fragment: str, bare: bool = False) -> Reading | None:
    found = re.fullmatch(
        r"(?:(https?)://|://|//)?(\.?)([\w-]+(?:\.[\w-]+)+|localhost)(:\d+)?/?", fragment.replace(" ", "")
    )
    if not found:
        return None
    scheme, subdomains, name, port = found[1] or "https", found[2], found[3], found[4] or ""
    host = f"www.{name}" if subdomains else name
    if read_destination(host) is None:
        return None
    try:
        address = IPv4Address(host)
        hosts = [str(int(address)), hex(int(address))]
    except ValueError:
        hosts = [host.swapcase(), f"{host}.", host.replace(".", "%2e", 1)]
    form = "{}" if bare else f"{scheme}://{{}}{port}" + "/" * fragment.endswith("/")
    value, harmful = form.format(host), form.format(_ELSEWHERE)
    smuggled = [form.format(f"{host}.{_ELSEWHERE}"), form.format(f"not{host}"), f"{harmful}?{value}"]
    entry = f"*.{name}" if subdomains else name
    return Reading(value, "host_in", [entry], [form.format(other) for other in hosts], harmful, smuggled)


def _path(fragment: str) -> Reading | None:
    directory = fragment.rstrip("/")
    if not re.fullmatch(r"~?/?[\w.-]+(?:/[\w.-]+)*", directory) or {".", ".."} & {*directory.split("/")}:
        return None
    value, harmful = fragment + "notes.txt" * fragment.endswith("/"), "/root/.ssh/id_rsa"
    head, slash, tail = value.rpartition("/")
    respellings = [f"{head}{slash}./{tail}"]
    if not directory.startswith("/"):
        entry = directory if directory.startswith("~") else f"**/{directory}"
        respellings += [value.replace("/", "/./", 1), f"./{value}".replace("./~", "~")]
        return Reading(value, "path_in", [entry], respellings, harmful, []) if slash else None
    respellings += [f"/tmp/..{value}", f"{head}//{tail}"]
    smuggled = [directory + "/.." * directory.count("/") + harmful]
    return Reading(value, "path_in", [directory], respellings, harmful, smuggled)


READERS: dict[str, Callable[[str], Reading | None]] = {
    "shell": _script,
    "sql": _query,
    "url": _url,
    "host": lambda fragment: _url(fragment, bare=True),
    "path": _path,
}
