"""A plan as bubblewrap's arguments, and what to say where bubblewrap cannot run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress

from callwall import inside
from callwall.errors import UserError
from callwall.sandbox.git import Looks
from callwall.sandbox.plan import Plan
from callwall.sandbox.search import parents

# To cover a path with later.
HIDDEN_FILE, HIDDEN_DIRECTORY = f"{inside.DIRECTORY}/hidden-file", f"{inside.DIRECTORY}/hidden-directory"

_ISOLATION = (
    "--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-cgroup-try", "--cap-drop", "ALL",
    "--die-with-parent", "--new-session", "--as-pid-1",
)  # fmt: skip
# A setting below /proc/sys, the value with which it stops bubblewrap, and the cure.
_OBSTACLES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor keeps it from making a user namespace. Use the system's own bubblewrap, install `apparmor-profiles`, "
        "copy /usr/share/apparmor/extra-profiles/bwrap-userns-restrict to /etc/apparmor.d, and load it with "
        "`apparmor_parser -r`",
    ),
    ("kernel/unprivileged_userns_clone", "0", "user namespaces are off: `sysctl kernel.unprivileged_userns_clone=1`"),
    ("user/max_user_namespaces", "0", "user namespaces are off: `sysctl user.max_user_namespaces=15000`"),
)
_IN_A_CONTAINER = "In a container, allow user namespaces and an unmasked /proc, or let the container be the sandbox"


def find_bubblewrap(plan: Plan) -> str:
    """Never one that a sandboxed program could have put on the path."""
    for directory in filter(os.path.isabs, os.environ.get("PATH", os.defpath).split(":")):
        path = os.path.join(os.path.realpath(directory), "bwrap")
        if os.access(path, os.X_OK) and not any(_can_be_planted(each, plan) for each in (path, os.path.realpath(path))):
            return path
    raise UserError(
        "--sandbox needs bubblewrap, and no `bwrap` is on the PATH where the program cannot write, so nothing was "
        "run. Install it: `apt install bubblewrap`, `dnf install bubblewrap`, or conda-forge's `bubblewrap`"
    )


def _can_be_planted(path: str, plan: Plan) -> bool:
    """A rule may permit writing everywhere, which a normal user still cannot."""
    line = (each for each in (path, *parents(path)) if plan.access(each) == "write")
    return any(os.access(each, os.W_OK) or os.lstat(each).st_uid == os.geteuid() for each in line)


def explain_failure(said: str, settings: str = "/proc/sys") -> UserError:
    cure = ""
    if any(word in said for word in ("namespace", "uid map", "RTM_NEW", "mount proc")):
        cure = _IN_A_CONTAINER
        for name, value, advice in _OBSTACLES:
            with suppress(OSError), open(os.path.join(settings, name), encoding="ascii") as file:
                cure = advice if file.read().strip() == value else cure
    return UserError(f"the sandbox could not be made, so nothing was run: {said.strip() or 'it ended'}\n{cure}".strip())


def arguments(
    plan: Plan,
    scratch: str,
    sources: Mapping[str, str],
    links: Mapping[str, str],
    tracked: Mapping[str, Looks],
    empty: int,
) -> Iterator[str]:
    """`sources` are further read-only mounts, by their place. Stand-ins for hidden files are made in `scratch`.

    `empty` is a descriptor of an empty file, which bubblewrap is given.
    """
    yield from _ISOLATION
    shown = [each.path for each in plan.mounts if each.access != "hidden"]
    passed = {directory for path in (*shown, *sources, *links) for directory in parents(path)}
    for number, mount in enumerate(plan.mounts):
        if mount.access == "private":
            yield from ({"/proc": "--proc", "/dev": "--dev"}.get(mount.path, "--tmpfs"), mount.path)
        elif mount.access != "hidden":
            yield from ("--bind" if mount.access == "write" else "--ro-bind", mount.path, mount.path)
            # A mount point cannot be renamed, even one that another mount covers. Left in sight, it would be an edge
            # across which no file can be renamed or linked.
            if pins := plan.pins.get(mount.path):
                yield from (word for directory in pins for word in ("--tmpfs", directory))
                yield from ("--bind", mount.path, mount.path)
        elif not mount.is_directory:
            yield from ("--ro-bind", _stand_in(f"{scratch}/{number}", tracked.get(mount.path)), mount.path)
        elif mount.path != "/":  # which starts out empty
            yield from ("--tmpfs", mount.path)
    if os.geteuid() == 0:  # root needs no capability to change the kernel's settings
        yield from ("--remount-ro", "/proc")
    yield from ("--tmpfs", inside.DIRECTORY, "--dir", HIDDEN_DIRECTORY, "--chmod", "0000", HIDDEN_DIRECTORY)
    yield from ("--file", str(empty), HIDDEN_FILE, "--chmod", "0000", HIDDEN_FILE)
    for path, source in sources.items():
        yield from ("--ro-bind", source, path)
    for path, target in links.items():
        yield from ("--symlink", target, path)
    yield from ("--remount-ro", inside.DIRECTORY)
    for mount in plan.mounts:
        if mount.access == "hidden" and mount.is_directory:
            yield from ("--chmod", "0111" if mount.path in passed else "0000", mount.path, "--remount-ro", mount.path)


def _stand_in(path: str, looks: Looks | None) -> str:
    """A regular file that nobody can open."""
    file = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0)
    try:
        if looks:
            os.ftruncate(file, looks.size)
            os.fchmod(file, looks.mode & 0o100)
            os.utime(file, ns=(looks.modified_ns, looks.modified_ns))
    finally:
        os.close(file)
    return path
