"""Puts what a service refused beside the form's field that it is about, in the form's words and not the API's."""

import re
from collections.abc import Collection

from callwall.admin.errors import AdminError
from callwall.errors import UserError
from callwall.policy.faults import PolicyError

# Where a form names a field otherwise than the service does. The first that the form has is meant.
_FORM_NAMES = {"name": ("name", "suspend", "new_name"), "auth_json": ("auth_mode",)}
_API_WORDS = {
    r"`auth_json` needs (.*) with `auth_mode` \w+": r"this kind of authentication needs: \1",
    r"use `auth_mode` basic": "choose Name and password as the authentication",
    r"either `endpoint` or `command`": "an endpoint or a command",
}


def faults_by_field(refusal: UserError, fields: Collection[str]) -> dict[str | None, str]:
    """Under None is whatever concerns no field of the form."""
    found: list[tuple[str | None, str]] = [(None, str(refusal))]
    if isinstance(refusal, PolicyError):
        found = [
            ("text", "line " + str(fault).removeprefix("text:"))
            if fault.file == "text" and fault.line
            else (fault.file or fault.field, fault.message + (f"; {fault.hint}" if fault.hint else ""))
            for fault in refusal.faults
        ]
    elif isinstance(refusal, AdminError) and refusal.details:
        found = [(detail["field"], detail["message"]) for detail in refusal.details]
    elif isinstance(refusal, AdminError) and refusal.code == "name_taken":
        found = [("name", str(refusal))]
    faults: dict[str | None, str] = {}
    for place, message in found:
        place = re.sub(r"\[\d+\].*", "", place or "")
        field = next((name for name in _FORM_NAMES.get(place, (place,)) if name in fields), None)
        for pattern, words in _API_WORDS.items():
            message = re.sub(pattern, words, message)
        message = message.replace(f"`{place}` ", "this ", 1) if message.startswith(f"`{place}` ") else message
        faults[field] = f"{faults[field]}\n{message}" if field in faults else message
    return faults
