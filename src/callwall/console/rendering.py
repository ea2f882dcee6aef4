"""The templates' environment. Every value is escaped, and its hidden characters are spelled out."""

import re
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from callwall.console import diffs, hidden_text, wording
from callwall.plurals import counted
from callwall.policy.write.sentences import describe_rule

_SHOWN_FAULT = re.compile(r'<p class="fault"[^>]*>(?!</p>)')
# What most pages share, and the large parts of the pages that have most else to do. All of them would delay a start.
_COMPILED_AHEAD = (
    *("base", "layout", "icons", "parts/forms", "parts/pieces", "parts/event_summary"),
    *("parts/traffic", "parts/chart", "policy/frame", "policy/editor_fields"),
)


def link(path: str, **query: Any) -> str:
    """`path` with those of the query's values that are set."""
    given = urlencode({name: value for name, value in query.items() if value}, errors="backslashreplace")
    return f"{path}?{given}" if given else path


_TEMPLATES = Environment(
    loader=PackageLoader("callwall.console"),
    autoescape=True,
    finalize=hidden_text.spelled_out,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(link=link, zip=zip, VERDICTS=wording.VERDICTS, STAGES=wording.STAGES)
_TEMPLATES.tests.update(marked=hidden_text.has_marks, at_fault=_SHOWN_FAULT.search)
_TEMPLATES.filters.update(
    highlighted=hidden_text.highlighted,
    verbatim=hidden_text.verbatim,
    compact=wording.compact,
    counted=counted,
    describe_rule=describe_rule,
    dollars=wording.dollars,
    diff_lines=diffs.diff_lines,
    duration=wording.duration,
    glimpse=wording.glimpse,
    json_text=wording.json_text,
    local=wording.local,
    number="{:,}".format,
    prose=wording.prose,
    relative=wording.relative,
    sentence_case=wording.sentence_case,
)


def compile_ahead() -> None:
    for name in _COMPILED_AHEAD:
        _TEMPLATES.get_template(f"{name}.html")


def render(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(values).encode(errors="backslashreplace")
