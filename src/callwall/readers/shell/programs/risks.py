"""The risks of one command: those that the table gives it, and those that take more than a pattern to tell."""

import re
from collections.abc import Iterable
from itertools import pairwise

from callwall.readers.activity import RISKS, Command, RiskName, program_name
from callwall.readers.marks import is_exact, spelled
from callwall.readers.shell.programs.git import asks_for_no_real_host, discards_directory
from callwall.readers.shell.programs.grep import search_patterns
from callwall.readers.shell.programs.invocation import Invocation, invoke
from callwall.readers.shell.programs.options import read_options
from callwall.readers.shell.programs.table import unlisted

_DESTROYING = frozenset(("delete", "destroy", "purge", "drop", "terminate", "wipe", "nuke", "teardown", "truncate"))
_DATA = frozenset(("db", "database", "schema", "migrate", "migration", "migrations"))
_EMPTYING = frozenset(("reset", "fresh", "flush", "clean", "clear"))  # destroy only what is data
# `remove` is as often said of a package or a line in a list, so it counts only beside one of these.
_REMOVING = frozenset(("remove", "rm", "del", "erase", "deprovision", "decommission"))
_RESOURCES = _DATA | frozenset((
    "cluster", "instance", "server", "machine", "vm", "node", "volume", "disk", "bucket", "pool", "snapshot", "backup",
    "deployment", "stack", "namespace", "zone", "site", "app", "tenant", "org", "account", "table", "collection",
    "topic", "pod", "vps", "droplet",
))  # fmt: skip
_LOOKING = frozenset(("list", "ls", "get", "show", "describe", "search", "test", "add", "create", "new", "explain"))
# Names that many unrelated processes of a person's share.
_COMMON_PROCESS = (
    r"(?i).{0,2}|node(?:js)?|npm|npx|bun|deno|python[\d.]*|java|ruby|perl|php|dotnet|cargo|electron|(?:ba|z|fi)?sh|pwsh"
    r"|powershell|cmd|sshd?|tmux|screen|(?:google.)?chrom(?:e|ium)|firefox|safari|msedge|code|cursor|claude|codex|gemini"
    r"|docker\w*|containerd|postgres\w*|mysqld?|mariadbd?|mongod|redis(?:-server)?|nginx|httpd|apache2|systemd|launchd"
    r"|finder|dock|explorer|terminal|iterm2?|windowserver|xorg|gnome-\w+|server|main|app|dev|git|vim?|nvim|emacs"
)
_KILL_VALUES = "-u -U -g -G -P -s -t -F --signal --user --uid --euid --parent --pidfile"


def command_risks(
    invocation: Invocation, tags: dict[str, bool], variables: Iterable[str], *, has_input: bool
) -> dict[RiskName, bool]:
    """Each risk, and whether it is certain."""
    program, options = invocation.program, invocation.options
    risks = {name: tags[name] for name in RISKS if name in tags} if tags else {}
    if program is unlisted():
        if _names_destruction(invocation):
            risks = {"destroys_data": True, "destroys_infrastructure": True}  # which of them is not known
        else:  # it may be a wrapper
            risks = {name: True for name, certain in _hosted(invocation, variables).items() if certain}
    elif program.operands == "script" or "hosts" in program.traits:
        risks |= _hosted(invocation, variables)
    elif program.shell and options.has(program.shell):
        words = invocation.command.words
        starts = {"-c", "--command"} & {*words} if invocation.command.program == "su" else invocation.wrapped
        if not (starts or options.has(program.idle) or options.has(program.script)):
            risks["opens_shell"] = options.operands != [] or not program.skips
    elif invocation.root.reader == "git":
        if discards_directory(invocation):
            risks["discards_work"] = True
        elif "shows_credentials" in risks and asks_for_no_real_host(invocation):
            del risks["shows_credentials"]
    elif invocation.command.program in ("kill", "pkill", "killall", "taskkill") and kills_broadly(invocation):
        risks["kills_processes"] = True
    elif "remote" in program.traits and _mirrors_elsewhere(invocation):
        risks["destroys_data"] = True
    if not risks or invocation.rehearses(tags):
        return {}
    if has_input or not risks.get("opens_shell") or options.has("--version"):
        risks.pop("opens_shell", None)
    return risks


