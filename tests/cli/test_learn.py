from callwall.policy.load.documents import parse_document
from tests.support.logs import callwall, json_lines


def test_one_agents_policy():
    calls = json_lines({"tool": "a", "agent": "bot"}, {"tool": "b", "agent": "other"})
    document = parse_document(callwall("learn", "-", "--agent", "bot", "--shadow", stdin=calls).stdout)
    assert document.shadow_mode and [rule.tools for rule in document.rules] == [("a",)]


def test_a_bad_line_gives_no_policy():
    done = callwall("learn", "-", stdin='{"tool": "a"}\nnope\n')
    assert (done.returncode, done.stdout) == (2, "") and "<stdin>:2:" in done.stderr
