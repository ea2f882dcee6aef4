"""The paths that archivers name. What an archive holds is not seen: unpacking writes its target directory."""

from callwall.readers.activity import Use
from callwall.readers.marks import joined_path
from callwall.readers.shell.programs.invocation import Invocation
from callwall.readers.shell.programs.options import read_options
from callwall.readers.shell.programs.uses import deleted, loaded, read, within, written


def tar_uses(tar: Invocation) -> list[Use]:
    words = list(tar.arguments)
    if words and words[0].isalpha():  # `tar czf x`: each letter is an option, and their values follow in order
        letters, words = words[0], words[1:]
        leading = [
            word
            for letter in letters
            for word in (f"-{letter}", *([words.pop(0)] if letter in "bCfTX" and words else []))
        ]
        words = leading + words
    options = read_options(words, tar.program.valued)
    archives = [path for path in options.values("-f --file") if path != "-"]
    directories = ["."]
    for directory in options.values("-C --directory")[:16]:
        directories.append(joined_path(directories[-1], directory))
    uses = loaded(options.values("-T -X --files-from --exclude-from"))
    if options.has("-x --extract --get") and not options.has("-O --to-stdout"):
        return uses + read(archives) + within(directories[-1], written([".", *options.operands]))
    if not options.has("-c -r -u -A --create --append --update --delete"):
        return uses + read(archives)
    members = read(options.operands, swept=True) + deleted(options.operands * options.has("--remove-files"), swept=True)
    # Operands before the first `-C` are relative to where tar started.
    first_move = next((at for at, word in enumerate(words) if word.startswith(("-C", "--dir"))), 0)
    bases = directories if len(directories) == 1 or {*words[:first_move]} & {*options.operands} else directories[1:]
    return uses + written(archives) + [use for base in bases for use in within(base, members)]


def zip_uses(invocation: Invocation) -> list[Use]:
    words = invocation.arguments
    options = read_options(words[: words.index("-x")] if "-x" in words else words, invocation.program.valued)
    members, swept = options.operands[1:], options.has("-r -R --recurse-paths")
    moved = deleted(members, swept=swept) if options.has("-m --move") else []
    return written(options.operands[:1]) + read(members, swept=swept) + moved


def unzip_uses(unzip: Invocation) -> list[Use]:
    options = unzip.options
    if options.has("-l -p -t -v -c -Z"):
        return read(options.operands[:1])
    return read(options.operands[:1]) + within(
        (options.values("-d") or ["."])[-1], written([".", *options.operands[1:]])
    )