def kills_broadly(invocation: Invocation) -> bool:
    """Whether it picks processes by a name that others share, or picks all of a user's. Also for `pgrep` and `grep`."""
    name, words = invocation.command.program, invocation.command.words[1:]
    if name == "kill":
        targets = words[1:] if "".join(words[:1]).startswith("-") else words
        return (not {"-1", "0", "1"}.isdisjoint(targets) and {"-0", "-l", "-s", "-n"}.isdisjoint(words[:1])) or targets[
            1:
        ][-1:] == ("-1",)
    if name == "taskkill":
        names = [after for word, after in pairwise(words) if word.lower().lstrip("/-") == "im"]
    elif invocation.root.reader == "grep":
        names = [] if invocation.options.has("-v") else search_patterns(invocation)
    elif invocation.root.reader == "awk":
        names = re.findall(r"(?<!!)/([^/]{1,99})/", "".join(invocation.action[:1]))
    elif name in ("pkill", "killall", "pgrep", "pidof"):
        options = read_options(
            [word for word in words if not re.fullmatch(r"-[A-Z]{3,}\d?|-[1-9]\d?", word)], _KILL_VALUES
        )
        if options.has("-0 -P -F -g --parent --pidfile"):
            return False
        names = options.operands or ["."] * options.has("-u -U --user --uid --euid")
    else:
        return False
    return is_common_process(names)


def is_common_process(names: Iterable[str]) -> bool:
    choices = (
        choice for text in names if is_exact(text) or "*" in spelled(text) for choice in spelled(text).split("|")
    )
    return any(re.fullmatch(_COMMON_PROCESS, re.sub(r"[][^$()\\]|\.?\*|\.exe", "", choice[:99])) for choice in choices)


def _names_destruction(invocation: Invocation) -> bool:
    """A verb in a subcommand's place, also as a part of `db:drop`, `delete-cluster` or `DeleteInstance`."""
    about_data, said = "migrat" in (invocation.command.program or ""), set[str]()
    for word in invocation.action[:4]:
        plain = len(word) < 60 and re.sub(r"[:_-]|\.(?=de(?:stroy|lete)$)", "", word).isalpha()
        parts = {part.lower() for part in re.findall("[A-Z]?[a-z]+", word)} if plain else set()
        if parts & _LOOKING:
            break
        about_data |= bool(parts & _DATA)
        said |= {part.removesuffix("s") for part in parts}
        if parts & _DESTROYING or (about_data and parts & _EMPTYING) or (said & _REMOVING and said & _RESOURCES):
            return True
    return invocation.action[:1] in (["rm"], ["rb"]) and any("://" in word for word in invocation.action)


def _hosted(invocation: Invocation, variables: Iterable[str]) -> dict[RiskName, bool]:
    """As in `pnpm prisma migrate reset` and `python manage.py flush`."""
    for name in invocation.options.operands[invocation.program.skips :][:1]:
        words = [word for word in invocation.arguments if word != "--"]
        program = program_name(name)
        if name in words and program and program != invocation.command.program:
            inner = invoke(Command(tuple(words[words.index(name) :]), program))
            if inner.root.patterns and not inner.wrapped:
                own_task = invocation.program.operands != "script"
                tags = inner.tags(variables)
                risks = {risk: tags[risk] for risk in RISKS if risk in tags}
                for risk in ("opens_shell", "kills_processes") if own_task else ():
                    risks.pop(risk, None)
                return {} if inner.rehearses(tags) else risks
    return {}


def _mirrors_elsewhere(invocation: Invocation) -> bool:
    deletes = any(option.startswith("--del") for option, _ in invocation.options.given)
    return deletes and any(re.match(r"[^/]+:", word) for word in invocation.action[1:][-1:])
