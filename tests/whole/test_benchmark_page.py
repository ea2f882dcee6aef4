from benchmarks.harness import Row
from benchmarks.report import DOCS, with_tables


def test_publishing_lists_each_row_once_and_each_missed_target_again():
    rows = [Row("a quick path", "1 ms", "2 ms", True), Row("a slow path", "3 ms", "2 ms", False)]
    page = with_tables((DOCS / "performance.md").read_text(), rows)
    assert (page.count("a quick path"), page.count("a slow path"), page.count("| path |")) == (1, 2, 2)
    assert "| peer | set-up |" in page and with_tables(page, rows) == page
