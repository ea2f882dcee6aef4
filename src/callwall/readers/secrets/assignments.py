"""Secrets given to a name inside a text: in commands, settings, code, headers, URLs, SQL and XML.

RE2 finds each name that is followed by something like a value. Only those places are read, and each only a little way.
"""

import re
from collections.abc import Iterator

from callwall.readers.scanning import byte_pattern, plain_pattern
from callwall.readers.secrets.names import NAME_END, Kind, kind_of
from callwall.readers.secrets.values import (
    JUDGED,
    is_code,
    is_opaque,
    is_random,
    is_secret,
    is_variable,
    is_words,
    names_a_secret,
)

Span = tuple[int, int]

_QUOTE = r"""(?:\\*["'])"""
_BLANK = r"(?:[ \t]|\\+t)"
_SPACE = r"(?:\s|\\+[nrt])"
# A plain word follows most names, so this keeps them from Python: a quote, or a word with a digit, sign or odd capital.
_LITERAL = r"""(?:[EN]?\\*["'`]|[A-Za-z_+/.-]*[0-9!@#$%^&]|[A-Za-z]*[a-z][A-Z]+[a-z]{1,2}[A-Z])"""
# What may follow a name. Its group links the name to the value. The first that fits is taken.
_LINKS = {
    # `name: DB_PASSWORD` and then `value:`, in YAML, JSON, XML attributes or options; and property lists
    "pair": rf"({_QUOTE}?(?:,|{_SPACE})+(?:{_QUOTE}|--)?(?i:(?:parameter)?value|secret-string){_QUOTE}?(?: ?[:=] ?| )"
    rf"| --body |</(?:key|name)>{_SPACE}*<(?:string|value)>)",
    "typed": r"((?:: ?&?| )(?i:str|string|bytes)(?: \| None)? = |\[\d*\] = | <- | (?i:for) \S+ = )",
    # a value to fall back on, after `or`, `||` or `??`; or one in a call that only wraps it
    "fallback": rf"""((?:{_QUOTE}?[)\]]|{_QUOTE}?\]? ?[:=] ?[\w.$]+(?:[(\[][^()\n\x00]*[)\]])?)?"""
    rf" (?:or|\|\||\?\?|\?:) | ?[:=] ?(?:new )?[\w.:]*(?:Secret\w*|String(?:::from)?|Some)\(){_QUOTE}",
    "default": rf"({_QUOTE}(?:, ?| \{{{_SPACE}*)(?:type ?= ?\w+,?{_SPACE}*)?default *= *|{_QUOTE}\) \{{ ){_QUOTE}",
    "below": rf"({_QUOTE}?:{_BLANK}*(?:\r?\n|(?:\\+[rn])+){_BLANK}*(?:- )?){_LITERAL}",
    "encoded": r"((?:&quot;|%22)(?::|%3[Aa])(?: |\+|%20)?(?:&quot;|%22))",
    "assigned": rf"({_QUOTE}?\]?(?:\*\*)?{_BLANK}*(?:=>|[:?]?=|:(?:\*\*| [|>][-+]?{_SPACE}+)?){_BLANK}*|%3[Dd])",
    "cell": rf"( \| ){_LITERAL}",
    "labelled": rf"({_QUOTE}>){_LITERAL}",
    "element": rf"""((?: [\w:]+={_QUOTE}[^"'<>]*["'])*>{_SPACE}*(?:<!\[CDATA\[)?)[^<\s]""",
    "listed": rf"({_QUOTE},{_SPACE}*|\(){_QUOTE}",
    "spaced": rf"({_BLANK}+(?:(?:is|was|to):? )?){_LITERAL}",
}
_FORMS = (*_LINKS, "spaced", "query", "identified")
_NAMED = (
    f"{NAME_END}(?:{'|'.join(_LINKS.values())})"
    rf"|-{NAME_END}({_BLANK}+)"
    r"|[?&](?i:key|code|session|sessionid|sid)(=)[\w%+/.-]{16}"
    rf"|(?i:identified(?: with \w+)? by)({_SPACE}+){_LITERAL}"
)

