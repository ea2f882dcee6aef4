"""Ruby, Perl, PHP and others: the commands and paths handed straight to the functions that run or open them."""

import re
from collections.abc import Iterator
from functools import cache, partial

from callwall.readers.activity import UseKind
from callwall.readers.code.invocation import spread
from callwall.readers.code.parsing import unescaped
from callwall.readers.languages import Scope, writes_to_stream
from callwall.readers.marks import HOME, SPLIT, UNKNOWN, with_home

Token = tuple[str, str]  # `text`, `command`, `name` or `sign`, and its content

_CLOSING = {"(": ")", "[": "]", "{": "}", "<": ">"}
_TOKEN = re.compile(r"[ \t]+|#.*|[$@][^\w\s{]|[$@]?[A-Za-z_]\w*(?:(?:::|\.)[A-Z_a-z]\w*)*|%[qQxwr](?=\W)|(?s:.)")
# What opens a quoted form: its kind, and how many parts it has.
_QUOTES = {
    "ruby": spread({"%{q,Q,w}": ("text", 1), "%x": ("command", 1), "%r": ("sign", 1)}),
    "perl": spread({"q qq qw": ("text", 1), "qx": ("command", 1), "m qr": ("sign", 1), "s tr y": ("sign", 2)}),
}
_HOLES = {"ruby": r"#\{[^{}]*\}", "perl": r"(?<!\\)[$@](?:\{\w+\}|\w+(?:\{\w+\}|\[\d+\])?)"}
_HOME = r"""#\{(?:Dir\.home|ENV\[["']HOME["']\])\}|\$ENV\{["']?HOME["']?\}"""
_RUNNING = spread({
    "system exec spawn readpipe Kernel.{system,exec,spawn} Process.{spawn,exec} IO.popen PTY.spawn "
    "Open3.{capture2,capture2e,capture3,popen2,popen2e,popen3} CORE::{system,exec} shell_exec passthru": True
})  # fmt: skip
_CONNECTING = spread({
    "TCPSocket.{new,open} Socket.tcp IO::Socket::{INET,IP,SSL} fsockopen pfsockopen stream_socket_client": True
})  # fmt: skip
_POSTING = spread({"Net::HTTP.{post,post_form,put} HTTParty.{post,put} Faraday.{post,put} RestClient.{post,put}": True})
_HOST = r"(?:\w++://\S+|[\w-]++(?:\.[\w-]++)++(?::\d+)?)$"
_OTHERS_RUNNING = (
    r"\b(?:os\.execute|io\.popen|system|do shell script|run(?=\(`))[ (]{1,9}"
    r"""("(?:[^"\\\n]|\\.){0,999}+"|'[^'\n]{0,999}+'|`[^`\n]{0,999}+`)"""
)
_USES: dict[str, tuple[UseKind, bool]] = spread({
    "File.{read,readlines,binread,foreach} IO.{read,readlines,binread,foreach} read_file": ("read", False),
    "file_get_contents readfile": ("read", False),
    "File.{write,binwrite} IO.{write,binwrite} FileUtils.{touch,mkdir_p} write_file": ("write", False),
    "file_put_contents": ("write", False),
    "File.{delete,unlink} FileUtils.{rm,rm_f} unlink rmdir": ("delete", False),
    "FileUtils.{rm_rf,rm_r,remove_dir,remove_entry} rmtree remove_tree "
    "File::Path::{rmtree,remove_tree}": ("delete", True),
})  # fmt: skip


def read_ruby(source: str, scope: Scope) -> None:
    _read("ruby", source, scope)


def read_perl(source: str, scope: Scope) -> None:
    _read("perl", source, scope)


def read_php(source: str, scope: Scope) -> None:
    _read("perl", source, scope)  # its strings, backticks and calls are written as Perl's are


def read_other(source: str, scope: Scope) -> None:
    """Lua, R, Julia and AppleScript, for a shell command that is one literal."""
    scope.budget.spend(characters=len(source))
    for quoted in re.findall(_OTHERS_RUNNING, source):
        scope.read("shell", unescaped(quoted[1:-1], keeps_others=False))


def _read(language: str, source: str, scope: Scope) -> None:
    tokens = list(_tokens(language, source, scope))
    writes = cache(partial(writes_to_stream, source))
    for at, (kind, content) in enumerate(tokens):
        if kind == "command":
            scope.read("shell", content)
        if kind != "name" or (at and tokens[at - 1][1] in (".", "{") and tokens[at + 1 : at + 2] == [("sign", "}")]):
            continue
        if content in _RUNNING and (given := _arguments(tokens, at + 1, scope)):
            scope.read("shell", given[0] if len(given) == 1 else tuple(given))
        elif content in _USES:
            use, swept = _USES[content]
            for path in _arguments(tokens, at + 1, scope)[: None if use == "delete" else 1]:
                scope.use(with_home(path), use, swept=swept)
        elif content in _CONNECTING or content in _POSTING:
            hosts = (text for own, text in tokens[at + 1 : at + 24] if own == "text" and re.match(_HOST, text))
            if host := next(hosts, ""):
                scope.connect(host, sends=content in _POSTING or writes())
        elif content in ("open", "File.open", "File.new"):
            given = _arguments(tokens, at + 1, scope)
            _open("".join(given[1:3]) if language == "perl" else _perl_style(*given[:2]) if given else "", scope)
        elif content == "eval" and tokens[at + 1 : at + 2] != [("sign", "{")]:
            for code in _arguments(tokens, at + 1, scope)[:1]:
                scope.read(language, code)
    if source.strip() in (UNKNOWN, SPLIT):
        scope.doubt(f"part of the {language.title()} program cannot be known beforehand", "write the code out")


