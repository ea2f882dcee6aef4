from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callwall.readers.secrets import GROUPS, PRESETS, Masker, mask_for_log
from tests.support.credentials import CREDENTIALS, card, grouped, noise, pem

EVERYTHING = Masker(GROUPS)
NIR = "2850775123456"
NIR += f"{97 - int(NIR) % 97:02}"
SAMPLES = [
    *CREDENTIALS.items(),
    ("openai_key", "sk" + "-" + noise(48)),
    ("github_token", "github" + "_pat_" + noise(22) + "_" + noise(59)),
    ("aws_secret_key", noise(20) + "/" + noise(19)),
    ("private_key", pem([noise(64), noise(20)], newline="\\n")),
    ("private_key", pem(["Proc-Type: 4,ENCRYPTED", "", noise(64)], newline="\r\n")),
    ("private_key", pem([noise(70), noise(30)], "OPENSSH PRIVATE" + " KEY").rpartition("\n")[0]),
    ("credit_card", card()),
    ("credit_card", grouped(card("5412"), "-")),
    ("credit_card", grouped(card("2301"), "\u00a0")),
    ("credit_card", "{} {} {}".format(card("37", 15)[:4], card("37", 15)[4:10], card("37", 15)[10:])),
    ("credit_card", card("62", 19)),
    ("ssn_us", "412-67-" + "3098"),
    ("nir_fr", NIR),
    ("nir_fr", f"2 85 07 75 123 456 {NIR[-2:]}"),
    ("iban", "DE89 3704 0044 0532 0130 00"),
    ("iban", "gb82west12345698765432"),
    ("email", "first.o'last+tag@mail.example.org"),
    ("email", "zoé@exemple.example"),
    ("phone", "+44 20 7946 0958"),
    ("phone", "+1 (202) 555-0143"),
    ("phone", "(202) 555-0143"),
    ("phone", "202.555.0143"),
    ("phone", "06 39 98 12 34"),
]


@pytest.mark.parametrize(("preset", "secret"), SAMPLES, ids=[preset for preset, _ in SAMPLES])
@pytest.mark.parametrize("frame", ["{}", "é «{}», then", 'A="{}"\r\n', "密钥{}。", "{}, {}"])
def test_a_secret_is_masked_and_nothing_else(preset, secret, frame):
    expected = frame.replace("{}", f"[redacted:{preset}]")
    assert Masker([preset]).mask(frame.replace("{}", secret)) == expected
    assert EVERYTHING.mask(frame.replace("{}", secret)) == expected


def test_every_preset_is_tried():
    assert {preset for preset, _ in SAMPLES} | {"bearer_token", "url_password"} == set(PRESETS)


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"Authorization: Bearer {noise(24)}.", "Authorization: Bearer [REDACTED]."),
        (f"bearer {CREDENTIALS['jwt']}", "bearer [REDACTED]"),
        (f"postgres://app:{noise(6)}@x#1@db.example/shop", "postgres://app:[REDACTED]@db.example/shop"),
        (f"redis://:{noise(9)}@cache.example", "redis://:[REDACTED]@cache.example"),
        (f"mysql://app:Q{noise(7)}/7{noise(7)}=@db.example", "mysql://app:[REDACTED]@db.example"),
        (f"card for the order: {card()}", "card for the order: [REDACTED]"),
        (f"AWS_SECRET_ACCESS_KEY={noise(40)}", "AWS_SECRET_ACCESS_KEY=[REDACTED]"),
        (f"{CREDENTIALS['aws_access_key']},{noise(40)}", "[REDACTED],[REDACTED]"),
        (f"a\\n{CREDENTIALS['github_token']}\\n", "a\\n[REDACTED]\\n"),
        (f"?q=a%20{CREDENTIALS['stripe_key']}&b", "?q=a%20[REDACTED]&b"),
        (f"2031 {grouped(card())} 12/31", "2031 [REDACTED] 12/31"),
        (f"{grouped(card())} {grouped(card(seed=1))}", "[REDACTED] [REDACTED]"),
        (f"card {card('4', 13)}", "card [REDACTED]"),
        ("SSN 41267" + "3098", "SSN [REDACTED]"),
        (f"\ud800 {card()}", "\ud800 [REDACTED]"),
    ],
)
def test_the_default_presets(text, masked):
    assert mask_for_log(text) == masked
    assert mask_for_log(masked) is masked


