"""What the README and the examples promise."""

import re
import subprocess
import sys

import pytest

from callwall import Policy
from tests.support.needs import ROOT
from tests.support.server import CALLWALL


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_readme_s_example_prints_what_it_says(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S))
    sent, held = run(sys.executable, "-c", blocks["python"], cwd=tmp_path).splitlines()
    assert re.findall(r"print.*  # (.*)", blocks["python"]) == [sent, held.partition(". ")[0]]
    (tmp_path / "policy.yaml").write_text(blocks["yaml"])
    commands = ("git commit -m 'never git push --force'", "cd app && sudo git push origin main -f")
    policy = Policy.load(tmp_path / "policy.yaml")
    assert [policy.evaluate("bash", {"command": each}).goes_ahead for each in commands] == [True, False]


def test_the_example_s_refund_runs_once_after_its_approval():
    example = [sys.executable, ROOT / "examples" / "support_agent.py"]
    first = run(*example)
    assert "the database is read-only" in first
    assert "card [REDACTED]." in first
    run(*CALLWALL, "approvals", "approve", re.search(r"apr_\w+", first)[0])
    assert ["refunded 600" in printed for printed in (first, run(*example), run(*example))] == [False, True, False]


PAGES = sorted((ROOT / "docs").rglob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", ROOT / "CHANGELOG.md", *PAGES], ids=lambda page: page.name)
def test_every_link_in_the_manual_leads_somewhere(page):
    assert [target for target, _ in links(page) if not target.exists()] == []
    assert [(target, anchor) for target, anchor in links(page) if anchor and anchor not in anchors(target)] == []


def test_the_readme_links_every_page():
    assert {page.resolve() for page in PAGES} <= {target for target, _ in links(ROOT / "README.md")}
