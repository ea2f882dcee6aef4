"""The paths that a git command names, and which of them it changes."""

from functools import reduce

from callwall.readers.activity import Command, Use
from callwall.readers.marks import HOME, is_unknown, joined_path
from callwall.readers.patches import diff_paths
from callwall.readers.shell.programs.options import Options, read_options
from callwall.readers.shell.programs.uses import mentioned, read, within, written
from callwall.readers.shell.programs.wrappers import GIT_OPTIONS

_TEXTS = "--message --author --date --grep --format --pretty --since --until --branch --depth --source --exclude"
_SHORT_TEXTS = {
    **dict.fromkeys(("commit", "tag", "stash", "merge", "notes"), "-m"),
    **dict.fromkeys(("log", "diff", "show"), "-S -G -n"),
    **dict.fromkeys(("checkout", "clone", "worktree", "init"), "-b -B -c"),
    "grep": "-e -A -B -C",
    "clean": "-e",
    "restore": "-s",
    "apply": "-p",
}
# These take names of branches, remotes and commits, and no paths.
_MERGING = ("switch", "pull", "merge", "rebase", "cherry-pick", "revert")
_WITHOUT_PATHS = frozenset((*_MERGING, "push", "fetch", "branch", "tag", "rev-parse", "remote", "merge-base"))
_CHANGING_THE_TREE = frozenset((*_MERGING, "reset", "stash", "am", "apply", "commit"))


def git_uses(command: Command) -> list[Use]:
    own = read_options(command.words[1:], GIT_OPTIONS, leading=True)
    action, *arguments = own.operands or [""]
    options = read_options(arguments, f"{_TEXTS} {_SHORT_TEXTS.get(action, '')} -F --file --output")
    uses = read(options.values("-F --file") if action != "config" else []) + written(options.values("--output"))
    uses += _changes(action, options, arguments, command)
    if is_unknown(action):
        uses += written([action])
    elif action not in _WITHOUT_PATHS and action != "config":
        skipped = action == "grep" and not options.has("-e")
        # Before `--`, a word that cannot be known is nearly always a revision.
        revisions = set(arguments[: arguments.index("--")] if "--" in arguments else arguments)
        takes_revisions = action in ("checkout", "reset", "log")
        uses += read(
            mentioned(
                word
                for word in options.operands[skipped:]
                if not (takes_revisions and is_unknown(word) and word in revisions)
            )
        )
    directories = own.values("-C") + own.values("--work-tree")
    return within(reduce(joined_path, directories[:16]), [Use("."), *uses]) if directories else uses


def _changes(action: str, options: Options, arguments: list[str], command: Command) -> list[Use]:
    operands = options.operands
    if action in ("rm", "mv") and not options.has("--cached -n --dry-run"):
        return written(operands[:-1] if action == "mv" else operands, swept=True, follows_link=False) + written(
            operands[-1:]
        )
    if action == "clean" and not options.has("-n --dry-run"):
        return written(operands or ["."], swept=True, follows_link=False, reach="untracked")
    if action == "restore" and (options.has("-W --worktree") or not options.has("-S --staged")):
        return written(operands, swept=True, reach="present" if options.has("-s --source") else "modified")
    if action == "checkout":
        named = (
            arguments[arguments.index("--") + 1 :]
            if "--" in arguments
            else [word for word in operands if not is_unknown(word)]
        )
        from_index = arguments[:1] in (["--"], ["."], ["HEAD"])
        return written(["."]) + written(named, swept=True, reach="modified" if from_index else "present")
    if action == "apply" and command.feed and not options.has("--check --stat"):
        return written(diff_paths(command.feed.text, 0 if "0" in options.values("-p") else None) or ["."])
    if action in ("clone", "init"):
        return written(operands[action == "clone" :][:1] or ["."])
    if action == "worktree" and operands[:1] in (["add"], ["remove"], ["move"]):
        return written(operands[1:2], swept=True)
    if action == "config":
        sets = (
            len(operands) > 1 and operands[0] not in ("get", "list") and not options.has("--get --get-all --get-regexp")
        )
        files = options.values("--file") + [f"{HOME}/.gitconfig"] * options.has("--global")
        return (written if sets or options.has("--unset --unset-all") else read)(files)
    listing = action == "stash" and operands[:1] in (["list"], ["show"])
    return written(["."]) if action in _CHANGING_THE_TREE and not listing and not options.has("--check --stat") else []
