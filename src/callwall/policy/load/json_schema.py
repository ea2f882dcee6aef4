"""The policy file's JSON Schema, for editors. It comes from the tables that the loader reads with."""

from typing import Any

from callwall.policy.load.boundary import BOUNDARY_KEYS
from callwall.policy.load.documents import DOCUMENT_KEYS
from callwall.policy.load.rules import RULE_KEYS
from callwall.policy.load.shapes import record_schema


def policy_schema() -> dict[str, Any]:
    rule = {"$ref": "#/$defs/rule"}
    # `if` and `then`, where `anyOf` would leave an editor unable to say which key is wrong.
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "callwall policy",
        "type": ["object", "array"],
        "if": {"type": "array"},
        "then": {"items": rule},
        "else": {
            "if": {"anyOf": [{"required": ["verdict"]}, {"required": ["action"]}]},
            "then": rule,
            "else": record_schema(DOCUMENT_KEYS),
        },
        "$defs": {
            "rule": {
                "if": {"required": ["action"]},
                "then": record_schema(BOUNDARY_KEYS),
                "else": record_schema(RULE_KEYS),
            }
        },
    }
