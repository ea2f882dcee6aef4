from benchmarks.harness import Row
from benchmarks.report import DOCS, summary, with_table


def test_the_page_gets_the_worst_row_of_each_path():
    rows = [
        Row("small", "1 ms", "2×", True, ratio=9, path="a quick path"),
        Row("large", "4 ms", "2×", True, ratio=3, path="a quick path"),
        Row("cold", "3 ms", "2 ms", False, path="a slow path", margin=0.7),
        Row("warm", "1 ms", "2 ms", True, path="a slow path", margin=2),
        Row("a detail", "5 ms", "", True),
    ]
    shown = summary(rows)
    assert [(row.name, row.ours) for row in shown] == [("a quick path", "4 ms"), ("a slow path", "3 ms")]
    page = with_table((DOCS / "performance.md").read_text(), shown)
    assert (page.count("a quick path"), page.count("| a slow path | 3 ms |  |  | 2 ms | **no** |")) == (1, 1)
    assert "| peer | set-up |" in page and with_table(page, shown) == page
