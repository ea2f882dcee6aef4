"""The `callwall` command: one module per subcommand, each with a click command named `command`."""

import atexit
import gc
import sys


def main() -> None:
    words = sys.argv[1:]
    # A hook starts cold on every tool call, and must answer in its agent's protocol even when its usage is wrong.
    if len(words) > 1 and words[0] == "hook" and words[1] not in ("install", "uninstall") and "--help" not in words:
        from callwall.hooks.start import run_hook

        run_hook(words[1:])
    else:
        # Collecting among the modules, as they load and again at the exit, is a seventh of a short command's time.
        gc.set_threshold(10_000)
        atexit.register(gc.freeze)
        from callwall.cli.group import callwall

        callwall()
