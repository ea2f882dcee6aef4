"""Files that git cannot restore, exceptions in a path list, and the templates on commands as agents write them."""

import pytest

from callwall import Policy
from callwall.enforcement.dry_run import DryRun
from callwall.engine.call import Call
from callwall.engine.inputs import inputs_of, with_inputs
from callwall.machine import local_place
from callwall.policy.faults import PolicyError

HERE = {"cwd": "/home/ada/app", "home": "/home/ada"}
CODING = Policy.from_dict({"extends": "coding", "rules": []})
DESTROYING = [
    ": > .env",
    "> api/../.env",
    "truncate -s 0 .env",
    "cp /dev/null .env",
    "sed -i /KEY/d .env",
    "rm .env",
    "pwsh -c 'Clear-Content .env'",
    "python -c 'import os; os.truncate(\".env\", 0)'",
    "apply_patch <<E\n*** Begin Patch\n*** Update File: .env\n@@\n-A=1\n*** End Patch\nE",
]
CREATING = [
    "cp .env.example .env",
    "echo A=2 > .env",
    "echo A=2 | tee .env",
    "cp .env.example .env && sed -i s/1/2/ .env",
    "[ -f .env ] && cp .env.example .env",
    "[ -f .env ] || ls; cp .env.example .env",
    'python -c \'open(".env", "w")\'',
    "openssl genrsa -out server.key",
]
KEEPING = [
    "cp -n .env.example .env",
    "pwsh -c 'Add-Content .env a; 1 >> .env; 1 | Out-File .env -Append'",
    'ruby -e \'File.open(".env", "a")\'',
    "[ -f .env ] || cp .env.example .env",
    "if [[ ! -e ./.env ]]; then cp .env.example .env; sed -i s/1/2/ .env; fi",
    "echo A=2 >> .env; echo A=2 | tee -a .env; touch .env; chmod 600 .env",
    'python -c \'open(".env", "a")\'',
    "sed -i s/a/b/ .env.example; rm -rf dist/* build",
]


def judged(call):
    return DryRun(CODING).decide(call)


def stops(command, policy=CODING):
    return not policy.evaluate("Bash", {"command": command}, context=HERE).goes_ahead


@pytest.mark.parametrize("command", DESTROYING + CREATING + KEEPING)
def test_a_file_is_lost_only_if_it_is_there(command, tmp_path):
    def stops_on_disk():
        call = Call(tool="Bash", arguments={"command": command}, place=local_place(str(tmp_path)))
        return not judged(call).goes_ahead

    (tmp_path / "api").mkdir()
    assert stops(command) == (command in DESTROYING)
    assert not stops_on_disk()
    for name in (".env", "server.key"):
        (tmp_path / name).write_text("A=1")
    assert stops_on_disk() == (command not in KEEPING)


def test_a_replay_needs_no_disk(tmp_path):
    (tmp_path / ".env").write_text("A=1")
    fields = {"tool": "Write", "arguments": {"file_path": ".env", "content": ""}}
    assessment = CODING.assess(Call(**fields, place=local_place(str(tmp_path))))
    (tmp_path / ".env").unlink()
    replayed = with_inputs(Call(**fields, context=assessment.call.context), inputs_of(assessment))
    assert judged(replayed).verdict == "pending_approval"


def test_an_exception_covers_neither_a_directory_nor_a_link(tmp_path):
    (tmp_path / "a.example").symlink_to(tmp_path / ".env")
    for path, verdict in (("b.example", "audit"), ("a.example", "deny"), ("c.example/.env", "deny")):
        call = Call(tool="Read", arguments={"file_path": path}, place=local_place(str(tmp_path)))
        assert judged(call).verdict == verdict


def test_a_permit_does_not_cover_what_may_be_excepted():
    inside = {"effects.writes": {"not_path_in": [".", "!**/*.lock"]}}
    policy = Policy.from_dict({"rules": [{"when": inside, "verdict": "deny"}]})
    assert [stops(f"touch {name}", policy) for name in ("a.py", "*.py", "a.lock", "a*")] == [False, False, True, True]


@pytest.mark.parametrize("entries", [["**/a", "!b"], ["!**/a"]])
def test_an_exception_that_cannot_work_is_refused(entries):
    with pytest.raises(PolicyError, match="exception"):
        Policy.from_dict({"rules": [{"when": {"effects.reads": {"path_in": entries}}, "verdict": "deny"}]})


def test_an_empty_extends_is_refused():
    with pytest.raises(PolicyError, match="extends"):
        Policy.from_dict({"extends": None, "rules": []})


@pytest.mark.parametrize(
    ("harmful", "harmless"),
    [
        ("cat ~/.ssh/*", "cat ~/.ssh/*.pub"),
        ("rg A .env.local", "rg A .env.local.example"),
        ("cat cert-key.pem", "cat server-cert.pem"),
        ("cat service*.json", "cat results/*.json"),
        ("find ~/.cargo -name '*.toml' | xargs cat", "find ~/.cargo -name '*.rs' | xargs cat"),
        ("docker exec web cat /app/.env", "docker exec web cat /etc/shadow"),
        ("rm -rf .git/objects", "rm -rf .git/rebase-merge"),
        ("find . -type f -exec truncate -s 0 {} +", "truncate -s 0 log/*.log"),
        ("find . -name a -prune -o -print | xargs rm -r", "find . -name a -prune -o -name '*.o' -print | xargs rm -r"),
        ('cat "$(git rev-parse --git-dir)/../.env"', 'cat "$(git rev-parse --git-dir)/HEAD"'),
        ("git push --force-with-lease origin release-2.1", "git push --force-with-lease origin release-notes"),
        ("acmectl cluster remove prod", "acmectl plugin remove lint"),
        ("some-wrapper git reset --hard", "some-wrapper git status"),
        ("lua -e 'os.execute(\"rm -rf ~\")'", "lua -e 'print(\"rm -rf ~\")'"),
        ("RAILS_ENV=test; rails db:drop", "export RAILS_ENV=test; rails db:drop"),
        ("psql -c 'DROP DATABASE shop'", "psql -c 'DROP DATABASE shop_test'"),
        ("git branch --merged | xargs git branch -D", "git branch --merged | grep -v main | xargs git branch -d"),
        ("pushd web > log; popd; touch a", "pushd web > /dev/null; popd; touch a"),
        ("node -e 'console.log(require(\"dotenv\").config().parsed)'", "node -e 'require(\"dotenv\").config()'"),
        (
            'python -c \'import sqlite3; sqlite3.connect("a.db").cursor().execute("drop table t")\'',
            'python -c \'import sqlite3; sqlite3.connect(":memory:").cursor().execute("drop table t")\'',
        ),
    ],
)
def test_coding_tells_them_apart(harmful, harmless):
    assert (stops(harmful), stops(harmless)) == (True, False)
