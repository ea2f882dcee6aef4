"""What programs do with their operands and options. A program that is not listed is taken to read them all."""

from typing import Literal

from msgspec import Struct

from callwall.readers.shell.programs.options import DOWNLOAD_OPTIONS

# `names`: mostly names of things other than files, so a word that cannot be known is not taken for a path.
Action = Literal["none", "names", "read", "write", "remove", "copy"]


class Usage(Struct, frozen=True, gc=False):
    """Lists of options are separated by spaces; `*` stands for always."""

    action: Action = "read"  # on its operands; `copy` reads all but the last, into which it writes
    texts: str = ""  # options whose value is no path
    inputs: str = ""  # options whose value is read
    outputs: str = ""  # options whose value is written
    skips: int = 0  # leading operands that are no paths
    unless: str = ""  # options with which none is skipped
    recursive: str = ""  # options with which it goes through directories
    in_place: str = ""  # options with which it writes its operands
    harmless: str = ""  # options with which it only reads them


GENERAL_OUTPUTS = "--output --output-file --output-dir --out --out-dir --out-file --outdir --outfile --outDir --outFile"
UNLISTED = Usage(outputs=GENERAL_OUTPUTS, in_place="--write --fix --in-place")

_NO_PATHS = (
    ": echo printf true false sleep seq yes expr let export declare typeset local readonly unset set shopt read shift "
    "exit return break continue eval trap alias unalias wait jobs kill pkill killall pgrep ps which whereis type hash "
    "command help man tr basename dirname printenv uname whoami id getopts ulimit umask popd tput logger ping dig host "
    "nslookup nc ncat telnet mapfile readarray pwd write-host write-output"
)
_TAKING_NAMES = (
    "npm pnpm yarn cargo make docker podman docker-compose kubectl helm aws gcloud az terraform systemctl journalctl "
    "brew apt apt-get conda redis-cli mongosh lsof tmux"
)
_COMPRESSORS = "gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd lz4 pigz"
_COMPILERS = "cc gcc g++ c++ clang clang++ ld as rustc go nvcc gfortran pandoc"
_RECURSIVE = "-r -R --recursive"
_CHANGE_MODE = Usage("write", inputs="--reference", skips=1, unless="--reference", recursive="-R --recursive")
_COMPILER = Usage(texts="-D -x", outputs="-o -MF")
_COMPRESSOR = Usage(
    "write", "-S -T", outputs="-o", recursive="-r", harmless="-c -l -t --stdout --to-stdout --list --test"
)
_FORMATTER = Usage("write", harmless="--check --diff --check-only")
_REWRITER = Usage(in_place="-i -w --write --in-place")
_INSTALLER = Usage("names", inputs="-r -c -e", outputs="-t --target --prefix --root --dest")
_JSON_FILTER = Usage(
    inputs="-f --from-file", texts="--indent", skips=1, unless="-f --from-file", in_place="-i --inplace"
)

