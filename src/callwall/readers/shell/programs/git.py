"""The paths that a git command names, and which of them it changes."""

import re
from functools import reduce

from callwall.readers.activity import Use
from callwall.readers.marks import HOME, NAME, ROOT, SPLIT, UNKNOWN, is_unknown, joined_path, spelled
from callwall.readers.patches import diff_paths
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.uses import deleted, loaded, mentioned, perhaps_read, read, within, written

# These take names of branches, remotes and commits, and no paths.
_MERGING = ("switch", "pull", "merge", "rebase", "cherry-pick", "revert")
_WITHOUT_PATHS = frozenset((*_MERGING, "push", "fetch", "branch", "tag", "rev-parse", "remote", "merge-base", "config"))
_CHANGING_THE_TREE = frozenset((*_MERGING, "reset", "stash", "am", "apply"))
_NOT_SHOWING = frozenset((
    "status", "ls-files", "ls-tree", "check-ignore", "check-attr", "rm", "restore", "reset", "checkout", "clean",
    "update-index", "rev-list", "worktree", "init", "filter-repo", "stash",
))  # fmt: skip
_TEST_HOST = (
    r"(?i)(?:(?:[\w-]+\.)*(?:example(?:\.com|\.org|\.net)?|test|invalid)|localhost|127\.0\.0\.1|\[?::1\]?)"
    r"(?::\d+)?(?:/.*)?"
)


def git_uses(git: Invocation) -> list[Use]:
    if not git.outer:
        return []
    action, options = git.action[0], git.options
    uses = read(options.values("-F --file") if action != "config" else []) + written(options.values("--output"))
    uses += _changes(action, git)
    if is_unknown(action):
        uses += written([action])
    elif action not in _WITHOUT_PATHS:
        named = options.operands[action == "grep" and not options.has("-e") :]
        if action in ("checkout", "reset", "log"):  # before `--`, a word that cannot be known is a revision
            paths = {*_after_dashes(git)}
            named = [word for word in named if not is_unknown(word) or word in paths]
        patches = options.has("-p -u -U --patch --unified")
        unshown = action in _NOT_SHOWING or ((action == "log" or options.has(git.program.unshown)) and not patches)
        if not options.has("--no-index"):  # an unknown revision or directory is still in the repository
            named = [_in_repository(word) for word in named]
        uses += (loaded if unshown else perhaps_read)(mentioned(named))
    own = git.outer[0][1]
    directories = own.values("-C") + own.values("--work-tree")
    return within(reduce(joined_path, directories[:16]), [Use(".", "load"), *uses]) if directories else uses


def discards_directory(git: Invocation) -> bool:
    """Whether it throws away the changes to a whole directory, or to files by a pattern, and not to named files."""
    action = "".join(git.action[:1])
    if not ((action == "checkout" and not git.options.has("-b -B")) or (action == "restore" and _restores_files(git))):
        return False
    # A lone word after `checkout` is a branch, unless no branch can have that name.
    paths = _after_dashes(git) or git.options.operands[action == "checkout" :]
    return any(
        spelled(word).endswith((".", "/")) or "*" in spelled(word) or word.startswith(":")
        for word in git.options.operands
    ) or any(re.fullmatch(r"[a-z][a-z0-9_-]*", path.rpartition("/")[2]) for path in paths)


def work_tree(git: Invocation) -> str:
    """Where it works, or nothing if that is not one known directory."""
    own = git.outer[0][1] if git.outer else git.options
    if len(git.command.directories) > 1 or own.has("--git-dir --work-tree"):
        return ""
    return reduce(joined_path, own.values("-C")[:16], git.command.directories[0])


def asks_for_no_real_host(git: Invocation) -> bool:
    """Of `git credential`: no one has an account at a name that is reserved for tests, or for this machine."""
    hosts = re.findall(r"(?m)^(?:host=|url=\w+://)(.*)", git.command.feed.text) if git.command.feed else []
    return bool(hosts) and all(re.fullmatch(_TEST_HOST, host[:300]) for host in hosts)


def new_worktrees(git: Invocation) -> list[str]:
    """Where it makes or removes a worktree. A hidden directory, or one of the system's, is not taken for that."""
    if git.action[:1] != ["worktree"] or git.action[1:2] not in (["add"], ["remove"]):
        return []
    plain = rf"(?:\.\.|{HOME}|{ROOT}/\.\.|/home|/Users)(?:/[^./][^/]*)+/?"
    return [path for path in git.action[2:3] if re.fullmatch(plain, path) and not is_unknown(path)]


def _in_repository(word: str) -> str:
    end = max(word.rfind("/"), word.rfind(":"), 0)
    return (
        word
        if is_unknown(word[:1]) and ":" not in word
        else re.sub(f"[{UNKNOWN}{SPLIT}]", NAME, word[:end]) + word[end:]
    )


def _after_dashes(git: Invocation) -> list[str]:
    words = list(git.arguments)
    return words[words.index("--") + 1 :] if "--" in words else []


def _restores_files(git: Invocation) -> bool:
    return git.options.has("-W --worktree") or not git.options.has("-S --staged")


def _changes(action: str, git: Invocation) -> list[Use]:
    options, operands, feed = git.options, git.options.operands, git.command.feed
    if action in ("rm", "mv") and not options.has("--cached -n --dry-run"):
        return deleted(operands[:-1] if action == "mv" else operands, swept=True) + written(operands[-1:])
    if action == "clean" and not options.has("-n --dry-run"):
        return deleted(operands or ["."], swept=True, reach="untracked")
    if action == "restore" and _restores_files(git):
        return written(operands, swept=True, reach="present" if options.has("-s --source") else "modified")
    if action == "checkout":
        named = _after_dashes(git) or [word for word in operands if not is_unknown(word)]
        from_index = "".join(git.arguments[:1]) in ("--", ".", "HEAD")
        return written(["."]) + written(named, swept=True, reach="modified" if from_index else "present")
    if action == "apply" and feed and not options.has("--check --stat"):
        return written(diff_paths(feed.text, 0 if "0" in options.values("-p") else None) or ["."])
    if action in ("clone", "init"):
        return written(operands[action == "clone" :][:1] or ["."])
    if action == "worktree" and operands[:1] in (["add"], ["remove"], ["move"]):
        return written(["."]) if new_worktrees(git) else written(operands[1:2], swept=True)
    if action == "config":
        sets = (
            len(operands) > 1 and operands[0] not in ("get", "list") and not options.has("--get --get-all --get-regexp")
        )
        files = options.values("-f --file") + [f"{HOME}/.gitconfig"] * options.has("--global")
        files += ["/etc/gitconfig"] * options.has("--system")
        return (written if sets or options.has("--unset --unset-all") else read)(files)
    if action == "commit":
        return [Use(".", "write", loss="keep")]
    listing = action == "stash" and operands[:1] in (["list"], ["show"])
    return written(["."]) if action in _CHANGING_THE_TREE and not listing and not options.has("--check --stat") else []
