"""The paths that one command names, and what it does with each."""

import posixpath
import re
from collections.abc import Callable, Iterator
from itertools import takewhile

from msgspec.structs import replace

from callwall.readers.activity import Command, Loss, Use
from callwall.readers.marks import (
    ANCHORS,
    ANY,
    GLOBS,
    HOME,
    NAME,
    SPLIT,
    START,
    UNKNOWN,
    is_unknown,
    unglobbed,
    with_home,
)
from callwall.readers.patches import diff_paths
from callwall.readers.shell.programs.archives import tar_uses, unzip_uses, zip_uses
from callwall.readers.shell.programs.find import read_find
from callwall.readers.shell.programs.git import git_uses
from callwall.readers.shell.programs.grep import searched_files
from callwall.readers.shell.programs.invocation import Invocation, invoke
from callwall.readers.shell.programs.options import Options, read_options
from callwall.readers.shell.programs.sed import sed_uses
from callwall.readers.shell.programs.table import Program
from callwall.readers.shell.programs.uses import (
    deleted,
    loaded,
    may_have,
    mentioned,
    perhaps_read,
    read,
    tree,
    within,
    written,
)

_FILE_TESTS = frozenset(f"-{letter}" for letter in "bcdefghkLOGNprsSuwx")
_GRANTING_MODE = r"0?7[0-7]{2}|(?:(?:[ugoa]*\+|[go]+[-=])[rwxX]*,?)+"  # the owner loses nothing
_COPYING = frozenset(("cp", "copy", "sync", "rsync", "mv", "copyto", "scp"))
_SENDING = _COPYING | {"upload", "upload-batch", "put", "put-object", "send", "cat", "import"}
_SCRIPT = r"\.(?:py|[cm]?[jt]sx?|(?:ba|z)?sh|rb|pl|php)$"
_SOURCED = rf"{_SCRIPT}|\benv(?:rc)?\b[^/]*$|(?:activate|shrc|profile)$"
REMOTE = r"(?:[^/@]*@)?([^/]+?):"


def command_uses(invocation: Invocation) -> list[Use]:
    uses = _READERS.get(invocation.root.reader, _by_table)(invocation)
    if any(use.kind == "write" for use in uses) and (loss := _loss(invocation)) != "replace":
        uses = [replace(use, loss=loss) if use.kind == "write" else use for use in uses]
    for program, options in invocation.outer if invocation.root.reader != "git" else ():
        uses += _option_uses(program, options)
    if invocation.root.changes:
        changed = invocation.matching(invocation.root.changes).items()
        uses += [Use(with_home(path), "write", loss="keep") for path, certain in changed if certain]
    return uses


def _loss(invocation: Invocation) -> Loss:
    program, options = invocation.program, invocation.options
    if options.has(program.keeps) or ("links" in program.traits and not options.has("-f --force")):
        return "keep"
    if options.has(program.empties) or (program.operands == "copy" and options.operands[:1] == ["/dev/null"]):
        return "empty"
    return "edit" if options.has(program.in_place) else "replace"


def _option_uses(program: Program, options: Options) -> list[Use]:
    if not options.given:
        return []
    uses = loaded(options.values(program.loads)) + written(options.values(program.writes))
    for value in options.values(program.reads):
        field = re.match(r"[\w.\[\]-]+=(@?)(.*)", value)  # as in `-F body=@notes.md`
        uses += read([value]) if not field else read([field[2]]) if field[1] else perhaps_read([field[2]])
    return uses


def _by_table(invocation: Invocation) -> list[Use]:
    program, options, name = invocation.program, invocation.options, invocation.command.program
    uses, kind, operands = _option_uses(program, options), program.operands, options.operands
    if kind in ("none", "code", "scripts"):
        return uses
    if kind == "command":
        uses += written(invocation.wrapped if options.has(program.in_place) else operands * (name == "script"))
        return uses + _mounts(options) if "contained" in program.traits else uses
    if kind == "sql":
        return uses + loaded(mentioned(operands[: program.skips]))
    known = {*options.values(program.valued)}
    values = list(mentioned(value for _, value in options.given if value and (value not in known or SPLIT in value)))
    if kind == "names":
        return uses + _named(invocation, values)
    if kind == "script":
        return uses + loaded(values) + _script_uses(invocation)
    if program.skips and not options.has(program.unless) and SPLIT not in "".join(operands[: program.skips]):
        operands = operands[program.skips :]
    swept = may_have(options, program.recursive)
    uses += loaded(values) if kind == "load" else perhaps_read(values)
    if kind == "copy":
        return uses + (written(operands) if name == "install" and options.has("-d --directory") else _copy(invocation))
    if kind == "delete":
        globs = "globs" in program.traits
        return uses + deleted((path.translate(GLOBS) if globs else path for path in operands), swept=swept)
    if (kind == "write" and not options.has(program.harmless)) or options.has(program.in_place):
        grants = name in ("chown", "chgrp") or (
            name == "chmod" and re.fullmatch(_GRANTING_MODE, "".join(options.operands[:1]))
        )
        uses += read(operands) if "shows" in program.traits else []
        return uses + written(operands, swept=swept, reach="access" if grants else "present")
    if kind == "input":  # perhaps `-f.env`
        attached = [option[2:] for option, _ in options.given if option[2:3] in (".", "/", HOME)]
        return uses + perhaps_read([*mentioned(operands), *attached], swept=swept)
    return uses + read(mentioned(operands), swept=swept, shown=kind != "load" and not options.has(program.unshown))


