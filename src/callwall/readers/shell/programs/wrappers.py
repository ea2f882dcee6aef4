"""The programs that start a command given among their own words, and how to find it there."""

from msgspec import Struct


class Wrapper(Struct, frozen=True, gc=False):
    """Lists of options are separated by spaces."""

    valued: str = ""  # options that take a value, besides those below
    skips: int = 0  # operands that come before the command
    script: str = ""  # options whose value is a script
    directory: str = ""  # options whose value is the directory to run in
    idle: str = ""  # options with which it starts nothing
    shell: str = ""  # options with which, given no command, it starts a shell; `*` if it always does
    joins: bool = False  # it hands its operands, joined, to a shell
    assigns: bool = False  # `NAME=value` may come before the command
    contained: bool = False


_CONTAINER = Wrapper(
    "-a -c -e -h -l -m -p -u -v -w --add-host --attach --cap-add --cap-drop --cidfile --cpus --device --dns "
    "--entrypoint --env --env-file --expose --gpus --group-add --hostname --index --ipc --label --link --log-driver "
    "--log-opt --memory --mount --name --net --network --pid --platform --publish --pull --restart --runtime "
    "--security-opt --shm-size --sysctl --tmpfs --ulimit --user --userns --volume --volumes-from --workdir",
    skips=1,
    contained=True,
)
_SWITCH_USER = Wrapper("-g -G -s -u -w --group --shell --user", script="-c --command --session-command", shell="*")
_PACKAGE_RUNNER = Wrapper("-p -w --package --workspace", script="-c --call")
_UV = Wrapper(
    "-p -w --python --with --with-editable --with-requirements --from --extra --group --package --project --env-file "
    "--index --index-url",
    directory="--directory",
)
_CONDA = Wrapper("-n -p -e --name --prefix --environment", directory="--cwd")
_TRACER = Wrapper("-a -b -e -E -I -o -O -p -P -s -S -u -X --output")
_PLAIN = (
    "nohup setsid builtin busybox toybox unbuffer valgrind catchsegv fakeroot firejail torsocks tsocks "
    "nocorrect noglob chronic eatmydata linux32 linux64 dbus-run-session winpty xcrun"
)