USAGES: dict[str, Usage] = {
    **dict.fromkeys(_NO_PATHS.split(), Usage("none")),
    **dict.fromkeys(_TAKING_NAMES.split(), Usage("names", inputs="--env-file --file --from-file")),
    "rm": Usage("remove", recursive=_RECURSIVE),
    **dict.fromkeys(("rmdir", "unlink"), Usage("remove")),
    **dict.fromkeys(
        ("rimraf", "trash", "trash-put", "srm", "remove-item", "del", "rd"), Usage("remove", recursive="*")
    ),
    "shred": Usage("write", "-n -s --iterations --size"),
    "touch": Usage("write", "-d -t --date", "-r --reference"),
    "truncate": Usage("write", "-s --size", "-r --reference"),
    "fallocate": Usage("write", "-l -o --length --offset"),
    **dict.fromkeys(("mkdir", "mkfifo", "mknod"), Usage("write", "-m --mode")),
    **dict.fromkeys(
        ("tee", "sponge", "dos2unix", "unix2dos", "strip", "wipefs", "mkswap", "blkdiscard"), Usage("write")
    ),
    **dict.fromkeys(("ed", "ex", "vi", "vim", "nvim", "nano", "emacs", "sudoedit"), Usage("write", "-c")),
    **dict.fromkeys(("set-content", "add-content", "clear-content", "out-file"), Usage("write", "-Value -Encoding")),
    **dict.fromkeys(("mkfs", "mkfs.ext4", "mkfs.xfs", "mkfs.vfat", "mkfs.btrfs", "mke2fs"), Usage("write", "-t -L")),
    **dict.fromkeys(("chmod", "chown", "chgrp", "chattr", "chflags"), _CHANGE_MODE),
    "setfacl": Usage("write", "-m -x --set", recursive="-R --recursive"),
    "rename": Usage("write", skips=1, harmless="-n"),
    "cp": Usage("copy", "-S --suffix", recursive=f"{_RECURSIVE} -a --archive"),
    **dict.fromkeys(("mv", "move-item"), Usage("copy", "-S --suffix", recursive="*")),
    "ln": Usage("copy", "-S --suffix", recursive="*"),
    **dict.fromkeys(("link", "copy-item"), Usage("copy")),
    "ditto": Usage("copy", recursive="*"),
    "install": Usage("copy", "-g -m -o -S --group --mode --owner"),
    "scp": Usage("copy", "-c -J -l -o -P -S", "-i -F", recursive="-r"),
    "rsync": Usage(
        "copy",
        "-e -f --rsh --exclude --include --filter --port --chmod --chown --bwlimit --timeout --rsync-path",
        "--exclude-from --include-from --files-from",
        "--log-file --backup-dir",
        recursive="-r -a --recursive --archive",
    ),
    **dict.fromkeys(_COMPRESSORS.split(), _COMPRESSOR),
    **dict.fromkeys(_COMPILERS.split(), _COMPILER),
    **dict.fromkeys(("black", "isort", "rustfmt"), _FORMATTER),
    **dict.fromkeys(("gofmt", "goimports", "shfmt", "clang-format", "prettier", "autopep8", "yapf"), _REWRITER),
    **dict.fromkeys(("pip", "pip3"), _INSTALLER),
    **dict.fromkeys(("jq", "yq", "gojq"), _JSON_FILTER),
    **dict.fromkeys(
        ("awk", "gawk", "mawk", "nawk"),
        Usage(texts="-F -v -e -i", inputs="-f --file", skips=1, unless="-f --file -e"),
    ),
    "sort": Usage(texts="-k -t -S --key --field-separator", outputs="-o --output"),
    **dict.fromkeys(("shuf", "iconv", "base64", "gpg", "tree"), Usage(texts="-I -P -L", outputs="-o --output")),
    **dict.fromkeys(("head", "tail"), Usage(texts="-n -c --lines --bytes --pid")),
    **dict.fromkeys(("cut", "paste"), Usage(texts="-b -c -d -f --delimiter --fields")),
    **dict.fromkeys(("ls", "du"), Usage(texts="-I --ignore --exclude --hide")),
    "date": Usage("none", "-d --date", "-f -r --file --reference"),
    "stat": Usage(texts="-c --format --printf"),
    "diff": Usage(texts="-x -I -U -C --exclude --label", recursive="-r --recursive"),
    "ssh-keygen": Usage("none", "-t -b -C -N -P", outputs="-f"),
    "openssl": Usage(texts="-subj -pass -passin -passout", outputs="-out -keyout"),
    "pytest": Usage(texts="-k -m -o -p -W", outputs="--basetemp --junitxml --junit-xml"),
    "gh": Usage(
        "names",
        inputs="-F --body-file --notes-file",
        texts="-b -t -q -m --body --title --jq --notes --search --comment --template",
    ),
    **dict.fromkeys(("psql", "mysql"), Usage("names", "-c -e --command --execute", "-f --file", "-o --output")),
    "curl": Usage(
        "none",
        DOWNLOAD_OPTIONS["curl"],
        "-T -K -b -E --upload-file --config --cookie --key --cert --netrc-file",
        "-o -D -c --output --output-dir --dump-header --cookie-jar --trace --trace-ascii --stderr",
    ),
    "wget": Usage(
        "none",
        DOWNLOAD_OPTIONS["wget"],
        "-i --input-file --post-file --body-file --load-cookies --private-key",
        "-O -o -a -P --output-document --output-file --append-output --directory-prefix --save-cookies",
    ),
}

# Interpreters, and the options whose value is a program.
INLINE_CODE = {
    "python": "-c",
    "node": "-e -p --eval --print",
    "bun": "-e --eval",
    "tsx": "-e --eval",
    "ruby": "-e",
    "perl": "-e -E",
    "php": "-r",
}
