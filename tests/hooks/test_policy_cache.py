import os
from pathlib import Path

import pytest

from callwall.enforcement.client.policy_cache import load_cached
from callwall.policy.faults import PolicyError
from callwall.policy.load import documents as loading
from callwall.store import open_store


@pytest.fixture
def policy(tmp_path):
    open_store().close()
    (tmp_path / "team.yaml").write_text("[{tool: a, verdict: audit}]")
    (tmp_path / "policy.yaml").write_text("{include: [team.yaml], rules: [{tool: b, verdict: deny}]}")
    load_cached(str(tmp_path / "policy.yaml"))
    return tmp_path / "policy.yaml"


def entries():
    return set(Path(os.environ["CALLWALL_HOME"]).glob("*.cache"))


def verdicts(path):
    return [rule.verdict for rule in load_cached(str(path)).rules]


def test_the_second_load_reads_no_yaml(policy, monkeypatch):
    fresh = loading.load_document(policy)
    monkeypatch.delattr(loading, "load_document")
    assert load_cached(str(policy)) == fresh


def test_an_include_above_a_linked_directory_is_the_file_that_was_read(policy, tmp_path):
    (real := tmp_path / "company" / "policies").mkdir(parents=True)
    (tmp_path / "linked").symlink_to(real)
    (real / "policy.yaml").write_text("include: [../team.yaml]")
    for verdict in ("audit", "deny"):
        (real.parent / "team.yaml").write_text(f"[{{tool: a, verdict: {verdict}}}]")
        assert verdicts(tmp_path / "linked" / "policy.yaml") == [verdict]


def test_an_edit_that_keeps_size_and_time_is_seen(policy):
    included = policy.with_name("team.yaml")
    before = included.stat()
    included.write_text("[{tool: a, verdict: allow}]")
    os.utime(included, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert verdicts(policy) == ["allow", "deny"]
    included.unlink()
    with pytest.raises(PolicyError, match="not a file"):
        verdicts(policy)


@pytest.mark.parametrize(
    "spoil", [lambda data: data.replace(b'"deny"', b'"allow"'), lambda data: data[:90], lambda _: b""]
)
def test_an_altered_entry_is_not_used(policy, spoil):
    (entry,) = entries()
    entry.write_bytes(spoil(entry.read_bytes()))
    assert verdicts(policy) == ["audit", "deny"]


def test_another_policys_entry_is_not_used(policy):
    (entry,) = entries()
    policy.with_name("open.yaml").write_text("{verdict: allow}")
    verdicts(policy.with_name("open.yaml"))
    (other,) = entries() - {entry}
    other.replace(entry)
    assert verdicts(policy) == ["audit", "deny"]


def test_exact_numbers_survive(policy):
    policy.write_text("{verdict: deny, when: {arguments.n: {gt: 0.12345678901234567890123}}}")
    assert load_cached(str(policy)) == load_cached(str(policy)) == loading.load_document(policy)