WRAPPERS: dict[str, Wrapper] = {
    **dict.fromkeys(_PLAIN.split(), Wrapper()),
    "sudo": Wrapper(
        "-a -C -c -g -h -p -R -r -T -t -U -u --user --group --host --prompt --role --type --chroot --close-from "
        "--command-timeout --other-user",
        directory="-D --chdir",
        idle="-e -l -v -V --edit --list",
        shell="-s -i --shell --login",
        assigns=True,
    ),
    "doas": Wrapper("-a -C -u", shell="-s"),
    "pkexec": Wrapper("--user", shell="*"),
    "run0": Wrapper("-u -g --user --group --setenv", directory="-D --chdir", shell="*"),
    "gosu": Wrapper(skips=1),
    "su-exec": Wrapper(skips=1),
    "setpriv": Wrapper("--reuid --regid --groups --inh-caps --bounding-set"),
    "su": _SWITCH_USER,
    "runuser": _SWITCH_USER,
    "sg": Wrapper(skips=1, script="-c", joins=True, shell="*"),
    "env": Wrapper("-a -u -P -S --argv0 --unset --split-string", directory="-C --chdir", assigns=True),
    "command": Wrapper(idle="-v -V"),
    "exec": Wrapper("-a"),
    "time": Wrapper("-f -o --format --output", assigns=True),
    **dict.fromkeys(("coproc", "cross-env"), Wrapper(assigns=True)),
    "timeout": Wrapper("-k -s --kill-after --signal", skips=1),
    "nice": Wrapper("-n --adjustment"),
    "ionice": Wrapper("-c -n --class --classdata", idle="-p -P -u"),
    "chrt": Wrapper("-T -P -D", skips=1, idle="-p"),
    "taskset": Wrapper(skips=1, idle="-p"),
    "numactl": Wrapper("-C -N -m -i -p"),
    "prlimit": Wrapper("-p -o"),
    "setarch": Wrapper(skips=1),
    "arch": Wrapper("-arch -e -d"),
    "stdbuf": Wrapper("-i -o -e --input --output --error"),
    "caffeinate": Wrapper("-t -w"),
    "sandbox-exec": Wrapper("-f -n -p -D"),
    "flock": Wrapper("-w -E --timeout --wait --conflict-exit-code", skips=1, script="-c --command"),
    "chroot": Wrapper("--userspec --groups", skips=1, shell="*"),
    "unshare": Wrapper("-R -S -G --root --setuid --setgid --map-user --map-group", directory="-w --wd", shell="*"),
    "nsenter": Wrapper("-t -S -G --target --setuid --setgid", shell="*"),
    "systemd-run": Wrapper(
        "-u -p -E -H -M --unit --property --setenv --uid --gid --slice", directory="--working-directory"
    ),
    "strace": _TRACER,
    "ltrace": _TRACER,
    "faketime": Wrapper(skips=1),
    "proxychains": Wrapper("-f"),
    "proxychains4": Wrapper("-f"),
    "sshpass": Wrapper("-p -f -d -P"),
    "ssh-agent": Wrapper("-a -E -P -t"),
    "rlwrap": Wrapper("-C -f -H -s -S"),
    "entr": Wrapper(script="-s"),
    "xvfb-run": Wrapper("-e -f -n -p -s -w --server-args --server-num --auth-file --error-file"),
    "dotenv": Wrapper("-e -f -v"),
    "repeat": Wrapper(skips=1),
    "wsl": Wrapper("-d -u --distribution --user", directory="--cd", shell="*", joins=True),
    "watch": Wrapper("-n -q --interval --equexit", joins=True),
    "script": Wrapper("-B -E -I -O -T -m -o", skips=1, script="-c --command", shell="*"),
    "screen": Wrapper("-S -c -e -h -p -s -t -T -Logfile", idle="-ls -list -r -x -X"),
    "nix-shell": Wrapper("-A -I", script="--run --command", skips=999),
    **dict.fromkeys(("npx", "bunx", "pnpx", "npm exec", "npm x", "pnpm dlx", "yarn dlx", "bun x"), _PACKAGE_RUNNER),
    **dict.fromkeys(("pnpm exec", "yarn exec", "bundle exec", "poetry run", "pipenv run", "pdm run"), Wrapper()),
    **dict.fromkeys(("hatch run", "rye run", "pyenv exec", "rbenv exec", "asdf exec", "op run"), Wrapper()),
    **dict.fromkeys(("uv run", "uvx", "uv tool run"), _UV),
    **dict.fromkeys(("conda run", "mamba run", "micromamba run", "pixi run"), _CONDA),
    **dict.fromkeys(("direnv exec", "aws-vault exec", "rustup run", "ip netns exec"), Wrapper(skips=1)),
    **dict.fromkeys(("perf stat", "perf record"), Wrapper("-e -o -F -r -p")),
    "pipx run": Wrapper("--spec --python"),
    **{
        f"{engine} {action}": _CONTAINER
        for engine in ("docker", "podman", "nerdctl", "docker-compose", "docker compose", "docker container")
        for action in ("run", "exec")
    },
    **dict.fromkeys(
        ("kubectl exec", "oc exec"),
        Wrapper("-c -n --container --namespace --context", skips=1, contained=True),
    ),
}

# The options that may stand between such a program and its subcommand.
GLOBAL_OPTIONS = (
    "-C -H -c -f -n -p --context --host --file --namespace --kubeconfig --project-name --profile --env-file "
    "--directory --project --filter --dir --prefix"
)
WITH_SUBCOMMANDS = frozenset(name.partition(" ")[0] for name in WRAPPERS if " " in name)

SSH_OPTIONS = "-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -P -p -Q -R -S -W -w"
GIT_OPTIONS = "-C -c --git-dir --work-tree --namespace --config-env"

# Options whose value is a script, of programs whose operands are no command.
SCRIPT_OPTIONS = {
    "tar": "-I -F --to-command --use-compress-program --info-script --new-volume-script --rsh-command",
    "rsync": "-e --rsh --rsync-path",
    "zip": "-TT --unzip-command",
    "man": "-P --pager",
    "rg": "--pre",
    "sort": "--compress-program",
    "split": "--filter",
    "nodemon": "-x --exec",
    "nc": "-c -e",
    "ncat": "-c -e --exec --sh-exec",
    "git rebase": "-x --exec",
    "git difftool": "-x --extcmd",
    "git grep": "--open-files-in-pager",
    "git filter-branch": "--tree-filter --index-filter --env-filter --msg-filter --commit-filter --setup",
    **dict.fromkeys(("git clone", "git fetch", "git pull", "git ls-remote"), "--upload-pack"),
    "git push": "--receive-pack --exec",
}

# Variables whose value some program runs.
SCRIPT_VARIABLES = frozenset((
    "PROMPT_COMMAND", "PAGER", "MANPAGER", "EDITOR", "VISUAL", "RSYNC_RSH",
    "GIT_PAGER", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR", "GIT_SSH_COMMAND", "GIT_EXTERNAL_DIFF", "GIT_PROXY_COMMAND",
))  # fmt: skip
