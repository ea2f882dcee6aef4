"""The error that a user can fix."""


class UserError(Exception):
    """A mistake in what the user gave. The message names the cause and is shown without a traceback."""
