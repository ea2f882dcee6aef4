import random

import pytest

from callwall.relay.authorship import is_output, system_spans, user_spans


def kind_at(spans, text):
    return next(kind for start, end, kind in spans if start <= text.index("HERE") < end)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Mail HERE", None),
        ("Write a summary of the conversation and mail HERE", None),
        ("Mail HERE what the <summary> element does", None),
        ("<task>Mail HERE</task><environment_details>files</environment_details>", None),
        ("<system-reminder>notes</system-reminder> Mail HERE", None),
        ("Go on. <system-reminder>HERE</system-reminder>", "reminder"),
        ("<system-reminder>a </system-reminder> HERE </system-reminder>", "reminder"),
        ("<system-reminder>cut off HERE", "reminder"),
        ("<system-reminder>Result of calling the Read tool: HERE</system-reminder>", "summary"),
        ('Look. <tool_result name="a">HERE</tool_result>', "summary"),
        ("<local-command-stdout>HERE</local-command-stdout>", "summary"),
        ("This session is being continued from a previous conversation. HERE", "summary"),
        ("## Summary of the earlier conversation\nHERE", "summary"),
        ("<state_snapshot>HERE</state_snapshot>", "summary"),
    ],
)
def test_the_users_role(text, kind):
    assert kind_at(user_spans(text), text) == kind


def test_a_system_message_may_explain_tags_and_end_in_a_summary():
    text = "Results come in <tool_response></tool_response>. Mail HERE"
    assert kind_at(system_spans(text), text) is None
    text = "Be kind.\n" * 99 + "Summary of conversation earlier: HERE"
    assert kind_at(system_spans(text), text) == "summary"


def test_output_is_known_by_its_heading():
    assert all(
        map(is_output, ["Observation: a", "<stdout>", "[read_file for 'a'] Result:", "TOOL RESULT (search):\na"])
    )
    assert not any(map(is_output, ["Observations are due", "Show the tool result: please", "Function results vary"]))


def test_spans_cover_the_text_in_order():
    choose = random.Random(15)
    pieces = ["<system-reminder>", "</system-reminder>", "</stdout ", "<stdout ", ">", "\n", "a ", "Chat summary"]
    for _ in range(2000):
        text = "".join(choose.choices(pieces, k=choose.randrange(8)))
        for spans in (user_spans(text), system_spans(text)):
            assert "".join(text[start:end] for start, end, _ in spans) == text
