"""The parts of a large value that hold no hint are passed over. That must never change what is masked."""

import pytest

from callwall.readers.secrets import mask_for_log, result_masker

ROWS = [{"id": number, "tags": ["new", "paid"]} for number in range(50)]


@pytest.mark.parametrize("mask", [mask_for_log, result_masker().mask])
@pytest.mark.parametrize(
    "part",
    [
        {"password": ["Tr0ub4dor&3"]},
        {"api_keys": {"eu": "9fQ2xLp07ZkWm4Rt8vBn"}},
        {"name": "DB_PASSWORD", "value": ["Tr0ub4dor&3"]},
        {"argv": ["mysql", "-u", "root", "-pTr0ub4dor3"]},
        {"ghp_" + "a1B2c3" * 6: 1},
    ],
)
def test_a_secret_among_clean_rows_is_masked_as_it_is_alone(mask, part):
    assert mask(part) != part
    assert mask({"rows": [*ROWS, [part], *ROWS]}) == {"rows": [*ROWS, [mask(part)], *ROWS]}


def test_a_row_that_occurs_twice_is_masked_in_both_places():
    row, masked = {"password": "Tr0ub4dor&3"}, {"password": "[REDACTED]"}
    assert mask_for_log([row, *ROWS, *ROWS, row, *ROWS]) == [masked, *ROWS, *ROWS, masked, *ROWS]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_card_between_the_rows_of_a_table_is_masked(ending):
    rows = ending.join(["1200 1300 1400 1500 1600 1700 1800"] * 3)
    assert mask_for_log(f"{rows}{ending}4929 2871 2806 8411{ending}{rows}") == f"{rows}{ending}[REDACTED]{ending}{rows}"
