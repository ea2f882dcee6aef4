"""The paths that one command names, and which of them it changes."""

import posixpath
import re
from collections.abc import Callable, Sequence

from callwall.readers.activity import Command, Use
from callwall.readers.marks import ANCHORS, ANY, HOME, SPLIT, START, UNKNOWN, is_unknown, unglobbed, with_home
from callwall.readers.patches import diff_paths, envelope_paths
from callwall.readers.shell.programs.archives import tar_uses, unzip_uses, zip_uses
from callwall.readers.shell.programs.find import read_find
from callwall.readers.shell.programs.git import git_uses
from callwall.readers.shell.programs.grep import SEARCHERS, read_search
from callwall.readers.shell.programs.inline_code import code_uses
from callwall.readers.shell.programs.launching import SHELLS, find_wrapper, split_wrapped
from callwall.readers.shell.programs.options import Options, read_options
from callwall.readers.shell.programs.usages import INLINE_CODE, UNLISTED, USAGES, Usage
from callwall.readers.shell.programs.uses import may_have, mentioned, read, tree, within, written
from callwall.readers.shell.programs.wrappers import SSH_OPTIONS

_FILE_TESTS = frozenset(f"-{letter}" for letter in "bcdefghkLOGNprsSuwx")
_GRANTING_MODE = r"0?7[0-7]{2}|(?:(?:[ugoa]*\+|[go]+[-=])[rwxX]*,?)+"  # the owner loses nothing
_GNU_NAMES = frozenset(("gsed", "gtar", "grm", "gcp", "gmv", "gln", "gfind", "gdd"))


def command_uses(command: Command) -> list[Use]:
    program, arguments = command.program or "", command.words[1:]
    program = program[1:] if program in _GNU_NAMES else program
    if reader := _READERS.get(program):
        return reader(command)
    if program.rstrip("0123456789.") in INLINE_CODE:
        return _interpreter(command, INLINE_CODE[program.rstrip("0123456789.")])
    if wrapping := find_wrapper(command):
        wrapper = wrapping[0]
        own, words = split_wrapped(*wrapping)
        options = read_options(own, f"{wrapper.valued} {wrapper.script} {wrapper.directory}")
        edited = words if program == "sudo" and options.has("-e --edit") else []
        logs = options.values("-o --output") if program in ("time", "strace", "ltrace") else []
        logs += options.operands if program == "script" else []
        mounts = _mounts(options) if wrapper.contained else []
        return read(options.values("--env-file")) + written(edited + logs) + mounts
    return _by_usage(program, USAGES.get(program, UNLISTED), arguments)


def _mounts(options: Options) -> list[Use]:
    """A container can read all that is mounted into it, and unless that is read-only, change it."""
    uses = []
    for mount in options.values("-v --volume --mount"):
        named = re.search(r"(?:^|,)(?:source|src)=([^,]+)", mount)
        source = with_home(named[1] if named else mount.partition(":")[0])
        if (named or ":" in mount) and source.startswith((".", *ANCHORS)):
            uses += read([source], swept=True)
            uses += [] if re.search(r"[:,](?:ro|readonly)\b", mount) else written([source])
    return uses


def _by_usage(program: str, usage: Usage, arguments: Sequence[str]) -> list[Use]:
    target = "-t --target-directory" if program in ("cp", "mv", "ln", "install") else ""
    options = read_options(arguments, f"{usage.texts} {usage.inputs} {usage.outputs} {target}")
    uses = read(options.values(usage.inputs)) + written(path for path in options.values(usage.outputs) if path != "-")
    if usage.action == "none":
        return uses
    texts = set(options.values(usage.texts))
    values = [value for _, value in options.given if value not in texts or SPLIT in value]
    if usage.action == "names" and not {"cp", "copy", "sync"} & {*options.operands}:
        return uses + read(path for path in mentioned(values + options.operands) if not is_unknown(path))
    uses += read(mentioned(values))
    if usage.action == "names":  # `docker cp`, `aws s3 sync`: a word with a colon is elsewhere
        uses += written(path for path in options.operands[2:][-1:] if ":" not in path and not is_unknown(path))
    operands = options.operands
    mode_as_flag = program == "chmod" and options.has("-r -w -x")
    if (
        not options.has(usage.unless)
        and not mode_as_flag
        and not any(SPLIT in word for word in operands[: usage.skips])
    ):
        operands = operands[usage.skips :]
    swept = may_have(options, usage.recursive)
    if usage.action == "copy" and program == "install" and options.has("-d --directory"):
        return uses + written(operands)
    if usage.action == "copy":
        return uses + _copy(program, options, swept)
    if usage.action == "remove":
        return uses + written(operands, swept=swept, follows_link=False)
    if (usage.action == "write" and not options.has(usage.harmless)) or options.has(usage.in_place):
        grants = program in ("chown", "chgrp") or (
            program == "chmod" and re.fullmatch(_GRANTING_MODE, "".join(options.operands[:1]))
        )
        return uses + written(operands, swept=swept, reach="access" if grants else "present")
    if usage is UNLISTED:  # perhaps `-f.env`
        uses += read(word[2:] for word in arguments if re.match(rf"-\w[./{HOME}]", word))
    return uses + read(mentioned(operands), swept=swept)


