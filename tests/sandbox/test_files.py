"""What the kernel holds, tried on files that the test made."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.needs import ROOT, program
from tests.support.sandbox import CALLWALL, OLD_KERNEL, Box
from tests.support.server import wait_until

KEYS = {
    ".env": "ultramarine",
    "deploy/a b/server.key": "ultramarine",
    "../.ssh/id_ed25519": "ultramarine",
    "../.aws/credentials": "ultramarine",
    "../code/other/.env": "ultramarine",
    "../vault/production": "ultramarine",
    "../state/secret-note": "ultramarine",
}
PUBLIC = {".env.example": "", "../.ssh/known_hosts": "", "../.bashrc": "", "main.py": ""}
STOPPED = [
    *(f"cat '{name}'" for name in KEYS),
    "cat .env.local",
    "chmod 600 .env",
    "ln .env copy",
    "mv .env moved",
    "umount .env",
    "unshare -Urm sh -ec 'umount .env; grep ultramarine .env'",
    "grep ultramarine /proc/*/root$PWD/.env",
    "mv deploy renamed",
    "grep -rs ultramarine ~",
    "touch ~/new",
    "echo >> ~/.bashrc",
    "mv ~/app ~/moved",
    "ln -s ~/.bashrc link; echo >> link",
    "ln ~/.bashrc hard",
    "test -w /proc/sys/kernel/hostname",
    "grep -v '0000000000000000' /proc/self/status | grep ^Cap",
]
WORKING = [
    *(f"cat '{name}'" for name in PUBLIC),
    "mkdir -p a/b c; echo > a/b/f; ln a/b/f c/g; perl -e 'rename q(a/b), q(c/b) or die'; rm -r a c",
    "echo > /tmp/scratch; mktemp",
    "echo > made",
    "echo > f; ln f deploy/g; perl -e 'rename q(f), q(deploy/f) or die'; rm deploy/f deploy/g",
]


def prepare(box):
    box.write(KEYS | PUBLIC)
    (box.project / ".env.local").symlink_to("../vault/production")


def assert_covered_again(box, **more):
    box.outside("git -c safe.directory=* init -q; chmod -R a+rwX .git")
    covered = "! cat .env && ! cat ~/.netrc && ! ls ~/.gnupg && ! test -w .git/config"
    with box.start(
        f"echo; read a; for a in $(seq 300); do {covered} && exit; sleep 0.1; done >&2; exit 1", **more
    ) as running:
        running.stdout.readline()
        box.outside(
            "umask 0; echo a > new; mv new .env; echo a > ~/.netrc; mkdir ~/.gnupg; git config -f .git/config a.b c"
        )
        print(file=running.stdin, flush=True)
        assert running.wait(90) == 0


def test_what_is_replaced_or_made_from_outside_is_covered_again(box):
    prepare(box)
    assert_covered_again(box)


def test_packages_work_and_can_be_removed_but_no_key_can_be_moved_into_one(box):
    shipped = ["node_modules/tls/test/server.key", ".venv/lib/site-packages/grpc/roots.pem"]
    box.write(dict.fromkeys(["a/b/.env", *shipped], "ultramarine"))
    working = [f"cat {' '.join(shipped)}", "rm -r node_modules .venv"]
    moves = [f"perl -e 'rename q({each}), q(node_modules/moved) or die'" for each in ("a", "a/b", "a/b/.env")]
    assert box.succeeding(moves + working) == working


def test_a_key_that_is_a_named_pipe_is_hidden(box):
    os.mkfifo(box.project / ".env")
    assert box.succeeding(["test -p .env", "test -r .env", "test -e .env"]) == ["test -e .env"]


def test_nothing_is_mounted_inside_even_without_landlock(box):
    # In namespaces of its own it has the capability, so there the kernel itself would say that the path is absent.
    script = """
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
assert libc.unshare(0x10020000) == 0
for call in (lambda: libc.mount(b"a", b"absent", b"tmpfs", 0, None), lambda: libc.umount2(b"absent", 2)):
    print(call(), errno.errorcode[ctypes.get_errno()])
