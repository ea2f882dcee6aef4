"""What a shell script does: each command that it might run, and what that program does with its words."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from callwall.readers.activity import Activity, Command, Use, shown
from callwall.readers.languages import Scope, is_this_machine
from callwall.readers.marks import NAME, SPLIT, UNKNOWN, is_unknown
from callwall.readers.shell.facts.fetches import METHODS, destinations, login_host, session_of, sockets
from callwall.readers.shell.facts.files import script_uses
from callwall.readers.shell.facts.uploads import upload_addresses
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.operands import REMOTE
from callwall.readers.shell.script import Inline, Script

# A client's own command, such as psql's `\dt` or SQLite's `.tables`, and those of them that start a shell.
_META_COMMAND = r"(?m)^[ \t]*(?:\\|\.[a-z]).*|\\(?:[gG]\w*)[ \t]*$"
# The options that add to a request without giving it a body, and those that name the client.
_EXTRAS = {
    "curl": ("-H --header -b --cookie -u --user --url-query", "-A --user-agent -e --referer"),
    "wget": ("--header --user --password", "-U --user-agent --referer"),
}
_DELETING_MUTATION = r"(?i)\bmutation\b[^{]{0,200}\{(?:\s|\\n){0,99}\w{0,40}(?:delete|destroy|purge)"
_UPLOAD = r"(?m)(?:^|;)[ \t@-]*+(?:m?put|reput|send|append|mirror [^;\n]{0,200}(?:-\w{0,9}R|--reverse))\b"
_SHELL_ESCAPE = r"(?m)^[ \t]*(?:\\!|\.shell |\.system )(.*)"


def report(script: Script, scope: Scope, *, plain_code: bool = False) -> None:
    """With `plain_code`, inline programs add only what is certain."""
    activity = scope.activity
    for doubt in script.doubts:
        scope.note(doubt)
    activity.commands += script.commands
    activity.risks += script.risks
    for command in script.commands:
        if command.program is None and (len(command.words) > 1 or not script.doubts):
            what = f"which program {shown(*command.words)} runs cannot be known beforehand"
            scope.doubt(what, "write the program's name out")
        for destination in sockets(command) if command.reads or command.writes else ():
            scope.connect(destination, sends=bool(command.writes))
            if command.program in ("sh", "bash", "zsh"):
                scope.risk("opens_shell", shown(*command.words))
    activity.uses += script_uses(script, scope)
    for invocation in script.invocations:
        if invocation.root.reader or invocation.program.traits:
            _connects(invocation, scope)
        if invocation.root.uploads:
            activity.uploads += upload_addresses(invocation)
        if invocation.program.dialect:
            _queries(invocation, _at(invocation.command, scope))
    for program in script.programs:
        _inline(program, _at(program.command, scope), plain=plain_code or program.saved)


def _at(command: Command, scope: Scope) -> Scope:
    return replace(scope, directories=command.directories, contained=command.contained)


def _inline(program: Inline, scope: Scope, *, plain: bool) -> None:
    """A script file is no cause for doubt, so one whose text happens to be seen is none either."""
    if not plain:
        return scope.read(program.language, program.source, program.arguments)
    found, whole = Activity(), scope.activity
    source = (
        program.source.replace(UNKNOWN, NAME).replace(SPLIT, NAME) if program.language == "shell" else program.source
    )
    replace(scope, activity=found).read(program.language, source, program.arguments)
    scope.budget.spend()  # running out is a doubt all the same
    whole.commands += [command for command in found.commands if command.program]
    whole.uses += [use for use in found.uses if program.language == "patch" or not is_unknown(use.path)]
    whole.uses += [Use(UNKNOWN, "delete")] if program.language == "patch" and found.doubts else []
    whole.risks += [risk for risk in found.risks if risk.certain]
    whole.connects += found.connects
    whole.uploads += found.uploads
    whole.queries += found.queries
    return None


def _connects(invocation: Invocation, scope: Scope) -> None:
    program, options, feed = invocation.program, invocation.options, invocation.command.feed
    fed_a_file = any(path != "/dev/null" for path in invocation.command.reads)
    if "remote" in program.traits:
        for word in options.operands:
            if host := re.match(REMOTE, word):
                scope.connect(word if "://" in word else host[1], sends=word is options.operands[-1])
    elif invocation.root.reader == "ssh":
        sends = bool(feed or fed_a_file)
        for host_word in options.operands:
            scope.connect(host_word if "://" in host_word else host_word.rpartition("@")[2], sends=sends)
    elif invocation.root.reader in ("sftp", "ftp"):
        session = session_of(invocation)
        unseen = fed_a_file or {*options.values("-b -f")} - {"-", "/dev/stdin"} or is_unknown(session)
        hosts = destinations(invocation) or map(login_host, options.operands[:1])
        for destination in dict.fromkeys(hosts):
            scope.connect(destination, sends=bool(unseen or re.search(_UPLOAD, session)))
    elif found := destinations(invocation):
        texts = options.values(program.sends)
        method = "".join(options.values("-X --request --method")[-1:])
        if invocation.root.reader == "httpie":
            named = invocation.action[0].upper() in METHODS
            method = invocation.action[0] if named else method
            texts += [item for item in invocation.action[1 + named :] if re.search("(?<!=)=(?!=)|@", item)]
        files = options.has("-T --upload-file --post-file --body-file") or fed_a_file
        texts += [feed.text] if feed and feed.text.strip() else []
        sends = bool(texts or files) or invocation.action[:1] == ["push"]
        extras = []
        if invocation.root.reader in _EXTRAS:
            given, agent = map(options.values, _EXTRAS[invocation.root.reader])
            extras = given + [f"User-Agent: {name}" for name in agent]
        for destination in found:
            scope.budget.spend(8 * len(texts + extras), sum(map(len, texts + extras)))
            scope.connect(destination, method=method, sends=sends, texts=texts, extras=extras)
            if any(re.search(_DELETING_MUTATION, text) for text in texts) and not is_this_machine(destination):
                scope.risk("destroys_data", f"a GraphQL mutation that deletes, sent to {shown(destination)}")


def _queries(client: Invocation, scope: Scope) -> None:
    dialect, database = client.program.dialect, "".join(client.options.operands[: client.program.skips])
    scratch = database.startswith((":memory:", "/tmp/")) and ".." not in database
    for text in _sql_texts(client):
        for script in re.findall(_SHELL_ESCAPE, text):
            scope.read("shell", script)
        if (query := re.sub(_META_COMMAND, "", text)).strip():
            scope.query(query, None if dialect == "any" else dialect, scratch=scratch)


def _sql_texts(client: Invocation) -> Iterator[str]:
    program, feed = client.program, client.command.feed
    yield from client.options.values(program.sql)
    yield from client.options.operands[program.skips :] if program.operands == "sql" else ()
    yield from [feed.text] if feed else ()
