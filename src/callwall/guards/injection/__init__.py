"""The injection guard: text that tries to take over a model. Patterns, not a model."""

from callwall.guards.injection.search import HINTS, Scanner, find_injection

__all__ = ["HINTS", "Scanner", "find_injection"]
