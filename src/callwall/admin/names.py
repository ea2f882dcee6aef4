"""Names that people give to things."""

from callwall.admin.errors import Invalid

MAX_NAME = 100


def checked_name(text: str, field: str = "name", limit: int = MAX_NAME) -> str:
    """The text, trimmed. What passes is one visible line that both databases can store."""
    name = text.strip()
    if not name:
        raise Invalid(f"`{field}` must not be empty", field)
    if len(name) > limit:
        raise Invalid(f"`{field}` is over the limit of {limit} characters", field)
    if not name.isprintable():
        raise Invalid(f"`{field}` must not hold control or invisible characters", field)
    return name


def folded(name: str) -> str:
    """The form in which users' names are compared. Not `casefold`, which would give `ß` and `ss` one account."""
    return name.strip().lower()
