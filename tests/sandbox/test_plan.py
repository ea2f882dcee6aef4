"""Mounts from a policy, on a disk that exists only here."""

import posixpath
import random

import pytest

from callwall import Policy
from callwall.errors import UserError
from callwall.readers.place import Place
from callwall.sandbox.disk import Disk
from callwall.sandbox.layout import Site
from callwall.sandbox.notice import notice
from callwall.sandbox.plan import Layout, plan_mounts
from callwall.sandbox.rules import PathRules
from callwall.sandbox.search import parents

HOME, APP = "/home/ada", "/home/ada/app"
NOW = "2027-01-01T00:00:00Z"


class Imagined(Disk):
    """Files by their path from the project; `a -> b` is a link."""

    def __init__(self, *files):
        pairs = [
            [posixpath.normpath(f"{APP}/{each}" if each[0] != "/" else each) for each in f.split(" -> ")] for f in files
        ]
        self.links = dict(pair for pair in pairs if len(pair) == 2)
        self.files, self.names, self.listed = {pair[0] for pair in pairs}, {}, []
        for file in (*self.files, f"{APP}/README", "/tmp/a"):
            for path, directory in zip((file, *parents(file)), parents(file), strict=False):
                self.names.setdefault(directory, set()).add(path.rpartition("/")[2])

    def real(self, path):
        path = posixpath.normpath(path).replace("//", "/")
        link = next((each for each in (path, *parents(path)) if each in self.links), None)
        return self.real(self.links[link] + path.removeprefix(link)) if link else path

    def shape(self, path):
        if path in self.links:
            return "link"
        return "directory" if path in self.names else "file" if path in self.files else "absent"

    def can_write(self, directory):
        return directory.startswith(HOME)

    def has_other_names(self, file):
        return "twice" in file

    def listing(self, directory):
        self.listed.append(directory)
        names = sorted(self.names.get(self.real(directory), ()))
        return names, [name for name in names if posixpath.join(directory, name) in self.names]


def rule(verdict, kind, *paths, op="path_in", **more):
    return {"verdict": verdict, **more, "when": {f"effects.{kind}": {op: list(paths)}, **more.get("when", {})}}


class Planned:
    def __init__(self, disk, *policies, agent=None, **more):
        layout = Layout(cwd=APP, home=HOME, **{"trees": (APP,), "private": ("/tmp",)} | more)
        place = Place(APP, APP, HOME, worktrees=layout.trees[1:])
        rules = [PathRules(Policy.from_dict(each).document, place, disk, agent, NOW) for each in policies]
        self.plan = plan_mounts(rules, layout, disk)
        self.said = "\n".join(notice(rules, self.plan, Site(layout, {}, None, {})))
        assert all(disk.shape(each.path) != "absent" for each in self.plan.mounts)

    def __call__(self, *paths):
        return " ".join(self.plan.access(posixpath.normpath(posixpath.join(APP, path))) for path in paths)