# Programs whose options say nothing by their names. Their words may be a command line, or a list.
_GAP = rf"{_QUOTE}?(?:[ \x00]+|, ?)"
_OTHERS = rf"(?:{_GAP}[^\s\x00;|&]+)*?{_GAP}{_QUOTE}?"
_OPTIONS = (
    rf"""(?:^|[\x00"']|{_SPACE})(?:-[a-zA-Z]{{0,3}}u|--user|--proxy-user|--auth)(?:{_GAP}|=)?{_QUOTE}?[A-Za-z][\w.@+-]*:"""
    rf"|(?:mysql\w*|mariadb[\w-]*|\b7za?){_OTHERS}-p"
    rf"|(?:sshpass|mongo(?:sh|dump|restore|export|import)?|login){_OTHERS}-p(?:{_GAP})?"
    rf"|(?:redis|valkey)-cli{_OTHERS}(?:-a|AUTH|auth){_GAP}"
    rf"|\bhttps?{_GAP}-a{_GAP}{_QUOTE}?[\w.@+-]+:"
    rf"|(?:sqlcmd|bcp|zip|mosquitto_[ps]ub){_OTHERS}-P{_GAP}"
    rf"|(?:ldap[a-z]+|add-generic-password){_OTHERS}-w{_GAP}"
    rf"|curl{_OTHERS}-b{_GAP}{_QUOTE}?\w+="
    rf"|smbclient{_OTHERS}-U{_GAP}{_QUOTE}?[\w.-]+%"
    r"|htpasswd -[a-zA-Z]*b[a-zA-Z]* \S+ \S+ "
    r"|rabbitmqctl (?:add_user|change_password) \S+ |\b(?:sqlplus|expdp|impdp) (?:-\w+ )*\w+/"
    r"|ConvertTo-SecureString +(?:-String +)?"
    rf"""|(?:[aA]uth=|BasicAuth|NetworkCredential|\.login)\({_QUOTE}[^"'\n]*["'], ?"""
)
_TAKES_INPUT = "--password-stdin|--with-token|chpasswd|sudo -S"
_PIPED = rf"""\b(?:echo|printf) +(?:-n +)?("[^"\n]*"|'[^'\n]*'|[^\s|]+) *\|[^|\n;]*(?:{_TAKES_INPUT})"""
ASSIGNMENT_HINT = _NAMED
OPTION_HINT = f"{_OPTIONS}|{_TAKES_INPUT}"

_LOOK_BACK = 80
_LONGEST_HEADER = 8192
_NAME_BYTES = bytes(byte for byte in range(128) if chr(byte).isalnum() or chr(byte) in "_.-")
_OPENING = rb"""(?:[bfru@$EN]|rb)?(\\*)("{3}|'{3}|["'`])"""
_BARE = rb"""(?:[^\s\x00"'`\\<&;,]|\\+[^\s\\"'nrt]|["'](?=\w)|<(?!/)|[&;,](?![\w.-]{1,40}[=:]|[&;\s]|amp;))*"""
_SCHEME = rb"(?i:basic|bearer|token|bot|api-?key|key|negotiate|ntlm|oauth|ssws|splunk|[a-z]+-[a-z]*(?:key|token)) +"
_FIRST_OF_TWO = re.compile(rb"""(?:"[^"\n]{0,200}+"|'[^'\n]{0,200}+'), (?=["'])""")
_COOKIE_ATTRIBUTES = (b"path", b"domain", b"expires", b"max-age", b"samesite")


def assigned_spans(data: bytes, *, thorough: bool) -> Iterator[Span]:
    search, done = plain_pattern(_NAMED).search, 0
    links: dict[bytes, tuple[int, int, str]] = {}  # code repeats its names
    while match := search(data, done):
        start, end = match.span()
        if (link := links.get(written := data[start:end])) is None:
            link = links[written] = _link_in(written)
        done = start + link[1]
        for span in _Assignment(data, start + link[0], done, link[2], thorough).spans():
            yield span
            done = span[1]


def _link_in(written: bytes) -> tuple[int, int, str]:
    """Where the name ends and the value starts, and the form of what is between them."""
    match = byte_pattern(_NAMED).fullmatch(written)
    group = match.lastindex
    start, end = match.span(group)
    return start, end, _FORMS[group - 1]


def option_spans(data: bytes, *, thorough: bool) -> Iterator[Span]:
    pattern, done = byte_pattern(f"{_OPTIONS}|{_PIPED}"), 0
    while match := pattern.search(data, done):
        done = match.end()
        start, end, quote = _value_at(data, match.start(1) if match[1] else done)
        text = data[start:end].decode("latin-1")
        owner = match[0].endswith(b"%b:" % data[start:end]) or (
            text.isdigit() and len(text) < 6
        )  # as in `docker run -u`
        literal = quote or not (
            is_code(text, "") or (match[0].endswith(b" ") and is_variable(text) and names_a_secret(text))
        )
        if literal and not owner and is_secret("password", text, thorough=thorough, single_quoted=quote == b"'"):
            yield start, end