def _copy(program: str, options: Options, swept: bool) -> list[Use]:
    directories = options.values("-t --target-directory") if program not in ("rsync", "scp") else []
    sources = options.operands
    if directories:
        target = directories[-1]
    elif len(sources) > 1:
        *sources, target = sources
    elif program == "ln" and not any(map(is_unknown, sources)):
        target = "."
    else:
        return written(filter(is_unknown, sources)) + read(sources)
    remote = program in ("rsync", "scp")
    local = [source for source in sources if not (remote and re.match(r"[^/]+:", source))]
    symbolic = options.has("-s --symbolic --symbolic-link") and program in ("ln", "cp")
    if program in ("mv", "move-item") or options.has("--remove-source-files"):
        uses = written(local, swept=True, follows_link=False)
    elif not symbolic and (program in ("ln", "link") or (program == "cp" and options.has("-l --link"))):
        uses = written(local)  # a hard link is a second way to change the file, which nothing can see later
    else:
        uses = read(local, swept=swept and not symbolic)
    if remote and re.match(r"[^/]+:", target):
        return uses
    is_directory = bool(directories) or len(sources) > 1 or target.endswith(("/", ".", HOME, START)) or target == "/tmp"
    merges = options.has("-T --no-target-directory") and not remote
    replaces = program in ("mv", "ln")
    for source in sources:
        name = posixpath.basename(source if program == "rsync" else source.rstrip("/")).rpartition(":")[2]
        inside = posixpath.join(
            target, UNKNOWN if SPLIT in source and is_unknown(name) else name.strip(HOME + START).replace(UNKNOWN, ANY)
        )
        link = source if symbolic else None
        uses.append(
            Use(tree(inside) if swept else inside, "write", not replaces or is_directory, link_to=link, reach="new")
        )
        uses.append(Use(target, "write", not replaces or is_directory, link_to=None if is_directory else link))
    if swept and (merges or not is_directory):
        uses.append(Use(tree(target), "write", not replaces, new_only=not merges, reach="new"))
    return uses


def _sed(command: Command) -> list[Use]:
    options = read_options(command.words[1:], "-e -f -l --expression --file", attached="-i -I")
    scripts, files = options.values("-e --expression"), [word for word in options.operands if word]
    if not options.has("-e -f --expression --file") and files and SPLIT not in files[0]:
        scripts, files = files[:1], files[1:]
    uses = read(options.values("-f --file"))
    for script in scripts:
        # `w FILE` and `r FILE`, as a command or after `s///`.
        for verb, path in re.findall(r"(?m)(?:^|(?<!^s)[;{/$\d])[gpiI ]{0,4}([wWrR]) ([^\s;]+)$", script[:10_000]):
            uses += (
                [Use(path, "write" if verb in "wW" else "read")]
                if path.count("/") < 2 or path[0] in ("/", ".", HOME)
                else []
            )
    return uses + (written(files) if options.has("-i -I --in-place") else read(files))


def _awk(command: Command) -> list[Use]:
    uses = _by_usage("awk", USAGES["awk"], command.words[1:])
    if "inplace" in command.words:
        uses = written(use.path for use in uses)
    for word in command.words[1:]:
        uses += written(re.findall(r'print[^>;}\n]{0,200}>>?\s{0,9}"([^"]{1,999})"', word))
        uses += read(re.findall(r'getline[^<;}\n]{0,40}<\s{0,9}"([^"]{1,999})"', word))
    return uses


def _json_filter(command: Command) -> list[Use]:
    words, arguments, files = iter(command.words[1:]), [], []
    for word in words:
        if word in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            _, value = next(words, ""), next(words, "")
            files += [value] if word.endswith("file") else []
        elif word not in ("e", "eval"):
            arguments.append(word)
    return read(files) + _by_usage("jq", USAGES["jq"], arguments)


def _search(command: Command) -> list[Use]:
    search = read_search(command)
    return read(search.files + search.options.values("-f --file"))


def _find(command: Command) -> list[Use]:
    find = read_find(command.words[1:])
    removed = written(find.found, follows_link=False) if "-delete" in find.tests else []
    removed += written(word for word in find.starts if SPLIT in word)  # it may hold `-delete`
    return read(find.starts) + written(find.output_files) + removed


