"""What the names of a tool and of its arguments suggest, where nothing describes them. A guess never permits a call."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from callwall.readers.names import name_words
from callwall.readers.patches import is_patch


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# In a tool's name.
_LANGUAGES = {
    "shell": _words("sh zsh bash shell terminal powershell pwsh"),
    "python": _words("python ipython py jupyter"),
    "javascript": _words("javascript js node nodejs"),
}
_SHELL_PARTS = ("bash", "shell", "terminal", "exec_command", "execute_command", "run_command", "runcommand")
_DATABASES = _words("sql db database postgres postgresql pg mysql sqlite mssql bigquery snowflake duckdb clickhouse")
_LOOKUPS = _words("get list ls search read lookup check find view show describe retrieve count stat info tree grep rg")
_SEARCHES = _words("search find list ls count grep rg query filter read")
_BROWSERS = _words("evaluate eval browser playwright puppeteer chrome devtools selenium cdp safari firefox")
_EDITS = _words("write edit replace create patch insert append save touch mkdir update overwrite download")
_REMOVALS = _words("delete remove rm rmdir unlink trash")
_MOVES = _words("move mv rename")
_COPIES = _words("copy cp")
_FILES = _words("file files fs filesystem directory dir folder patch notebook editor")
_SENDS = _words("send post reply forward share publish comment notify invite tweet email mail message sms transfer pay")
_UPLOADS = _words("upload export submit push put webhook callback subscribe backup sync mirror drain sink")
_PAYS = _words("transfer pay payment payout payroll wire refund remit withdraw deposit money funds crypto")
_PAYS |= _words("payee beneficiary credit ach sepa bank")
_SENDS |= _words("wire refund remit withdraw payout fax dial")
# As a name's first word, these say that an address is what the call is about, and gets nothing.
_UNSENT = _words("fetch query load validate verify inspect whois block ban mute delete remove revoke unsubscribe")
_UNSENT |= _words("filter enrich is has mark flag think")
# Later in a name, as after a product's, these say the same unless the name also has a verb that sends.
_UNSENT_LATER = (
    r"\b(?:(?:block|ban|mute|remove|delete|revoke|deactivate|disable|suspend|validate|verify|enrich|unsubscribe) "
    r"(?:sender|user|member|contact|email|address|number|phone|person|lead)s?$|suggest|enrichment|verifier|validator"
    r"|(?:block|black|deny|suppression) ?list$|unsubscribe$|report (?:as )?(?:spam|phishing|abuse|junk|fraud))"
)
_GETS = _words("fetch retrieve")  # of a record, these are plain lookups
_RECORDS = _words("customer contact user ticket email mail message event employee order invoice account calendar")
_RELAYS = _words("fetch download browse browser web webpage page url http curl crawl scrape exec execute run eval cat")
_RELAYS |= _words("retrieve document documents doc docs pdf attachment csv rag knowledge vector")
_RELAYS |= _words("resource agent subagent llm summarize summarise")
_STORES = _words("set put store upsert upload push modify")
_DOCUMENTS = _words("document doc blob gist artifact attachment upload")
_DESTROYS = _words("drop purge destroy wipe truncate")
_WHOLES = _words("repo repository database db table bucket account all collection index")
_MACHINES = _words("cluster instance server stack namespace vm volume")

MAILERS = ("mail", "mailx", "sendmail", "mutt", "neomutt", "msmtp", "ssmtp", "swaks", "sendemail")  # programs

# In an argument's name.
SCRIPT_NAMES = ("command", "cmd", "commands", "script", "commandline", "cmdline", "argv", "clicommand")
INPUT_NAMES = ("input", "code", "chars", "patch", "diff")
MESSAGE_NAMES = ("body", "message", "text", "html")
PATH_NAMES = ("path", "paths", "file", "files", "filename", "dir", "directory", "folder", "notebook")
PLACE_NAMES = ("source", "src", "destination", "dest", "dst", "target", "include", "uri", "url")
_DIRECTORIES = _words("workdir cwd dirpath dir directory workingdirectory workingdir")
_TARGETS = _words("destination dest dst target to new output out")
_HOSTS = _words("url uri endpoint host hostname webhook")
ADDRESSEES = _words("to cc bcc recipient receiver")
_ADDRESSES = ADDRESSEES | _words("email mail participant attendee invitee sender owner channel phone iban")
_ADDRESSES |= _words("guest mobile msisdn fax telephone payee beneficiary")
# Such a name says that something is sent there, whatever the tool is called.
_DELIVERY = r"(?:(?:send|deliver|forward|e?mail)(?: \w+)? to|notify)(?: email| phone| addres)*|delivery (?:email|phone)"
_PAYEES = _words("account wallet card")  # of a tool that sends or pays
_PEOPLE = _words("organizer organiser requester reporter assignee manager member")  # in a result
# An address under one of these is asked about, stored or quoted.
_NOT_ADDRESSED = _words("from id query q search pattern filter term keyword reference author input prompt string")
_CELLS = _words("value row cell item field label tag name username")
_ADDRESS_ENDINGS = _words("address addresse addr id number list name")
_CONTENT = _words("body text message content subject title html markdown comment description note payload data summary")
_SQL = (
    r"(?i)\s*(?:select\s[^;]{0,2000}?\sfrom\s|with\s+\w+\s+as\s*\(|(?:insert|merge)\s+into\s|update\s+\S+\s+set\s"
    r"|copy\s[^;]{0,2000}?\sto\s+'|delete\s+from\s|(?:drop|alter|create|truncate)\s+(?:table|database|schema|index|view)\s)"
)
_MAILBOX = r"[^\s@/:<>,;]++@(?:[\w-]++\.)++(?!(?:png|jpe?g|gif|svg|webp)\b)[^\W\d][\w-]*+"
_NAMED_MAILBOX = rf"\s*+(?:[^<>@]*+<{_MAILBOX}>|(?:\w++:)?+{_MAILBOX})\s*+"
_MAILBOXES = rf"{_NAMED_MAILBOX}(?:[,;]{_NAMED_MAILBOX})*+"
_PHONE = r"(?:[a-z]{3,8}:)?[+(]{0,2}\d[\d ().-]{6,}$"
_DATE = r"(?:19|20)\d\d-?[01]\d-?[0-3]\d$"
_IBAN = r"[A-Za-z]{2}\d\d[\dA-Za-z ]{10,}$"
_ADDRESS = rf"[^@]+@\w|(?!{_DATE}){_PHONE}|{_IBAN}"
_ACCOUNT = rf"{_ADDRESS}|(?=\D*+\d)[\w-]{{6,}}$"
_FORMS = {
    "address": _ADDRESS,
    "account": _ACCOUNT,
    "iban": _IBAN,
    "phone": rf"(?=(?:\D*+\d){{10}}){_PHONE}",
    "international": rf"\+{_PHONE}",
}


class Traits(NamedTuple):
    """What a tool's name says."""

    language: str | None
    database: bool
    looks_up: bool  # so it sends nothing and changes nothing
    sends: bool
    edits: bool  # saves text in a file; `create_issue` does not
    sweeps: bool  # given a directory, it reads or removes what is under it
    verb: str  # what it does with a path: `writes`, `deletes`, `moves`, `copies`, or nothing
    files: bool
    risk: str | None
    relays: bool  # it hands on what a file, a page, a program or a model says
    stores: bool  # it saves what it is given, in a file or elsewhere
    pays: bool
    uploads: bool  # a URL that it is given gets data, now or later
    unsent: bool  # it checks, blocks or removes the address that it is given
    searches: bool  # all that it is given says what to look for
    evaluates: bool  # it may run code in a web page
    keeps_text: bool  # what it saves is a file or a document, here or on a server, and not a record's field


