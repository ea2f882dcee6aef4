"""Checks a policy's `tools` against the tools that exist, and names those whose effects are only guessed."""

from collections.abc import Iterator

from callwall.analysis.lint.findings import LintFinding
from callwall.analysis.lint.known_tools import KnownTools, unknown_path, unknown_tools
from callwall.effects.drafts import draft_from_schema
from callwall.effects.tools import Tools
from callwall.policy.faults import quoted
from callwall.policy.model import PATH_KEYS, Document
from callwall.policy.write.documents import flow_text

_MOST_GUESSED = 100


def check_descriptions(document: Document, catalog: KnownTools) -> Iterator[LintFinding]:
    for glob, description in (document.tools or {}).items():
        for message, hint in unknown_tools([glob], catalog):
            yield LintFinding("unknown_tool", f"`tools`: {message}", hint=hint)
        for path in (path for key in PATH_KEYS for path in getattr(description, key) or ()):
            for message, hint in unknown_path(path, catalog.matching(glob), catalog):
                yield LintFinding("unknown_path", f"`tools`: {message}", hint=hint)
    if not any(condition.on_effects for rule in document.rules if rule.enabled for condition in rule.conditions):
        return
    tools = Tools(document.tools or {})
    guessed = [known for known in catalog.tools if not tools[known.name].sources]
    for known in guessed[:_MOST_GUESSED]:
        draft = flow_text({known.name: draft_from_schema(tools[known.name], known.schema)})
        message = f"the effects of {quoted(known.name)} are only guessed, from names"
        yield LintFinding("guessed", message, hint=f"check the guess, and put it under `tools`: {draft}", fails=False)
    if len(guessed) > _MOST_GUESSED:
        yield LintFinding("guessed", f"so are those of {len(guessed) - _MOST_GUESSED:,} more tools", fails=False)