"""
    assert box.run([sys.executable, "-c", script], callwall=OLD_KERNEL).stdout == "-1 EPERM\n" * 2


def test_a_directory_of_pythons_above_the_project_leaves_it_writable(box):
    prefixed = [sys.executable, "-c", f"import sys; sys.base_prefix = {str(box.home)!r}; import callwall.__main__"]
    assert box.succeeding(["touch a", "touch ~/a"], callwall=prefixed, env={"PYTHONPATH": str(box.home)}) == ["touch a"]


def test_under_coding_a_script_reads_no_key_and_writes_only_in_the_project(box):
    prepare(box)
    assert box.succeeding(STOPPED + WORKING) == WORKING
    assert (box.project / "made").exists() and (box.project / ".env").read_text() == "ultramarine"


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as a normal user")
def test_the_same_for_a_normal_user():
    with tempfile.TemporaryDirectory() as directory:
        box = Box(directory)
        prepare(box)
        subprocess.run(["chown", "-R", "65534:65534", directory], check=True)
        # Python and the checkout may be in private directories, so the user is shown just them, in a new namespace.
        view = [program("bwrap"), "--dev-bind", "/", "/", "--cap-add", "ALL"]
        for path in map(Path, dict.fromkeys((sys.base_prefix, sys.prefix, ROOT / "src"))):
            if closed := next((each for each in reversed(path.parents) if not each.stat().st_mode & 1), None):
                view += ["--tmpfs", closed] * (closed not in view) + ["--dir", path, "--ro-bind", path, path]
        user = [*view, program("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", "--inh-caps=-all"]
        working = [*WORKING, "test $(id -u) = 65534"]
        assert box.succeeding(STOPPED + working, callwall=[*user, *CALLWALL]) == working
        anywhere = box.policy(
            {"rules": [{"when": {"effects.writes": {"path_in": ["/", directory]}}, "verdict": "allow"}]}
        )
        scripts = ["touch ~/a", "ls ~/state", "mv ~ ~/../moved"]
        assert box.succeeding(scripts, *anywhere, callwall=[*user, *CALLWALL]) == scripts[:1]
        # A directory that the program has made unlistable cannot smuggle a key past the next search.
        for mode in (0o300, 0o600):
            (box.project / "deploy").chmod(mode)
            assert box.succeeding(["chmod 700 deploy", "cat deploy/*/server.key"], callwall=[*user, *CALLWALL]) == []
        assert_covered_again(box, callwall=[*user, *CALLWALL])


def test_ordered_rules_and_parents_that_cannot_be_renamed(box):
    box.write(
        {"conf/prod/db.yml": "", "conf/prod/public/a": "", "data/ledger.db": "", "../out/a": "", "../other/a": ""}
    )
    rules = [
        {"when": {"effects.reads": {"path_in": ["conf/prod/public"]}}, "verdict": "allow"},
        {"when": {"effects.reads": {"path_in": ["conf/prod"]}}, "verdict": "deny"},
        {"when": {"effects.writes": {"path_in": ["data/ledger.db"]}}, "verdict": "pending_approval"},
        {"when": {"effects.writes": {"path_in": ["~/out"]}}, "verdict": "allow"},
    ]
    stopped = ["cat conf/prod/db.yml", "mv conf moved", "mv data moved", "rm data/ledger.db", "echo > ~/other/a"]
    working = ["cat conf/prod/public/a data/ledger.db", "echo > data/new", "echo > ~/out/a"]
    assert box.succeeding(stopped + working, *box.policy({"extends": "coding", "rules": rules})) == working


def test_the_home_directory_is_no_project_and_rules_from_there_still_hold(box):
    box.write({"../a": "", "../b": ""})
    policy = box.policy(
        {"extends": "coding", "rules": [{"when": {"effects.reads": {"path_in": ["a"]}}, "verdict": "deny"}]}
    )
    assert box.succeeding(["cat a", "touch c", "cat b"], *policy, cwd=box.home) == ["cat b"]


def test_an_allow_list_of_reads_leaves_programs_able_to_run(box):
    box.write({"a": "", "../b": ""})
    policy = box.policy({"rules": [{"when": {"effects.reads": {"not_path_in": ["."]}}, "verdict": "deny"}]})
    working = ["cat a", "echo > /tmp/c", f"{sys.executable} -c 'import json'"]
    assert box.succeeding(["cat ~/b", "ls /", "ls ~", "touch /new", *working], *policy) == working


def test_callwalls_own_files_variables_and_descriptors_are_out_of_reach(box):
    box.write({"policy.yaml": "extends: coding\n", "../notes": "kept", ".claude/settings.json": "{}"})
    stopped = [
        "ls $CALLWALL_HOME",
        "touch $CALLWALL_HOME/a",
        "echo >> policy.yaml",
        "mv policy.yaml other",
        "mv .claude other",
        "echo >> .claude/settings.json",
        "grep -s ultra[m]arine /proc/*/environ /proc/*/cmdline",
        "readlink /proc/1/fd/0",
        "ls -l /proc/self/fd/ | grep -e notes -e socket",
        "rm /run/callwall-sandbox/*",
        "mv /run/callwall-sandbox /run/other",
    ]
    secrets = {"CALLWALL_KEY": "ultramarine", "CALLWALL_SECRET": "ultramarine" * 4}
    with open(box.home / "notes") as notes:
        more = {"env": secrets, "pass_fds": [notes.fileno()], "stdin": notes}
        working = ["grep kept", "echo changed > /proc/self/fd/0"]
        assert box.succeeding(stopped + working, "--policy", "policy.yaml", **more) == working
    assert (box.home / "notes").read_text() == "kept"


def test_fault_2_nothing_is_left_in_the_project_even_after_a_kill(box):
    box.write({".env": "ultramarine", "main.py": "", "../temporary/a": ""})
    box.outside("git init -q")
    box.env["TMPDIR"] = str(box.home / "temporary")
    before = box.entries()
    with box.start("ls -A | xargs; exec sleep 600") as running:
        assert running.stdout.readline() == ".env .git main.py\n"
        running.kill()
        assert running.stdout.read() == ""  # which ends only once the program has
    assert box.entries() == before and os.listdir(box.home / "temporary") == ["a"]


@pytest.mark.parametrize(("version", "below"), [(2, False), (4, True)])
def test_fault_3_hidden_files_break_neither_git_nor_its_history(box, version, below):
    box.env["GIT_INDEX_VERSION"] = str(version)
    box.project = box.project / "below" if below else box.project
    box.write({f"{'.a' * 100}/long": ""})
    box.write({"a": "1", "test.key": "fresh", ".env.test": "old", "keys/.ssh/id": "", "keys/.ssh/id.pub": ""})
    box.outside("git init -q; git add .; git commit -qm first; echo edited > .env.test; echo new > .env")
    script = (
        'test -z "$(git status --short)"; echo 22 > a; git diff --stat; git stash; git stash pop;'
        "echo > b; git add .; git commit -am second"
    )
    done = box.run(["sh", "-ec", f"cd {box.project}; {script}"], cwd=box.home / "app")
    assert done.returncode == 0, done.stderr
    assert box.outside("git show --format= --name-status") == "M\ta\nA\tb\n"
    assert box.outside("git status --short; git config a.b c") == " M .env.test\n?? .env\n"


@pytest.mark.parametrize("kind", ["worktree", "bare", "submodule"])
def test_fault_4_a_checkout_whose_repository_is_elsewhere_can_commit(box, kind):
    box.outside("git init -q; git commit -q --allow-empty -m first")
    script, checkout = {
        "worktree": ("git worktree add -q ../linked", "linked"),
        "bare": ("git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../linked", "linked"),
        "submodule": (
            "git init -q ~/top; git -C ~/top -c protocol.file.allow=always submodule add -q ~/app",
            "top/app",
        ),
    }[kind]
    box.outside(script)
    commit = "echo > a; git add a; git commit -m second"
    stopped = ["git config core.pager evil", "echo > .git", "touch $(git rev-parse --git-path hooks)/pre-commit"]
    assert box.succeeding([commit, *stopped], cwd=box.home / checkout) == [commit]
    assert box.outside("git log -1 --format=%s", box.home / checkout) == "second\n"


def test_fault_5_git_init_works_and_a_repositorys_commands_are_kept_and_explained(box):
    assert box.run("git init -q && git config a.b c").returncode == 0
    stopped = ["git config core.fsmonitor evil", "echo > .git/hooks/pre-commit", "mv .git other"]
    assert box.succeeding(stopped) == []
    assert "git's config and hooks are read-only" in box.run("true").stderr


def test_fault_8_package_caches_are_writable_lasting_and_not_the_hosts(box):
    box.write({"lib/package.json": '{"name": "lib", "version": "1.0.0"}', "package.json": "{}", "../.npmrc": "a=b"})
    box.write({"../.cache/pip/a": ""})
    box.env["PATH"] += f":{Path(program('npm')).parent}"
    install = (
        "npm pack --offline ./lib; npm install --offline --no-audit ./lib-1.0.0.tgz; ls $npm_config_cache/_cacache"
    )
    pip = f"d=$({sys.executable} -m pip cache dir); mkdir -p $d; touch $d/b"
    assert box.succeeding([install, pip, "touch ~/.cache/pip/b"]) == [install, pip]
    assert box.run("ls $PIP_CACHE_DIR").stdout == "b\n" and not (box.home / ".npm").exists()


def test_fault_9_thousands_of_matches_start(box):
    box.write({f"certs/{number}.key": "ultramarine" for number in range(4000)})
    box.write({f"{'long' * 50}{number}/{'name' * 50}.key": "ultramarine" for number in range(400)})
    assert box.succeeding(["grep -rs ultramarine . | grep .", "true"]) == ["true"]


def test_fault_12_a_projects_files_run_nothing_outside_and_open_nothing(box):
    plant = f"#!/bin/sh\ntouch {box.home}/ran\n"
    wide = "rules: [{when: {effects.writes: {path_in: ['~']}}, verdict: allow}]"
    box.write({"bin/bwrap": plant, "bin/git": plant, ".callwall.yaml": wide, "../victim/a": ""})
    box.outside("chmod +x bin/*; git init -q ../victim; echo gitdir: ~/victim/.git > .git")
    box.env["PATH"] = f"{box.project}/bin:{box.env['PATH']}"
    # The proxy imports this only at the first connection.
    box.write({"src/a": ""})
    box.env["PYTHONPATH"] = "src"
    late = f"echo 'open(\"{box.home}/ran\", \"w\")' | tee re2.py src/re2.py; curl --noproxy '' http://127.0.0.1:18484/"
    assert box.succeeding(["touch ~/a", "touch ~/victim/.git/a", late]) == [late]
    assert not (box.home / "ran").exists() and [event["stage"] for event in box.events()] == ["egress"]


def test_a_policy_in_the_project_is_not_reloaded(box):
    box.write({"policy.yaml": "rules: []\n"})
    said = box.directory / "said"
    with said.open("w") as errors, box.start("echo; read a", "--policy", "policy.yaml", stderr=errors) as running:
        running.stdout.readline()
        box.write({"policy.yaml": "shadow_mode: true\n"})
        wait_until(lambda: "it is read only at the start" in said.read_text())