def _dd(command: Command) -> list[Use]:
    operands = [word for word in command.words[1:] if word.startswith(("if=", "of=", SPLIT, UNKNOWN))]
    return [Use(word[3:] if word[0] in "io" else word, "read" if word[0] == "i" else "write") for word in operands]


def _second_is_output(command: Command) -> list[Use]:
    operands = read_options(
        command.words[1:], "-a -b -C -c -f -l -n -s -w" if command.program != "uniq" else "-f -s -w"
    ).operands
    return read(operands[:1]) + written(operands[1:2])


def _download(command: Command) -> list[Use]:
    program, arguments = command.program or "", command.words[1:]
    usage = USAGES[program]
    options = read_options(arguments, usage.texts)
    uses = _by_usage(program, usage, arguments)
    sent = options.values(
        "-d -F -H --data --data-ascii --data-binary --data-urlencode --json --form --header --variable"
    )
    uses += read(found[1] for value in sent if (found := re.match(r"(?:[\w.-]*=?@|[\w.-]+=<)([^;]+)", value)))
    uses += read(
        mentioned(url for url in options.operands + options.values("--url") if url.lower().startswith("file:"))
    )
    if options.has("-O --remote-name --remote-name-all") == (program == "curl") and not options.has(
        "--output-document --spider"
    ):
        directory = (options.values("--output-dir --directory-prefix" + " -P" * (program == "wget")) or ["."])[-1]
        names = [unglobbed(url).partition("?")[0].rpartition("/")[2] for url in options.operands]
        uses += within(directory, written("." if is_unknown(name) else name for name in names))
    return uses


def _interpreter(command: Command, code_options: str) -> list[Use]:
    scripted = command.program in ("perl", "ruby")
    options = read_options(
        command.words[1:], code_options, leading=True, attached="-i -M -m -I -F -x" if scripted else ""
    )
    programs = options.values(code_options)
    if not programs and command.feed and options.operands[:1] in ([], ["-"]):
        programs = [command.feed.text]
    uses = [use for program in programs for use in code_uses(program)]
    if scripted and options.has("-i"):
        return uses + written(options.operands)
    if options.has("-m"):
        return uses  # the module is read as a command of its own
    inputs = [value for option, value in options.given if option not in code_options.split()]
    return uses + read(mentioned(inputs)) + _by_usage("", UNLISTED, options.operands)


def _shell(command: Command) -> list[Use]:
    options = read_options(command.words[1:], "-o -O", leading=True)
    return [] if options.has("-c") else _by_usage("", UNLISTED, options.operands)


def _patch(command: Command) -> list[Use]:
    options = read_options(command.words[1:], "-d -i -o -p -r -F -z --directory --input --output --strip")
    strip = next((int(count) for count in options.values("-p --strip") if re.fullmatch("[0-9]{1,3}", count)), None)
    changed = options.operands[:1] or (diff_paths(command.feed.text, strip) if command.feed else []) or ["."]
    uses = read(changed) if options.has("--dry-run") else written(options.values("-o --output") or changed)
    uses += read(options.operands[1:] + options.values("-i --input"))
    return within((options.values("-d --directory") or ["."])[-1], uses)


def _apply_patch(command: Command) -> list[Use]:
    text = "\n".join(command.words[1:]) or (command.feed.text if command.feed else UNKNOWN)
    return written(envelope_paths(text) + [UNKNOWN] * is_unknown(text))


def _test(command: Command) -> list[Use]:
    return read(path for test, path in zip(command.words, command.words[1:], strict=False) if test in _FILE_TESTS)


_READERS: dict[str, Callable[[Command], list[Use]]] = {
    **dict.fromkeys(SEARCHERS, _search),
    **dict.fromkeys(SHELLS, _shell),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), _awk),
    **dict.fromkeys(("jq", "yq", "gojq"), _json_filter),
    **dict.fromkeys(("uniq", "xxd", "split"), _second_is_output),
    **dict.fromkeys(("curl", "wget"), _download),
    **dict.fromkeys(("apply_patch", "applypatch", "apply-patch"), _apply_patch),
    **dict.fromkeys(("test", "[", "[["), _test),
    **dict.fromkeys(("tar", "bsdtar"), tar_uses),
    "zip": zip_uses,
    "unzip": unzip_uses,
    "git": git_uses,
    "sed": _sed,
    "find": _find,
    "dd": _dd,
    "patch": _patch,
    "ssh": lambda command: read(read_options(command.words[1:], SSH_OPTIONS).values("-i -F")),
    "xargs": lambda command: read(
        read_options(command.words[1:], "-a --arg-file", leading=True).values("-a --arg-file")
    ),
}
