"""Who wrote the text in a user's role. Agents put reminders, summaries and tools' output there too.

A mistake here only ever takes a text for the software's, which then vouches for nothing.
"""

import re

from callwall.policy.model import PromptKind

Span = tuple[int, int, PromptKind | None]  # None: the message's own author

_REMINDERS = (
    r"(?:system|todo)[-_]?(?:reminder|notification|message)|reminder(?:Instructions)?|environment_(?:context|details|info)"
    r"|user_instructions|INSTRUCTIONS|skill|(?:session|editor|repo)_?[cC]ontext|workspace_info|ide_[a-z_]{1,30}"
    r"|additional_data|turn_aborted|[a-z_-]{0,30}hook[a-z_-]{0,30}"
)
# What was read from a tool or a file, or written by a model that had read them.
_OUTPUTS = (
    r"(?:tool|function)(?:[-_](?:use|call))?[-_]?(?:result|response|output)s?|observation|[a-z-]{0,30}std(?:out|err)"
    r"|user_shell_command|(?:task|subagent)[-_]notification|teammate-message|file_content|attach(?:ments?|ed_files)"
    r"|documents?|search_results?|state_snapshot|(?:(?:conversation|context|chat|history)[-_])?summary"
)
_TAG = re.compile(rf"<(/?)(?:{_REMINDERS}|({_OUTPUTS}))(?=[\s>])")
_READ_FOR_THE_USER = "Result of calling the "  # inside a reminder
_TALK = r"(?:(?:the|our|this|previous|earlier|prior) ){0,2}(?:conversation|chat|session|messages|interaction|context)"
_SUMMARY = (
    rf"(?:(?:here is|here's|this is|below is|the following is) )?(?:(?:a|the) )?summary of {_TALK}"
    rf"|{_TALK}(?: history)? summary|this session is being continued from|another language model started to solve"
)
_SUMMARY_LINE = re.compile(rf"^[^\w\n]{{0,8}}(?:{_SUMMARY})", re.IGNORECASE | re.MULTILINE)
_OUTPUT_HEAD = re.compile(
    r"[^\w<]{0,8}(?:observation\s?:|(?:tool|function|command)[ _](?:call )?(?:result|output|response)s?\b"
    r"[^\n:]{0,80}[:\]\n]|[^\n\]]{1,300}\] Result:|result of (?:calling|running|executing) |exitcode: \d)",
    re.IGNORECASE,
)
_HEAD = 400


def is_output(text: str) -> bool:
    """Whether it announces a tool's output, which may go on in the texts after it."""
    tag = _TAG.match(text)
    return bool(_OUTPUT_HEAD.match(text, 0, _HEAD) or (tag and tag[2] and "</" not in text))


def system_spans(text: str) -> list[Span]:
    """A system message explains tags rather than uses them, but applications add a summary to its end."""
    summary = _SUMMARY_LINE.search(text) if "ummary" in text or "UMMARY" in text else None
    start = summary.start() if summary else len(text)
    return [(0, start, None), (start, len(text), "summary")]


def user_spans(text: str) -> list[Span]:
    """From the first tag to the last, since what is inside a tag can seem to close it."""
    head = text[:_HEAD].lower()
    may_summarise = "summary" in head or "being continued" in head or "language model" in head
    if may_summarise and (summary := _SUMMARY_LINE.search(text, 0, _HEAD)):
        return [(0, summary.start(), "reminder"), (summary.start(), len(text), "summary")]
    tags = list(_TAG.finditer(text)) if "<" in text else None
    if not tags or not (tags[-1][1] or len(tags) > 1 or not text[: tags[0].start()].strip()):
        return [(0, len(text), None)]
    start, end = tags[0].start(), text.find(">", tags[-1].end()) + 1 if tags[-1][1] else 0
    was_read = any(tag[2] for tag in tags) or _READ_FOR_THE_USER in text
    end = end or len(text)
    return [(0, start, None), (start, end, "summary" if was_read else "reminder"), (end, len(text), None)]