@pytest.mark.parametrize(
    "value",
    [
        "Authorization: Bearer $TOKEN, Bearer <token>, Bearer YOUR_API_KEY, Bearer access_token, Bearer authentication",
        "postgres://user:password@db/x postgres://app:${DB_PASSWORD}@db amqp://guest:guest@mq https://u:{pw}@h",
        "https://example.org:8443?to=ana@example.org",
        "sk-" + "x" * 40,
        "sk-your-api-key-goes-here-1234",
        "pip install sk-learn-compatible-estimators; task-" + noise(30),
        "AK" + "IA" + noise(9, "ABCDEFG") + "EXAMPLE",
        pem(["..."]),
        pem(['"):', "    return load_pem_private_key(text, password=None)", 'assert text.endswith("']),
        "secret commit " + noise(40, "0123456789abcdef"),
        noise(40),
        card()[:-1] + str((int(card()[-1]) + 1) % 10),
        card("1700"),
        f"Order #{card()}, invoice no. {card()}, commande n° {card()}, Bestellnummer: {card()}, default_rng({card()})",
        "https://registry.example:443/Ab1/x@latest",
        {"population": 412_673_098, "ssn": None},
        card("4", 13),
        f"0.{card()} and {card()}.5 and ord_{card()} and a{card()}",
        f'{{"order_id": "{card()}"}} https://example.org/posts/{card()}',
        " ".join([grouped(card()), "1200 1300 1400"]),
        "000-12-3456, 912-34-5678, 2031-01-02, PART-412-67-3098, 412673098",
        {"customerId": card(), "page_token": [card()], "tracking_number": int(card())},
        {"to": "ana@example.org", "phone": "+44 20 7946 0958", "at": 1_900_000_000_000_000},
    ],
)
def test_code_placeholders_and_ids_are_left_alone(value):
    assert mask_for_log(value) is value


def test_a_date_is_no_phone_number_and_an_escape_no_part_of_an_address():
    assert EVERYTHING.mask("03.04.2031 12:00\\nana@example.org") == "03.04.2031 12:00\\n[redacted:email]"


def test_a_rule_masks_what_it_names_even_in_an_id():
    assert Masker(["credit_card"]).mask({"id": card()}) == {"id": "[redacted:credit_card]"}


def test_the_name_of_an_argument_tells_what_it_holds():
    value = {"SecretAccessKey": noise(40), "customer_ssn": "41267" + "3098", "tax_id": "412-67-" + "3098"}
    value |= {"ssn": 412_673_098, "national_id": NIR}
    assert set(mask_for_log(value).values()) == {"[REDACTED]"}


@pytest.mark.parametrize("kind", [int, float, Decimal])
def test_a_number_that_is_a_card_is_masked(kind):
    assert mask_for_log({"pay": [kind(card()), 12, True]}) == {"pay": ["[REDACTED]", 12, True]}


def test_keys_are_masked_and_no_value_is_lost():
    value = {CREDENTIALS["github_token"]: 1, CREDENTIALS["stripe_key"]: 2, "[REDACTED]": 3}
    masked = mask_for_log(value)
    assert list(masked.values()) == [1, 2, 3]
    assert all(key.startswith("[REDACTED]") for key in masked)


def test_what_is_not_masked_is_shared_and_the_input_is_unchanged():
    value = {"clean": {"a": [1]}, "note": card()}
    assert mask_for_log(value)["clean"] is value["clean"]
    assert value["note"] == card()


@pytest.mark.parametrize(
    ("custom", "text", "masked"),
    [(["T-\\d+"], "é T-12 é", "é # é"), (["x*"], "axb", "a#b"), (["ab", "bc"], "abcd", "#d"), (["a\\C"], "aéb", "#b")],
)
def test_custom_patterns(custom, text, masked):
    assert Masker([], custom, "#").mask(text) == masked


def test_an_unknown_preset_is_refused():
    with pytest.raises(ValueError, match="`mail` is not a preset"):
        Masker(["mail"])


@given(st.text(max_size=20), st.sampled_from(list(CREDENTIALS.values())), st.text(max_size=20), st.integers(0, 3))
def test_no_neighbour_hides_a_credential(before, secret, after, padding):
    assert secret not in mask_for_log({"note": f"{before}{'word ' * 1000 * padding} {secret} {after}"})["note"]


def test_a_rule_masks_text_and_leaves_numbers_as_they_are():
    masked = Masker(["credit_card"]).mask({"text": card(), "number": int(card())})
    assert masked == {"text": "[redacted:credit_card]", "number": int(card())}


def test_a_custom_pattern_leaves_parameter_names_alone():
    assert Masker([], ["[a-z]{4,}"]).mask({"command": "ls here"}) == {"command": "ls [redacted:custom]"}
