"""The examples in the docs on policies are run as they stand."""

import os
import re
import subprocess
import sys

import pytest

from callwall.analysis.replay.policy_tests import run_tests
from callwall.policy.load.documents import DOCUMENT_KEYS, parse_document
from callwall.policy.load.rules import EXPORTED_KEYS, RULE_KEYS
from callwall.readers.secrets import PRESETS
from tests.support.needs import ROOT, program


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_guides_commands_print_what_it_shows(tmp_path):
    (tmp_path / "agent.py").write_text(blocks("rollout.md", "python")[0])
    environment = {**os.environ, "PATH": os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]}
    steps = re.split(r"^\$ ", "".join(blocks("rollout.md", "console")), flags=re.MULTILINE)[1:]
    assert len(steps) > 10
    for step in steps:
        command, *shown = step.splitlines()
        done = subprocess.run(
            [program("bash"), "-c", command], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        printed = (done.stdout + done.stderr).splitlines()
        assert done.returncode == 0, printed
        assert [line for line in shown if line not in ("...", *printed)] == [], printed
        assert shown or not printed or command == "callwall init"


@pytest.mark.parametrize("page", ["policy.md", "formats.md"])
def test_each_example_loads_and_passes_its_tests(page):
    documents = [parse_document(text) for text in blocks(page, "yaml|json")]
    assert documents and not any(result.mismatches for document in documents for result in run_tests(document))


def test_the_reference_names_every_key_and_preset():
    keys = {*DOCUMENT_KEYS, *RULE_KEYS} - {*EXPORTED_KEYS, "$schema"}
    for page, names in (("policy.md", keys), ("guards.md", PRESETS)):
        text = (ROOT / "docs" / page).read_text()
        assert [name for name in names if f"`{name.removesuffix('_json')}`" not in text] == []
