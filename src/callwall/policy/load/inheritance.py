"""What a file takes from the settings of those that it includes: whatever restricts, unless it says otherwise itself.

What loosens (`shadow_mode`, a guard that is off, an exemption) is never taken.
"""

from typing import Any

from msgspec import structs

from callwall.policy.load.shapes import Field
from callwall.policy.model import STRICTNESS, Guard, GuardSettings
from callwall.readers.secrets.presets import DLP_PRESETS

Settings = dict[str, Any]


def inherit(own: Settings, bases: list[Settings], written: Field) -> None:
    """Completes `own`, the settings that were read from `written`."""
    if any(base.get("default_verdict") == "deny" for base in bases):
        own.setdefault("default_verdict", "deny")
    lists = [base["allowed_tools"] for base in bases if "allowed_tools" in base]
    if lists and "allowed_tools" not in own:
        own["allowed_tools"] = lists[0]
        if any(other != lists[0] for other in lists):
            hint = "write the list that applies in this file"
            written.child("include").report("the included files differ on `allowed_tools`", hint)
    stated = written.value.get("guards")
    for base in (base["guards"] for base in bases if "guards" in base):
        guards = structs.asdict(own.get("guards", GuardSettings()))
        for name, guard in guards.items():
            keys = stated.get(name) if isinstance(stated, dict) else None
            guards[name] = _tightened(guard, getattr(base, name), keys if isinstance(keys, dict) else {})
        own["guards"] = GuardSettings(**guards)


def _tightened(guard: Guard, base: Guard, stated: dict[str, Any]) -> Guard:
    if base.enabled and not stated.get("verdict") and STRICTNESS[base.verdict] > STRICTNESS[guard.verdict]:
        guard = structs.replace(guard, verdict=base.verdict)
    if base.enabled and not stated.get("presets") and base.presets:
        guard = structs.replace(guard, presets=tuple(dict.fromkeys((*(guard.presets or DLP_PRESETS), *base.presets))))
    return guard