def header_spans(name: str, data: bytes, start: int, end: int, *, thorough: bool) -> list[Span] | None:
    """The credentials after a scheme, or each cookie's value. None if it has neither form."""
    if "cookie" in name.lower():
        cookies = re.compile(rb"""(?:[\w.-]{1,80}=[^\s\x00;"'\\]*(?:; ?)?)+""").match(data, start, end)
        found = re.compile(rb"([\w.-]+)=([^\s;]*)").finditer(data, start, cookies.end()) if cookies else ()
        spans = [cookie.span(2) for cookie in found if cookie[1].lower() not in _COOKIE_ATTRIBUTES]
    else:
        given = re.compile(_SCHEME + rb"""((?:[^\s\x00"'`\\,;]*[^\s\x00"'`\\,;.)])?)""").match(data, start, end)
        spans = [given.span(1)] if given else []
    texts = {span: data[slice(*span)][:JUDGED].decode("latin-1") for span in spans}
    secret = [span for span, text in texts.items() if is_secret("header", text, thorough=thorough)]
    return [span for span in secret if not names_a_secret(texts[span])] if spans else None


class _Assignment:
    """One name in a text, and what follows it."""

    def __init__(self, data: bytes, end_of_name: int, at: int, form: str, thorough: bool) -> None:
        self._data, self._at, self._form, self._thorough = data, at, form, thorough
        self._link = data[end_of_name:at]
        before = data[max(0, end_of_name - _LOOK_BACK) : end_of_name]
        line = before.rstrip(_NAME_BYTES)
        self._name = before[len(line) :].decode()
        if self._name.lower() in ("key", "keys") and (word := re.search(rb"\b[A-Za-z]+ $", line)):  # "API key"
            line, self._name = line[: word.start()], word[0].decode().lower() + self._name
        if line.endswith(b"\\") and self._name[0] in "nrt":
            line, self._name = b"\n", self._name[1:]
        self._line = line.rpartition(b"\n")[2]  # up to the name
        self._option = self._name.startswith("-")

    def spans(self) -> list[Span]:
        data, at, form, link = self._data, self._at, self._form, self._link
        kind = "password" if form == "identified" else "signature" if form == "query" else kind_of(self._name)
        doubled = link[-1:] in b"=:" and data[at : at + 1] in (b"=", b":", b"~")  # a comparison, or a path in Rust
        if not kind or doubled or self._name.startswith("--no-"):
            return []
        if b":" in link and self._line.endswith((b"$", b"${")):  # a shell variable, perhaps with a default
            return self._enclosed(kind, rb"-?([^{}\s\d]*+\d[^{}\s]*+)\}")
        if form == "encoded":
            return self._enclosed(kind, rb"([^\s\x00]+?)(?:&quot;|%22)")
        if form == "element":
            if not re.search(rb"<(?:\w+:)?$", self._line):
                return []
            return self._enclosed(kind, rb"([^<]*[^<\s\]])(?:\]\]>)?\s*</[\w:]*%b>" % re.escape(self._name.encode()))
        if form in ("cell", "labelled"):  # a row of Markdown, and `<string name="api_key">`
            spans = self._enclosed(kind, rb"([^\s<|]+)(?: +\||</)")
            return [span for span in spans if is_opaque(data[slice(*span)][:JUDGED].decode("latin-1"))]
        if link == b" = " and re.fullmatch(rb"\s*\w+, ", self._line) and (first := _FIRST_OF_TWO.match(data, at)):
            self._form = "listed"  # in `user, password = "a", "b"`, the name's value is the second
            return self._value(kind, first.end())
        if form == "below":
            return self._series(kind, at, rb"""\\*["']?\s+- """)
        if form != "assigned" or not (opening := re.match(rb"""\[\s*(?=\\*["'])""", data[at : at + 40])):
            return self._value(kind, at)
        self._form = "listed"
        return self._series(kind, at + opening.end(), rb"""\\*["'],\s*(?=\\*["'])""")

    def _enclosed(self, kind: Kind, pattern: bytes) -> list[Span]:
        inside = re.compile(pattern).match(self._data, self._at, self._at + _LONGEST_HEADER)
        secret = inside and is_secret(kind, inside[1][:JUDGED].decode("latin-1"), thorough=self._thorough)
        return [inside.span(1)] if inside and secret else []

    def _series(self, kind: Kind, at: int, between: bytes) -> list[Span]:
        spans: list[Span] = []
        while found := self._value(kind, at):
            spans += found
            if not (gap := re.compile(between).match(self._data, found[-1][1])):
                break
            at = gap.end()
        return spans

    def _value(self, kind: Kind, at: int) -> list[Span]:
        data = self._data
        start, end, quote = _value_at(data, at)
        text = data[start:end].decode("latin-1")
        if quote and not text[:1].isalnum() and quote not in self._link and self._line.count(quote) % 2:
            return []  # the quote ends the text that the name is in, as in `"password=" + word`
        if kind == "header":
            spans = header_spans(self._name, data, start, start + _LONGEST_HEADER, thorough=self._thorough)
            if spans is not None:
                return spans
        following = data[end : end + 40].decode("latin-1")
        literal = self._is_given(text, quote, following) if quote else self._is_setting(kind, text, following)
        if not literal or not is_secret(kind, text, thorough=self._thorough, single_quoted=quote == b"'"):
            return []
        return [(start, end if end < at + JUDGED else _value_at(data, at, len(data))[1])]

    def _is_given(self, text: str, quote: bytes, following: str) -> bool:
        """Whether a quoted text is this name's value, and not the next in a list of names or a quotation in prose."""
        if quote == b"`" or len(quote) == 3:
            return is_opaque(text.strip()) and self._form != "spaced"
        if self._option:
            return not text.startswith("--")
        if self._form == "below":
            return is_opaque(text) and not following.lstrip("\\\"'").startswith(":")
        if self._form in ("listed", "spaced", "identified", "fallback", "default"):
            sql = self._name in ("PASSWORD", "BY") or re.search(
                rb"(?i)\b(?:user|role|grant) .*(?:with|identified) $", self._line
            )
            return is_opaque(text) or (bool(sql) and b"," not in self._link)
        return True

    def _is_setting(self, kind: Kind, text: str, following: str) -> bool:
        """Whether a value without quotes is given, as in a shell or a settings file, not named, as in code or prose."""
        name, link, line, thorough = self._name, self._link, self._line, self._thorough
        if is_code(text, following) or (name == "PASS" and b":" in link) or (name.endswith("PWD") and text[:1] == "/"):
            return False  # the last two are a test's result and the working directory
        if link == b":" and (line.endswith(b":") or not (thorough or is_random(text))):
            return False  # a part of an ARN, or as likely an image's tag, a package's platform or a line's number
        if self._form == "below" and (text.endswith(":") or not re.match(r"$|[\r\n\x00]", following)):
            return False
        if self._form == "below" or (self._form in ("spaced", "identified") and not self._option):
            set_by_command = re.search(rb"\b(?:config|configure|setx|setenv|set -\w+) ", line)
            announced = bool(set_by_command) or (kind == "password" and name.lower() != "pass")
            return is_random(text) or (announced and is_opaque(text))
        if text.isdigit():
            return len(text) > 5 or kind == "digits" or (len(text) > 3 and not name.lower().endswith("pass"))
        if name.endswith(f".{text}") or name == text:
            return False
        if not is_variable(text) and not is_words(text):
            return True
        if self._option:
            return not text.isupper() and (thorough or link == b"=" or not re.match(" +[a-z]", following))
        if re.match(r"[,)}]| +[^\w\s#&|;\\>-]", following):
            return False
        if link == b" value " and re.match(" [a-z]", following):
            return False  # a sentence
        if self._form == "pair" or (link == b"=" and (name.isupper() or line[-1:] in (b"?", b"&", b";"))):
            return not (text.isupper() and names_a_secret(text))
        ends_line = bool(re.match(r"""[ \t]*(?:$|[\r\n\x00#]|\\+[rn]|\\*["'])""", following))
        if link == b"=":
            return not names_a_secret(text) and (thorough or (ends_line and not line and text.islower()))
        # In code, a line such as `password = given` is indented. An annotation's type is a keyword, or has a capital.
        plain = re.fullmatch("[a-z-]{5,}", text) or (thorough and "_" not in text and not names_a_secret(text))
        if b":" in link:
            return ends_line and bool(plain or (name.isupper() and not text.isupper()))
        return ends_line and bool(plain) and not line


def _value_at(data: bytes, at: int, limit: int = JUDGED + 16) -> tuple[int, int, bytes]:
    """Where the value starts and ends, and its quote."""
    stop = min(len(data), at + limit)
    if opening := re.compile(_OPENING).match(data, at, stop):
        escape, quote = map(re.escape, opening.groups())
        if escape or len(quote) == 3:
            body = rb"(?:(?!(?<!\\)%b%b)[^\x00%b])*+" % (escape, quote, b"" if len(quote) == 3 else b"\n")
        else:
            body = rb"(?:\\.|''(?=\w)|[^%b\n\x00])*+" % quote
        inside = re.compile(body).match(data, opening.end(), stop)
        return opening.end(), inside.end() if inside else stop, opening[2]
    bare = re.compile(_BARE + b"+").match(data, at, stop)
    text = bare[0] if bare else b""
    # What closes a sentence or a bracket is no part of it.
    closers = bytes(close for open_, close in (b"()", b"[]", b"{}") if open_ not in text)
    return at, at + len(text.rstrip(b",;.&" + closers)), b""
