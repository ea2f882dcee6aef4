import random

import pytest

from callwall import Policy
from tests.support.credentials import card

PLAIN = card().replace(" ", "")


def test_a_list_of_long_numbers_is_not_taken_for_cards():
    rng, policy = random.Random(1), Policy.from_dict({"rules": []})
    ids, plain = [str(rng.randrange(10**15, 10**16)) for _ in range(3000)], card().replace(" ", "")
    assert "[REDACTED]" not in policy.evaluate("t", {"text": ", ".join(ids)}).arguments["text"]
    assert policy.evaluate("t", {"text": f"{ids[0]}, {ids[1]}, {plain}"}).verdict == "audit"
    for text in (f"{ids[0]},{plain}", f"{plain} {plain} {plain}"):
        assert policy.evaluate("t", {"text": text}).verdict == "pending_approval"
    assert plain not in policy.evaluate("t", {"text": f"cards: {ids[0]}, {ids[1]}, {plain}"}).arguments["text"]


@pytest.mark.parametrize(
    ("arguments", "verdict", "kept"),
    [
        ({"ref": PLAIN}, "pending_approval", True),
        ({"ref": int(PLAIN)}, "pending_approval", True),
        ({"text": f"Where is {PLAIN}?", "other": "card 4242424242424242"}, "pending_approval", True),
        ({"order_id": PLAIN}, "audit", True),
        ({"card": PLAIN}, "sanitize", False),
        ({"text": f"Please charge {PLAIN}"}, "sanitize", False),
        ({"text": "4242424242424242"}, "sanitize", False),
    ],
)
def test_a_number_that_may_be_an_id_is_never_rewritten(arguments, verdict, kept):
    decision = Policy.from_dict({"rules": []}).evaluate("t", arguments)
    assert (decision.verdict, PLAIN in str(decision.arguments)) == (verdict, kept)
    assert "4242" not in str(decision.arguments)