def _perl_style(path: str, mode: str = "r") -> str:
    if mode.startswith("a"):
        return f">>{path}"
    return f">{path}" if re.search("[wa+]", mode.partition(":")[0]) else path


def _open(target: str, scope: Scope) -> None:
    """As Perl's `open` with two arguments, whose signs say whether it reads, writes or runs."""
    if target.startswith(("|", "-|")) or target.rstrip().endswith("|"):
        scope.read("shell", target.strip("|- "))
    else:
        path = re.sub(r"^\+?[<>]*(?::[\w-]+(?:\([\w-]+\))?)*", "", target).strip()
        kind: UseKind = "write" if target.startswith((">", "+")) else "read"
        scope.use(with_home(path), kind, loss="keep" if target.startswith(">>") else "replace")


def _arguments(tokens: list[Token], start: int, scope: Scope) -> list[str]:
    """Each argument's text. Literals may be joined by `+` or `.`; anything else in one is unknown."""
    given, depth = [""], 0
    bracketed = tokens[start : start + 1] == [("sign", "(")]
    for at in range(start + bracketed, len(tokens)):
        scope.budget.spend()
        kind, content = tokens[at]
        if kind == "sign" and content in ("(", "[", ")", "]"):
            depth += 1 if content in "([" else -1
        ends = content in (";", "\n", "}", "|", "&", "or", "and", "if", "unless", "for", "foreach", "do", "while")
        if depth < 0 or (kind != "text" and ends and not depth and not bracketed):
            break
        if kind == "text":
            given[-1] += content
        elif content == ",":
            given.append("")
        elif content in ("Dir.home", "File.expand_path"):
            given[-1] += HOME * (content == "Dir.home")
        elif (kind != "sign" or content not in "+.()[]\n") and not given[-1].endswith(UNKNOWN):
            given[-1] += UNKNOWN
    return list(filter(None, given))


def _tokens(language: str, source: str, scope: Scope) -> Iterator[Token]:
    at, last = 0, ("sign", ";")
    while found := _TOKEN.match(source, at):
        scope.budget.spend()
        word, at = found[0], found.end()
        if word[0] in " \t#":
            continue
        expects_value = (last[0] == "sign" and last[1] not in (")", "]", "}", "quoted")) or last[1] in (
            "if", "unless", "split", "and", "or", "not", "while", "grep", "when",
        )  # fmt: skip
        quote = _QUOTES[language].get(word) if re.match(r"[^\w\s,;=)}]", source[at : at + 1]) else None
        if word in "\"'`" or (word == "/" and expects_value):
            quote, at = ({"`": "command", "/": "sign"}.get(word, "text"), 1), at - 1
        if not quote:
            last = ("name" if word[-1].isalnum() or word[-1] == "_" else "sign", word)
            yield last
            continue
        content, end = _quoted(source, at, f"{_HOLES['ruby']}|" if language == "ruby" and source[at] != "'" else "")
        if quote[1] == 2:
            content, end = _quoted(source, end if source[at] in _CLOSING else end - 1)
            if re.match(r"[a-z]{0,8}e", source[end : end + 9]):  # the replacement is code
                scope.read(language, content)
        if source[at] != "'" and word not in ("q", "%q", "qw", "%w"):
            for code in re.findall(_HOLES["ruby"], content) if language == "ruby" else ():
                scope.read(language, code[2:-1])
            content = re.sub(_HOLES[language], UNKNOWN, re.sub(_HOME, HOME, content))
            content = unescaped(content, keeps_others=False)
        at, last = end, (quote[0], "quoted" if quote[0] == "sign" else content)
        yield last


def _quoted(source: str, start: int, holes: str = "") -> tuple[str, int]:
    """The text between the delimiter at `start` and its mate, and where that ends."""
    opening = source[start : start + 1]
    closing, depth = _CLOSING.get(opening, opening), 1
    for found in re.compile(rf"(?s)\\.|{holes}[{re.escape(opening + closing) or ' '}]").finditer(source, start + 1):
        depth += -1 if found[0] == closing else found[0] == opening
        if not depth:
            return source[start + 1 : found.start()], found.end()
    return source[start + 1 :], len(source)