def _named(invocation: Invocation, values: list[str]) -> list[Use]:
    """`docker cp` and `aws s3 sync` send files, and write their last word unless it has a colon."""
    action, paths = invocation.action, [*values, *mentioned(invocation.options.operands)]
    if _SENDING.isdisjoint(action[:4]):
        files = [word[7:] for word in action if word.startswith("file://")]
        return loaded(path for path in paths if not is_unknown(path)) + read(files)
    target = [] if _COPYING.isdisjoint(action[:4]) else action[2:][-1:]
    target = [path for path in target if ":" not in path and not is_unknown(path)]
    sent = [path for path in paths if path not in target] + invocation.options.values("-f --file")
    return perhaps_read(sent, swept=invocation.options.has("-r --recursive") or "sync" in action) + written(target)


def _script_uses(invocation: Invocation) -> list[Use]:
    """An interpreter's operands: the script, and its arguments, which are read as an unlisted program's."""
    program, options, words = invocation.program, invocation.options, invocation.options.operands
    if options.has(program.in_place):
        return written(words)
    if options.has("-c" if program.reader == "shell" else "-m" if program.reader == "python" else ""):
        return []  # they are those of a command of its own
    if options.has(program.code):
        words = ["", *words]
    if not words:
        return []
    echoes = program.reader == "shell" and options.has("-x -v")
    # An interpreter shows the lines that it cannot make sense of.
    runs = re.search(_SOURCED if program.reader == "source" else _SCRIPT, words[0][-99:]) and not echoes
    return (loaded if runs else perhaps_read)(words[:1]) + _by_table(invoke(Command(("", *words[1:]))))


def _mounts(options: Options) -> list[Use]:
    """A container can read all that is mounted into it, and unless that is read-only, change it."""
    uses = []
    for mount in options.values("-v --volume --mount"):
        named = re.search(r"(?:^|,)(?:source|src)=([^,]+)", mount)
        source = with_home(named[1] if named else mount.partition(":")[0])
        if (named or ":" in mount) and source.startswith((".", *ANCHORS)):
            uses += perhaps_read([source], swept=True)
            uses += [] if re.search(r"[:,](?:ro|readonly)\b", mount) else written([source])
    return uses


def _copy(invocation: Invocation) -> list[Use]:
    program, options, traits = invocation.program, invocation.options, invocation.program.traits
    directories, sources = options.values(program.target), options.operands
    swept, remote = may_have(options, program.recursive), "remote" in traits
    if directories:
        target = directories[-1]
    elif len(sources) > 1:
        *sources, target = sources
    elif "links" in traits and not any(map(is_unknown, sources)):
        target = "."
    else:
        return written(filter(is_unknown, sources)) + read(sources)
    local = [source for source in sources if not (remote and re.match(REMOTE, source))]
    links = "links" in traits or invocation.command.program in ("cp", "gcp")
    symbolic = links and options.has("-s --symbolic --symbolic-link")
    if "moves" in traits or options.has("--remove-source-files"):
        uses = deleted(local, swept=True) + read(local)
    elif links and not symbolic and ("links" in traits or options.has("-l --link")):
        uses = written(local) + read(
            local
        )  # a hard link is a second way to change the file, which nothing can see later
    else:
        uses = read(local, swept=swept and not symbolic)
    if remote and (re.match(REMOTE, target) or options.has("-n --dry-run")):
        return uses
    is_directory = bool(directories) or len(sources) > 1 or target.endswith(("/", ".", HOME, START)) or target == "/tmp"
    merges = options.has("-T --no-target-directory") and not remote
    replaces = "moves" in traits or "links" in traits
    for source in sources:
        whole = source if invocation.command.program == "rsync" else source.rstrip("/")
        name = posixpath.basename(whole).rpartition(":")[2]
        inside = posixpath.join(
            target, UNKNOWN if SPLIT in source and is_unknown(name) else name.strip(HOME + START).replace(UNKNOWN, ANY)
        )
        link, follows = source if symbolic else None, not replaces or is_directory
        uses.append(Use(tree(inside) if swept else inside, "write", follows, link_to=link, reach="new"))
        uses.append(Use(target, "write", follows, link_to=None if is_directory else link))
        if remote and any(option.startswith("--del") for option, _ in options.given):
            uses += deleted([inside], swept=True)
    if swept and (merges or not is_directory):
        uses.append(Use(tree(target), "write", not replaces, new_only=not merges, reach="new"))
    return uses