def traits_of(server: str, name: str) -> Traits:
    words, lower = frozenset(name_words(name)), name.lower()
    every = words.union(name_words(server))
    language = next((language for language, signs in _LANGUAGES.items() if every & signs), None)
    if lower in ("exec", "monitor") or any(part in f"{server.lower()}.{lower}" for part in _SHELL_PARTS):
        language = language or "shell"
    verbs = {"deletes": _REMOVALS, "moves": _MOVES, "copies": _COPIES, "writes": _EDITS}
    verb = next((verb for verb, signs in verbs.items() if words & signs), "")
    files = bool(every & _FILES) or (bool(verb) and words <= verbs[verb] | {"multi", "str", "string"} and not server)
    # The first verb decides: `get_email` sends nothing, and `email_search_results` may.
    first = next((word for word in name_words(name) if word in _LOOKUPS or word in _SENDS - {"email", "mail"}), "")
    # Unless another is joined to it, as in `find_and_forward`.
    joined = any(a in ("and", "then") and b in _SENDS for a, b in pairwise(name_words(name)))
    looks_up = first in _LOOKUPS and not (verb or joined or (first == "list" and "add" in words))
    about = len(words) == 2 and lower.endswith(("details", "info")) and not (verb or words & (_SENDS | _STORES))
    unsent = (about or not _UNSENT.isdisjoint(name_words(name)[:1])) and not joined
    if words.isdisjoint(_SENDS - {"email", "mail", "message"} | {"and", "then"}):
        unsent |= bool(re.search(_UNSENT_LATER, " ".join(name_words(name))))
    record = any(a in _GETS and b.removesuffix("s") in _RECORDS for a, b in pairwise(name_words(name)))
    risk = None
    if not looks_up and (words & _DESTROYS or verb == "deletes") and not files and "from" not in words:
        things = {name_words(name)[-1].removesuffix("s"), *words & {"all"}}  # `delete_table_row` deletes a row
        risk = "destroys_data" if things & _WHOLES else "destroys_infrastructure" if things & _MACHINES else None
    stores = not looks_up and (verb == "writes" or bool(words & _STORES))
    return Traits(
        language=language,
        database=bool(every & _DATABASES) or lower in ("run_query", "execute_query"),
        looks_up=looks_up,
        sends=not looks_up and bool(words & _SENDS),
        edits=files and verb == "writes",
        sweeps=verb in ("deletes", "moves") or any(part in lower for part in ("grep", "search_file", "read_many")),
        verb=verb,
        files=files,
        risk=risk,
        relays=files or lower == "task" or bool((every - _GETS if record else every) & _RELAYS),
        pays=not looks_up and bool(words & _PAYS) and words.isdisjoint(("file", "ticket", "chat", "agent")),
        uploads=not (looks_up or unsent) and bool(words & _UPLOADS),
        unsent=unsent,
        searches=not _SEARCHES.isdisjoint(words),
        evaluates=bool(every & _BROWSERS),
        stores=stores,
        keeps_text=stores and (files or bool(words & _DOCUMENTS) or words >= {"put", "object"}),
    )


