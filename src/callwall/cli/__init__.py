"""The `callwall` command: one module per subcommand, each with a click command named `command`."""

import sys


def main() -> None:
    words = sys.argv[1:]
    # A hook starts cold on every tool call, and must answer in its agent's protocol even when its usage is wrong.
    if len(words) > 1 and words[0] == "hook" and words[1] not in ("install", "uninstall") and "--help" not in words:
        from callwall.hooks.start import run_hook

        run_hook(words[1:])
    else:
        from callwall.cli.group import callwall

        callwall()