def test_the_real_disk_resolves_paths_as_the_system_does(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    for name, target in {"to": "a/b", "a/b/up": "..", "gone": "absent/c"}.items():
        (tmp_path / name).symlink_to(target)
    chance, disk = random.Random(0), Disk()
    for _ in range(300):
        path = "/".join([str(tmp_path), *chance.choices(["a", "b", "to", "up", "gone", "..", ".", ""], k=4)])
        assert disk.real(path) == posixpath.realpath(path)


def test_without_path_rules_only_the_project_is_writable():
    assert (
        Planned(Imagined("../.bashrc"), {"rules": []})(".", "../.bashrc", "/etc", "/tmp/a") == "write read read private"
    )


def test_the_first_rule_that_matches_decides():
    disk, permit, deny = Imagined("a/b/c", "a/d"), rule("allow", "reads", "a/b"), rule("deny", "reads", "a")
    assert Planned(disk, [permit, deny])("a/b/c", "a/d") == "write hidden"
    assert Planned(disk, [deny, permit])("a/b/c", "a/d") == "hidden hidden"
    assert Planned(disk, [deny, permit | {"priority": -1}])("a/b/c", "a/d") == "write hidden"
    assert Planned(disk, [{"verdict": "deny", "agent_scope": "other"}, permit, deny])("a/b/c") == "hidden"
    assert Planned(disk, [{"verdict": "allow"}, deny])("a/d") == "write"


def test_a_default_of_deny_closes_what_the_permits_leave_out():
    disk = Imagined("src/a", "b", "/usr/bin/sh", "/usr/private/c")
    rules = [rule("deny", "reads", "/usr/private"), rule("allow", "reads", "."), rule("audit", "writes", "src")]
    planned = Planned(disk, {"default_verdict": "deny", "rules": rules}, programs=("/usr",))
    assert planned("src/a", "b", "..", "/usr/bin/sh", "/usr/private/c") == "write read hidden read hidden"


@pytest.mark.parametrize(
    ("more", "access", "said"),
    [
        ({}, "hidden", "enforces `r`, but only for paths that exist now"),
        ({"verdict": "pending_approval"}, "hidden", "no approval lifts"),
        ({"agent_scope": "codex"}, "hidden", "enforces `r`"),
        ({"agent_scope": "other"}, "write", ""),
        ({"expires": "2026-01-01T00:00:00Z"}, "write", ""),
        ({"enabled": False}, "write", ""),
        ({"when": {"context.cwd": {"exists": True}}}, "hidden", "enforces `r`"),
        ({"when": {"context.cwd": {"exists": False}}}, "write", ""),
        ({"shadow": True}, "write", "cannot enforce `r`: it is in shadow mode"),
        ({"tool": "Read"}, "write", "cannot enforce `r`: it has further conditions"),
        ({"when": {"context.stage": {"eq": "prod"}}}, "write", "further conditions"),
        ({"when": {"effects.connects": {"host_in": ["*"]}}}, "write", "further conditions"),
        ({"kind": "deletes"}, "write", "cannot tell deleting from writing"),
    ],
)
def test_it_says_what_the_kernel_enforces(more, access, said):
    given = {"verdict": "deny", "kind": "reads", "label": "r"} | more
    planned = Planned(Imagined("a"), [rule(given.pop("verdict"), given.pop("kind"), "a", **given)], agent="codex")
    assert planned("a") == access and said in planned.said and ("`r`" in planned.said) == bool(said)


def test_a_permit_that_the_kernel_cannot_check_opens_nothing():
    rules = [rule("allow", "reads", "a", tool="Read"), rule("allow", "writes", "/srv", expires="2028-01-01T00:00:00Z")]
    planned = Planned(Imagined("a", "/srv/b"), [*rules, rule("deny", "reads", "a")])
    assert planned("a", "/srv/b") == "hidden read" and planned.said.count("so it opens nothing") == 2


def test_it_says_why_a_permit_opens_nothing():
    rules = [rule("allow", "writes", "~/absent", "~/link", "new"), rule("allow", "writes", "/srv", agent_scope="a")]
    said = Planned(Imagined("../link -> /srv", "/srv/a"), {"extends": "coding", "rules": rules}).said
    assert "absent or a link: ~/absent, ~/link\n" in said and "no --agent is given" in said
    assert said.count("opens nothing") == 2


def test_it_says_when_no_file_is_hidden():
    assert "keys are readable" in Planned(Imagined(), {"extends": "baseline"}).said
    assert "keys are readable" not in Planned(Imagined(), {"extends": "coding"}).said
    said = Planned(Imagined(), {"extends": "coding", "shadow_mode": True}).said.splitlines()
    assert len(said) == 2 and "refuses no connection" in said[1]


def test_it_says_that_a_rule_on_calls_connections_does_not_bind_the_proxy():
    rules = [{"label": "r", "when": {"effects.connects": {"not_host_in": ["a.example"]}}, "verdict": "deny"}]
    assert "cannot enforce `r`: the proxy knows no `effects`" in Planned(Imagined(), rules).said
    assert "the proxy knows" not in Planned(Imagined(), {"extends": "browser"}).said  # which has an `egress` rule too


def test_installed_packages_are_searched_only_if_a_rule_names_them():
    disk = Imagined("node_modules/a/b.key")
    for pattern, access in (("**/*.key", "write"), ("node_modules/**/*.key", "hidden")):
        planned = Planned(disk, [rule("deny", "reads", pattern)])
        assert planned("node_modules/a/b.key") == access and ("not in node_modules" in planned.said) == (
            access == "write"
        )


def test_a_name_stays_on_its_line():
    assert "~/app/twice\\nsandboxed.key" in Planned(Imagined("twice\nsandboxed.key"), {"extends": "coding"}).said


def test_a_second_policy_only_tightens():
    second = [rule("allow", "writes", "~"), rule("allow", "reads", "."), rule("deny", "reads", "/srv")]
    planned = Planned(Imagined(".env", "/srv/a"), {"extends": "coding"}, second)
    assert planned("..", ".env", "/srv/a") == "read hidden hidden"


def test_links_hide_what_they_lead_to_and_widen_nothing():
    disk = Imagined(
        ".env -> /srv/values", "/srv/values", ".env.dev -> .env.example", ".env.example", "out -> /etc", "/etc/a",
        "../.ssh -> /mnt/keys", "/mnt/keys/a", "../.claude/plans -> /etc",
    )  # fmt: skip
    planned = Planned(disk, {"extends": "coding", "rules": [rule("allow", "writes", "out")]})
    assert planned("/srv/values", ".env.example", "/etc/a", "/mnt/keys/a") == "hidden write read hidden"


def test_a_permit_follows_only_a_link_that_the_program_cannot_have_made():
    disk = Imagined("out -> /srv", "/srv/a", "public -> ../.ssh", "../.ssh/a", "/opt/data -> /mnt/data", "/mnt/data/a")
    rules = [rule("allow", "writes", f"{APP}/out", "/opt/data"), rule("allow", "reads", f"{APP}/public")]
    assert (
        Planned(disk, {"extends": "coding", "rules": rules})("/srv/a", "../.ssh/a", "/mnt/data/a")
        == "read hidden write"
    )


def test_an_exception_is_for_one_name_and_not_for_what_lies_below_it():
    planned = Planned(Imagined("../.ssh/a.pub", "../.ssh/old.example/a"), {"extends": "coding"})
    assert planned("../.ssh/a.pub", "../.ssh/old.example/a") == "read hidden"


def test_the_gaps_are_named():
    disk = Imagined("twice.key", "../a/b/c/d.key", "../a/b/c.key", "../work/a/b/c/d.key")
    rules = [rule("deny", "writes", "ledger.db"), rule("deny", "reads", "~/work/**/*.key")]
    planned = Planned(disk, {"extends": "coding", "rules": rules})
    assert planned("../a/b/c.key", "../a/b/c/d.key", "../work/a/b/c/d.key") == "hidden read hidden"
    for gap in (
        "up to 3 levels into ~",
        "absent or a link: ~/app/ledger.db",
        "hard links that are not: ~/app/twice.key",
    ):
        assert gap in planned.said


def test_what_an_agent_needs_yields_only_to_a_rule_that_names_it():
    disk = Imagined("../.codex/auth.json", "../.codex/config.toml", "../.codex/notes", "../.codex/log", "../state/a")
    own = {"state": (f"{HOME}/.codex",), "exempt": (f"{HOME}/.codex/auth.json",), "secret": (f"{HOME}/state",)}
    policy = {
        "extends": "coding",
        "rules": [rule("deny", "writes", "~/.codex/notes"), rule("allow", "reads", "~/state")],
    }
    planned = Planned(disk, policy, protected=(f"{HOME}/.codex/*.toml",), **own)
    names = ("../.codex/auth.json", "../.codex/log", "../.codex/config.toml", "../.codex/notes", "../state/a")
    assert planned(*names) == "write write read read hidden"


def test_fault_9_each_directory_is_listed_once_for_all_patterns():
    disk = Imagined(*(f"{a}/{b}/.env" for a in "abc" for b in "def"))
    Planned(disk, {"extends": "coding"})
    inside = [each for each in disk.listed if each.startswith(APP)]
    assert len(inside) == len(set(inside)) == 13


def test_too_many_mounts_are_refused_with_the_place():
    with pytest.raises(UserError, match=f"over the limit of 2,500; most are in {APP}/certs"):
        Planned(Imagined("certs/README", *(f"certs/{number}.key" for number in range(2500))), {"extends": "coding"})


@pytest.mark.parametrize("seed", range(150))
def test_the_mounts_agree_with_the_engine(seed):
    chance = random.Random(seed)
    files = {
        "/".join([*chance.choices("abc", k=chance.randrange(4)), chance.choice(["x.key", "y.pub", "z"])])
        for _ in range(25)
    }
    entries = [
        "a",
        "a/b",
        "b",
        "c/a",
        ".",
        "*/b",
        "a/*",
        "a/**",
        "**/b",
        "**/*.key",
        "a/**/z",
        "**/c/z",
        "~/app/c",
        "b/z",
    ]
    rules = [
        rule(
            chance.choice(["allow", "deny", "deny", "pending_approval"]),
            chance.choice(["reads", "writes"]),
            *chance.sample(entries, chance.randint(1, 3)),
            *["!**/*.pub"] * (chance.random() < 0.3),
            op=chance.choice(["path_in", "path_in", "not_path_in"]),
        )
        for _ in range(chance.randint(1, 5))
    ]
    planned, policy = Planned(Imagined(*files), rules), Policy.from_dict(rules)
    for file in files:
        arguments, context = {"file_path": file}, {"cwd": APP, "home": HOME}
        reads, writes = (policy.evaluate(tool, arguments, context=context).goes_ahead for tool in ("Read", "Write"))
        assert planned(file) == ("hidden" if not reads else "write" if writes else "read"), (file, rules)