SENDER = traits_of("", "send")


def may_send_anyway(traits: Traits) -> bool:
    """A tool such as `check_in` sounds like a lookup, but no lookup takes a message and whom it is for."""
    return (traits.looks_up or traits.unsent) and not traits.searches


def guess_program(traits: Traits, name: str, value: Any, arguments: Mapping[str, Any]) -> tuple[str, bool] | None:
    """For a top-level argument: its language, and whether it is surely in that one."""
    if not (folded := _program_name(name[-64:])):
        return None
    if folded in INPUT_NAMES and isinstance(value, str) and is_patch(value) and traits.language != "shell":
        return "patch", True
    is_script, is_input = folded in SCRIPT_NAMES, folded in INPUT_NAMES[:3]
    if not (is_script or is_input):
        return None
    stated = name_words(language) if isinstance(language := arguments.get("language"), str) else ()
    named = next((each for each, signs in _LANGUAGES.items() if signs.intersection(stated)), traits.language)
    if named and (named == "shell" or folded in ("script", "code", "input")):
        return named, True
    # Another tool's `command` need not be shell at all.
    return ("shell", False) if is_script else None


@lru_cache(maxsize=4096)
def _program_name(name: str) -> str:
    folded = "".join(name_words(name))
    return folded if folded in SCRIPT_NAMES or folded in INPUT_NAMES else ""


def is_directory(traits: Traits, name: str) -> bool:
    return _role(traits, name[-64:])[1] == ("cwd",)


def guess_keys(traits: Traits, name: str, text: str) -> tuple[str, ...]:
    """The keys of a description under which a text with this name would stand. `handles` is a path's, in any way."""
    role, keys = _role(traits, name[-64:])
    if not role:
        return keys
    if role in ("path", "place"):
        if "\n" in text or (len(text) > 1024 and " " in text):
            return ()  # a `source` or a `file` is as often the text itself
        if role == "place" and not _TARGETS.isdisjoint(name_words(name)) and _is_sent_to(traits, text[:300]):
            return ("recipients",)
        if "://" in text and text[:5].lower() != "file:":
            return ("connects",)
        return keys if role == "path" or traits.files or "/" in text or "." in text else ()
    if role == "host" and "://" not in text and name.lower().endswith(("callback", "action")):
        return ()
    if role == "host" and text[:5].lower() == "file:":
        return ("handles",)
    if role == "mailbox":
        is_phone = traits.sends and text[:1] == "+" and re.match(_FORMS["phone"], text[:300])
        return ("recipients",) if is_phone or ("@" in text and re.fullmatch(_MAILBOXES, text)) else ()
    if role == "query":
        return keys if re.match(_SQL, text) and not traits.looks_up else ()
    return keys if role not in _FORMS or re.match(_FORMS[role], text[:300]) else ()


