"""The boundary format's words, which its reader and its writer share."""

from callwall.policy.model import Rule

# In the order in which they are tried.
ACTIONS = {"ALLOW": "allow", "BLOCK": "deny", "QUARANTINE": "pending_approval", "ALERT": "audit"}
# The format has no priorities. Its rules get these, one for each action, which puts them after all others.
FIRST_PRIORITY = 10**10
PREDICATES = {
    "EQUALS": "eq",
    "NOT_EQUALS": "not_eq",
    "GREATER_THAN": "gt",
    "LESS_THAN": "lt",
    "GTE": "gte",
    "LTE": "lte",
    "IN_LIST": "in",
    "NOT_IN_LIST": "not_in",
    "CONTAINS": "contains",
    "NOT_CONTAINS": "not_contains",
    "REGEX_MATCH": "regex",
}


def is_boundary(rule: Rule) -> bool:
    return 0 <= rule.priority - FIRST_PRIORITY < len(ACTIONS)
