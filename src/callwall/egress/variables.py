"""Takes credentials out of callwall's own environment, so that the program that it starts cannot find them there."""

import os
import sys
from collections.abc import Sequence

from callwall.errors import UserError
from callwall.web.credentials import Credential, behind_placeholder, is_loopback, new_placeholder

_PR_SET_DUMPABLE = 4


def take_credentials(
    options: Sequence[str], command: Sequence[str] = (), published: Sequence[int] = ()
) -> list[tuple[str, Credential]]:
    """Each option is `NAME=[FIELD@]HOST[:PORT]`. Afterwards every variable has the placeholder in the value's place.

    `published` are the loopback ports that lead to the program.
    """
    placeholders: dict[str, str] = {}
    named = []
    for option in options:
        name, equals, place = option.partition("=")
        if not (equals and (value := os.environ.get(name, "").strip())):
            # What was written may be the secret itself, so it is not repeated.
            known = f"`{name}` is not set: " if equals and name.isupper() and name.isidentifier() else ""
            raise UserError(f"{known}--credential takes NAME=HOST, where NAME is a variable that holds the value")
        if any(value in word for word in (*command, *options)):
            raise UserError(f"the value of `{name}` is on the command line: let the program read it, as in sh -c '...'")
        placeholder = placeholders.setdefault(value, new_placeholder(value))
        named.append((name, credential := behind_placeholder(name, place, value, placeholder)))
        if (to := credential.destination) and to.port in published and is_loopback(to.host):
            raise UserError(f"`{name}` would go to the program itself, since port {to.port} is published")
    for _, credential in sorted(named, key=lambda pair: -len(pair[1].value)):
        for variable, text in list(os.environ.items()):
            if credential.value in text:
                _erase(variable)
                os.environ[variable] = text.replace(credential.value, credential.placeholder)
    if named and sys.platform == "linux":
        import ctypes

        # No process of this user may now read this one's memory, nor trace it.
        if ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, *[ctypes.c_ulong(0)] * 4):
            raise UserError("this process cannot be closed to others, so it cannot keep a credential")
    return named


def _erase(variable: str) -> None:
    """`ps` and /proc show the environment as it was at the start, which setting a variable does not change."""
    if os.name == "posix":
        import ctypes

        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_void_p
        if address := getenv(os.fsencode(variable)):
            ctypes.memset(address, ord("x"), len(ctypes.string_at(address)))
