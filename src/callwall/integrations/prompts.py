"""What the adapters share about a framework's input: which of its messages vouch for the values in them."""

from collections.abc import Iterable
from typing import Any, Literal

from callwall.policy.model import PromptKind

Role = Literal["system", "user", "assistant", "tool"]
Prompt = tuple[str, PromptKind]
# Says that the model has read results which callwall did not see in this conversation.
EARLIER_RESULTS: Prompt = ("", "summary")


def prompts_in(messages: Iterable[tuple[Role, Any]], first: PromptKind = "user") -> list[Prompt]:
    """Of messages as roles and contents. `first` is what the user's newest turn counts as if no reply came before it.

    Only that turn is sure to be the user's: an older one may have been summarised from results. What follows a
    result in the user's role was put there by a tool.
    """
    older: list[Prompt] = []
    newest: list[Prompt] = []
    last, kind = "", first
    for role, content in messages:
        if role == "system":
            older.append((_text_of(content), "opening"))
        elif role != "user":
            last, kind = role, "user"
        elif last != "tool":
            if last == "assistant":
                older, newest = older + [(text, "opening") for text, _ in newest], []
            newest.append((_text_of(content), kind))
            last = role
    return older + newest


def _text_of(content: Any) -> str:
    """Without images and files."""
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(filter(None, map(_text_of, content)))
    text = content.get("text") if isinstance(content, dict) else getattr(content, "content", None)
    return text if isinstance(text, str) else ""