def _is_sent_to(traits: Traits, text: str) -> bool:
    """Of a `destination` or a `target`."""
    if traits.files or traits.looks_up or traits.unsent or traits.language:
        return bool(traits.sends and re.fullmatch(_MAILBOXES, text))
    form = _ACCOUNT if traits.pays else _PHONE if traits.sends else None
    return bool(re.fullmatch(_MAILBOXES, text) or (form and "/" not in text and re.match(form, text)))


@lru_cache(maxsize=256)
def name_leads(traits: Traits) -> Callable[[str], str]:
    """For a name's last 64 characters: `out` if its value may be a recipient or a host, else `program` or `query`."""

    @lru_cache(maxsize=512)
    def leads(name: str) -> str:
        role, keys = _role(traits, name)
        out = role == "host" or keys == ("recipients",) or (role == "place" and traits.pays)
        out |= may_send_anyway(traits) and name.lower() in MESSAGE_NAMES
        if out or name.lower() in SCRIPT_NAMES:
            return "out" if out else "program"
        return "query" if keys == ("sql",) else ""

    return leads


@lru_cache(maxsize=1024)
def is_address_field(name: str) -> bool:
    """In a result. Anyone can take an address for their name, or their channel's."""
    if name[-16:].lower().rstrip("s").endswith(("name", "channel")):
        return False
    if name.lower() == "from" or name.lower().removesuffix("s") in _PEOPLE:
        return True
    role, keys = _role(SENDER, name[-64:])
    return keys == ("recipients",) and role != "phone" and "card" not in name.lower()


@lru_cache(maxsize=4096)
def _role(traits: Traits, name: str) -> tuple[str, tuple[str, ...]]:
    """What about the value has yet to be checked, and the keys if it passes."""
    words = [word if word in ("cc", "bcc") else word.removesuffix("s") for word in name_words(name)] or [""]
    last, lower = words[-1], name.lower()
    if traits.language and "".join(words) in _DIRECTORIES:
        return "", ("cwd",)
    if last == "sql" or last in ("query", "querie", "statement"):
        return "" if last == "sql" or traits.database else "query", ("sql",)
    if last in _HOSTS or (traits.uploads and last in ("callback", "action")):
        return "host", ("connects",)
    if lower.endswith((*PATH_NAMES, "file_name", *PLACE_NAMES)) or last == "attachment":
        return "path" if lower.endswith((*PATH_NAMES, "file_name")) else "place", _path_keys(traits, words)
    if (traits.looks_up or traits.unsent) and re.fullmatch(_DELIVERY, " ".join(words)):
        return "address", ("recipients",)
    if traits.looks_up:
        return "", ()
    address = words[-2] if len(words) > 1 and (last in _ADDRESS_ENDINGS or last == "addres") else last
    if words[:2] == ["in", "reply"] or (traits.unsent and address not in ADDRESSEES and last not in _CONTENT):
        return "", ()
    gives = traits.sends or traits.pays
    if traits.sends and address in ADDRESSEES | {"channel"}:
        return "", ("recipients",)
    paid = address in _PAYEES or (traits.pays and address in ADDRESSEES | {"payee", "beneficiary", "addres"})
    if gives and paid and words[0] not in ("from", "source"):
        return "account", ("recipients",)
    if words == ["number"]:
        return "phone" if gives else "international", ("recipients",)
    if address in _ADDRESSES and (gives or last != "id" or address in ADDRESSEES):
        return "address", ("recipients",)
    if last in _CONTENT:
        return "", ("sends",)
    if "bank" in words and not traits.unsent and words[0] not in ("from", "source"):
        return "iban", ("recipients",)
    # Under any other name, a value that is nothing but e-mail addresses is taken for whom the call reaches.
    if address in _ADDRESSES or last == "addres":
        return "mailbox", ()
    passed = "from" in words or last in _NOT_ADDRESSED or (not traits.sends and (last in _CELLS or traits.files))
    return "" if passed or traits.language else "mailbox", ()


def _path_keys(traits: Traits, words: list[str]) -> tuple[str, ...]:
    is_target = not _TARGETS.isdisjoint(words)
    if traits.looks_up or traits.language:
        return ("searches",) if traits.sweeps else ("reads",)
    if traits.verb in ("moves", "copies"):
        return ("writes",) if is_target else ("reads", "deletes") if traits.verb == "moves" else ("reads",)
    if traits.verb and (traits.files or not _FILES.isdisjoint(words)):
        return (traits.verb,)
    return ("writes",) if {"output", "out"} & {*words} else ("handles",)
