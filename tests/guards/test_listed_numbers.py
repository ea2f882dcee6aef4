import random

from callwall import Policy
from tests.support.credentials import card


def test_a_list_of_long_numbers_is_not_taken_for_cards():
    rng, policy = random.Random(1), Policy.from_dict({"rules": []})
    ids, plain = [str(rng.randrange(10**15, 10**16)) for _ in range(3000)], card().replace(" ", "")
    masked = policy.evaluate("t", {"text": ", ".join(ids)}).arguments["text"].count("[REDACTED]")
    assert masked < 15  # a hundred pass for cards
    for text in (f"{ids[0]},{plain}", f"{plain} {plain} {plain}", f"cards: {ids[0]}, {ids[1]}, {plain}"):
        assert plain not in policy.evaluate("t", {"text": text}).arguments["text"]