def _awk(awk: Invocation) -> list[Use]:
    uses = _by_table(awk)
    if "inplace" in awk.arguments:
        uses = written(use.path for use in uses)
    for word in awk.arguments:
        uses += written(re.findall(r'print[^>;}\n]{0,200}>>?\s{0,9}"([^"]{1,999})"', word) if ">" in word else ())
        uses += read(re.findall(r'getline[^<;}\n]{0,40}<\s{0,9}"([^"]{1,999})"', word) if "<" in word else ())
    return uses


def _json_filter(jq: Invocation) -> list[Use]:
    words, arguments, files = iter(jq.arguments), [], []
    for word in words:
        if word in ("--arg", "--argjson", "--slurpfile", "--rawfile"):
            _, value = next(words, ""), next(words, "")
            files += [value] if word.endswith("file") else []
        elif word not in ("e", "eval"):
            arguments.append(word)
    return read(files) + _by_table(replace(jq, options=read_options(arguments, jq.program.valued)))


def _search(search: Invocation) -> list[Use]:
    shown = not search.options.has(search.program.unshown)
    return read(searched_files(search), shown=shown) + _option_uses(search.program, search.options)


def _find(invocation: Invocation) -> list[Use]:
    find = read_find(invocation.command.words[1:])
    before = set(takewhile("-delete".__ne__, find.tests))
    only_empty = "-empty" in before and before.isdisjoint(("-o", "-or", "!", "-not", ","))
    removed = deleted(f"{path}/{NAME}" if only_empty else path for path in find.found if "-delete" in find.tests)
    removed += written(word for word in find.starts if SPLIT in word)  # it may hold `-delete`
    return loaded(find.starts) + written(find.output_files) + removed


def _dd(dd: Invocation) -> list[Use]:
    operands = [word for word in dd.arguments if word.startswith(("if=", "of=", SPLIT, UNKNOWN))]
    return [Use(word[3:] if word[0] in "io" else word, "read" if word[0] == "i" else "write") for word in operands]


def _download(download: Invocation) -> list[Use]:
    options, curl = download.options, download.root.reader == "curl"
    uses = _option_uses(download.program, options)
    sent = options.values(download.program.sends) + options.values("-H --header --variable") if curl else []
    uses += read(found[1] for value in sent if (found := re.match(r"(?:[\w.-]*=?@|[\w.-]+=<)([^;]+)", value)))
    uses += read(
        mentioned(url for url in options.operands + options.values("--url") if url.lower().startswith("file:"))
    )
    if options.has("-O --remote-name --remote-name-all") == curl and not options.has("--output-document --spider"):
        directory = (options.values("--output-dir" if curl else "-P --directory-prefix") or ["."])[-1]
        names = [unglobbed(url).partition("?")[0].rpartition("/")[2] for url in options.operands]
        uses += within(directory, written("." if is_unknown(name) else name for name in names))
    return uses


def _patch(patch: Invocation) -> list[Use]:
    options, feed = patch.options, patch.command.feed
    strip = next((int(count) for count in options.values("-p --strip") if re.fullmatch("[0-9]{1,3}", count)), None)
    changed = options.operands[:1] or (diff_paths(feed.text, strip) if feed else []) or ["."]
    uses = loaded(changed) if options.has("--dry-run") else written(options.values("-o --output") or changed)
    uses += loaded(options.operands[1:] + options.values("-i --input"))
    return within((options.values("-d --directory") or ["."])[-1], uses)


def _tested(test: Invocation) -> Iterator[str]:
    return (path for flag, path in zip(test.arguments, test.arguments[1:], strict=False) if flag in _FILE_TESTS)


def _openssl(openssl: Invocation) -> list[Use]:
    """Most subcommands show only the public part of what they are given."""
    action, options = "".join(openssl.action[:1]), openssl.options
    public = action in ("x509", "req", "verify", "crl", "ca", "dgst", "s_client", "s_server", "crl2pkcs7")
    shown = not (
        public or options.has("-pubout -pubin -nokeys") or (options.has("-noout") and not options.has("-text"))
    )
    inputs = [*options.values("-in"), *mentioned(options.operands[1:])]
    return _option_uses(openssl.program, options) + read(inputs, shown=shown)


def _ssh_keygen(keygen: Invocation) -> list[Use]:
    return (loaded if keygen.options.has("-l -y -e -F -L -B") else written)(keygen.options.values("-f"))


_READERS: dict[str, Callable[[Invocation], list[Use]]] = {
    "apply_patch": lambda _: [],  # its text is read as a patch
    "awk": _awk,
    "curl": _download,
    "dd": _dd,
    "find": _find,
    "git": git_uses,
    "grep": _search,
    "jq": _json_filter,
    "openssl": _openssl,
    "patch": _patch,
    "second_is_output": lambda each: read(each.action[:1]) + written(each.action[1:2]),
    "sed": sed_uses,
    "ssh_keygen": _ssh_keygen,
    "tar": tar_uses,
    "test": lambda test: loaded(_tested(test)),
    "unzip": unzip_uses,
    "wget": _download,
    "zip": zip_uses,
}
