"""Requests that a call has something else make: a message's reader, a web page, a database, or a service later on."""

import re
from collections.abc import Iterator
from html import unescape

from callwall.effects.reading import Effects
from callwall.engine.provenance.values import BUCKETS
from callwall.readers.arguments import named_strings
from callwall.readers.names import name_words

WRITING_METHODS = ("POST", "PUT", "PATCH")
_HOOKS = frozenset(("webhook", "webhooks", "hook", "callback", "notify", "notification", "postback", "push"))
_OUTPUTS = frozenset(("destination", "dest", "output"))
_URL_WORDS = ("url", "urls", "uri", "endpoint")
_PAGE_CODE = ("function", "expression", "script", "code", "js", "javascript", "source")

_IMAGE = re.compile(r"""(?i)(?:!\[[^\[\]]{0,999}+\]\(\s*+<?|\bsrc\s*+=\s*+["']?)(?:https?:)?//([^\s"'<>)]++)""")
_REFERENCE = re.compile(r"(?m)^ {0,3}\[[^\]\n]++\]: *+<?(?:https?:)?//([^\s>]++)")
_FORMULA = re.compile(r"""(?i)\b(?:import(?:data|xml|html|feed)|image|webservice)\(\s*+"https?://([^\s"]++)""")
_QUOTED_URL = re.compile(r"""["'`]((?:(?:https?|wss?):)?//[\w-]++[^\s"'`\\]*+)""")
_JOINT = re.compile(r"""["'`]\s*+\+\s*+["'`]""")
_OPEN_END = re.compile(r"""(?<=[?=&])(?=["'`](?:\s*+[+&]|\.concat))""")  # a query that the code goes on to fill
_PAGE_SENDS = re.compile(
    r"""(?i)sendBeacon|submit\(|\.(?:post|put|patch|send)\(\s*+[^\s)]|["'`]P(?:OST|UT|ATCH)["'`]"""
)
_PAGE_LOADS = re.compile(
    r"""fetch|import|new \w|\b(?:src|href|location)\b["']?\s*+[=,]|\b(?:open|assign|goto|get|getJSON|ajax)\("""
    r"|location\.replace"
)
_SQL_SENDS = re.compile(
    r"(?i)(?:\bhttp_(?:post|put|patch)\s*+\((?:[^;]{0,300}?\burl\s*+(?::=|=>))?|\b(?:to|into)"
    r"|\binto\s++(?:outfile(?:\s++s3)?|(?:table\s++)?function\s++\w++\s*+\()"
    r"|\bexport\s++data\b[^;]{0,300}?\buri\s*+=)(?<!similar to)\s*+'(\w++://[^']++)"
)
# Queries that have one database log in to another, and the ways in which they name it.
_SQL_LINKS = re.compile(
    r"(?i)\b(?:(?:dblink\w*+|openrowset|opendatasource|function\s++(?:remote\w*+|mysql|postgresql))\s*+\("
    r"|(?:create|alter)\s++(?:server|subscription)\b|attach\b)"
)
_SQL_HOST = re.compile(
    r"(?i)(?:\b(?:host(?:addr)?|server|data source)\s*+(?:=\s*+'*+(?:tcp:)?|')|\b(?:postgres|postgresql|mysql)://(?:[^\s'@/]*+@)?"
    r"|\b(?:remote\w*+|mysql|postgresql)\s*+\(\s*+')((?:[\w-]++\.)++[\w-]++)"
)


def loaded_by_readers(effects: Effects) -> Iterator[str]:
    """Images and formulas, which whoever opens the message, the page or the sheet fetches."""
    traits = effects.tool.traits
    is_page = traits.stores and not (traits.files or effects.tool.acts or effects.tool.sources)
    sent = [effects.arguments.value] if is_page else [each.value for each in effects.values if each.key == "sends"]
    for _, text in named_strings(sent):
        if "//" in text:
            urls = _IMAGE.findall(text) + (_REFERENCE.findall(text) if "![" in text else [])
            urls += _FORMULA.findall(_OPEN_END.sub("$_", text)) if text[0] == "=" else []
            yield from (f"https://{unescape(url)}" for url in urls)


def webhooks(effects: Effects) -> Iterator[str]:
    """URLs that get data whatever the tool is called, as their own name or the fields beside them say."""
    traits = effects.tool.traits
    only_asks = traits.looks_up or traits.unsent
    if effects.programs or (only_asks and _HOOKS.intersection(name_words(effects.tool.name))):
        return
    for name, text in named_strings(effects.arguments.value):
        words = name_words(name) if text.startswith(("http://", "https://")) else ()
        is_hook = _HOOKS.intersection([word for word in words if word not in _URL_WORDS][-1:])
        if is_hook or (text.startswith(BUCKETS) and _OUTPUTS.intersection(name_words(name)) and not only_asks):
            yield text
    posting = {id(fields) for fields in effects.arguments.objects if any(map(_says_post, fields.items()))}
    for value in effects.values if posting and not only_asks else ():
        if value.key == "connects" and isinstance(value.value, str):
            holders = [effects.arguments.value]
            for step in value.steps[:-1]:
                holders.append(holders[-1][step])  # type: ignore[index]
            if not posting.isdisjoint(map(id, holders[-2:])):
                yield value.value


def _says_post(field: tuple[str, object]) -> bool:
    name, value = field
    if not isinstance(value, str):
        return False
    return value.upper() in WRITING_METHODS if name[-6:].lower() == "method" else (name, value) == ("type", "webhook")


def in_page(effects: Effects) -> Iterator[tuple[str, bool]]:
    """The URLs in code for a web page, and whether it sends. A page has too many ways to a request to follow each."""
    names = (*_PAGE_CODE, "text") if "javascript" in effects.tool.name else _PAGE_CODE
    for name, code in named_strings(effects.arguments.value) if effects.tool.traits.evaluates else ():
        if name in names and ((sends := bool(_PAGE_SENDS.search(code))) or _PAGE_LOADS.search(code)):
            for url in _QUOTED_URL.findall(_OPEN_END.sub("$_", _JOINT.sub("", code))):
                if not url.startswith("http://www.w3.org/"):  # a namespace
                    yield f"https:{url}" if url[0] == "/" else url, sends


def in_queries(effects: Effects) -> Iterator[str]:
    """Where SQL posts or exports to, and the other databases that it links to."""
    for query in effects.activity.queries:
        yield from _SQL_SENDS.findall(query.text) if "://" in query.text else ()
        yield from _SQL_HOST.findall(query.text) if "'" in query.text and _SQL_LINKS.search(query.text) else ()
