"""callwall: a firewall for AI agents' tool calls. Names load on first use, so that importing the package is free."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from callwall.engine.decision import Decision
    from callwall.engine.policy import Policy
    from callwall.library.errors import ApprovalPending, Blocked, BoundryBlockException, ResultWithheld
    from callwall.library.firewall import Firewall
    from callwall.policy.faults import PolicyError

__all__ = [
    "ApprovalPending",
    "Blocked",
    "BoundryBlockException",
    "Decision",
    "Firewall",
    "Policy",
    "PolicyError",
    "ResultWithheld",
]

_MODULES = {
    "ApprovalPending": "library.errors",
    "Blocked": "library.errors",
    "BoundryBlockException": "library.errors",
    "Decision": "engine.decision",
    "Firewall": "library.firewall",
    "Policy": "engine.policy",
    "PolicyError": "policy.faults",
    "ResultWithheld": "library.errors",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'callwall' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"callwall.{_MODULES[name]}"), name)
