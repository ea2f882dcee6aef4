from pathlib import Path

import pytest

from callwall.readers.activity import RISKS
from callwall.readers.languages import read_program
from callwall.readers.shell.programs import table

ORDINARY = "changes_infrastructure"  # no harm in itself, so it has no label


def labelled():
    for section in Path(__file__).with_name("commands.txt").read_text(encoding="utf-8").split("\n\n[")[1:]:
        label, _, lines = section.partition("]\n")
        yield from ((label, line.replace("⏎", "\n")) for line in lines.splitlines())


def risks(source):
    return {risk.name: risk.certain for risk in read_program("shell", source).risks}


@pytest.mark.parametrize(("label", "source"), list(labelled()))
def test_a_command_has_its_risk(label, source):
    assert risks(source).keys() <= {ORDINARY} if label == "none" else risks(source).get(label)


def test_every_risk_is_labelled():
    assert {label for label, _ in labelled()} == {*RISKS, "none"} - {ORDINARY}


@pytest.mark.parametrize("source", ["git push origin $FLAGS", 'git "$ACTION" --force', "git $ARGS"])
def test_an_unknown_word_leaves_a_risk_in_doubt(source):
    assert risks(source)["rewrites_history"] is False


def test_every_entry_of_the_table_is_well_formed():
    def entries(program):
        yield program
        for inner in program.subcommands.values():
            yield from entries(inner)

    for name in table.sections().keys() - {"*"}:
        for entry in entries(table.find_program(name)):
            assert entry.operands in table.OPERANDS and entry.traits <= table.TRAITS.keys(), name
            assert all(option.startswith("-") for option in entry.valued.split()), name
