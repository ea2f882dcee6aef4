"""The start of every hook: the resident process judges the call, or else this one does."""

import os

from callwall.hooks.client import BLOCKING_STATUS, ask_resident


def run_hook(words: list[str]) -> None:
    """Ends the process."""
    try:
        ask_resident(words)
        from callwall.hooks.process import judge_here

        judge_here(words)
    except BaseException as error:
        os.write(2, f"callwall blocked this call: {str(error) or repr(error)}\n".encode(errors="backslashreplace"))
    os._exit(BLOCKING_STATUS)
