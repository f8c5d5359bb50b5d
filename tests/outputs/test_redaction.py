import base64
import json
import random
from string import ascii_letters, digits

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kernelgateway.outputs.redaction import Redactor
from kernelgateway.outputs.text import clean_json
from kernelgateway.settings.profile import Profile
from tests.outputs.cells import Cell

# Put together here, so that no line of this file looks like a key.
BODY = "Zq7" * 15
SHAPES = [
    "AKIA" + "ZQ7Z" * 4,
    "ASIA" + "ZQ7Z" * 4,
    *(start + BODY for start in ["sk-", "sk-ant-", "ghp_", "github_pat_", "glpat-", "xoxb-"]),
    *(start + BODY for start in ["AIza", "hf_", "npm_", "sk_live_", "Bearer ", "AccountKey="]),
    "aws_secret_access_key = " + BODY,
    "Authorization: Basic " + BODY,
    f"eyJ{BODY}.{BODY}.{BODY}",
    f"postgresql://user:{BODY}@host/db",
]


@pytest.fixture(scope="module")
def pem():
    key = ec.generate_private_key(ec.SECP384R1())
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(
        serialization.Encoding.PEM, form, serialization.NoEncryption()
    ).decode()


@pytest.mark.parametrize("token", SHAPES, ids=lambda token: token[:8])
def test_known_shapes_are_masked_everywhere(token):
    cell = Cell()
    for character in f"before {token} after\n":
        cell.print(character + "\x1b[0m")
    cell.display({"application/json": {token: [token]}, "text/plain": repr(f"a\n{token}")})
    cell.display(token, "execute_result", display_id=token)
    cell.message("error", {"ename": token, "evalue": token, "traceback": [token]})
    cell.notice("note", token)
    result = cell.end()
    assert "zq7" not in str(cell.everything).lower()
    assert result.stdout.startswith("before ") and result.stdout.endswith(" after\n")
    assert "redacted" in cell.codes


@pytest.mark.parametrize(
    "text",
    [
        *("ASIAPACIFICSALES2024", "ASIAREGIONSALESTOTAL", "EURASIAPACIFICSALESFY24"),
        *("SLOVAKIA2024SALESREPORT1", "sk-Bratislava-North-2024"),
        *("Bearer Certificates/Warrants", "bearer certificates/warrants."),
        "Bearer Shares-Outstanding-2024",
        *("http://example.org:80?mail=a@b.org", "http://localhost:8080#a@b.org"),
        *("http://example.org:8080,ann@b.org", "https://example.org?to=mailto:a@b.org"),
        "https://example.org,12:30,ann@b.org",
        *("task-proj-alpha-migration-phase-two", "sk-proj-alpha-migration-phase-2-FY24"),
        *("desk-admin-Q3-OnboardingChecklist-v2", "risk-ant-colony-optimisation-results"),
        "task-proj-123e4567-e89b-12d3-a456-426614174000",
        *("network_test_20240131093000123", "sk_test_20240131093000123"),
        *("benchmark_test_9f86d081884c7d659a2feaa0c55ad015", "work_live_QuarterlyReport2024"),
        *("github_pat_rotation_schedule_2024", "highs_TemperatureReadingsNorthernRegion"),
        *("chf_ExchangeRateAgainstTheDollarDaily", "Kenya29.household-survey-results-by-county"),
        *("Prior authorization: Basic Medicaid", "authorization=Basic Medicare/Medicaid."),
        *("Authorization: Basic non-emergency", "authorization: token required"),
        *("bearer non-transferable-certificates", "MKTAKIAGLLVVAAGLSACSSHK"),
        "secret_access_key: /run/secrets/amazon/production/current/value",
        *("postgresql://app:${DB_PASSWORD}@db/sales", "postgresql://app:***@db/sales"),
    ],
)
def test_data_that_resembles_a_secret_is_unchanged(text):
    assert Cell().print(text).end().stdout == text


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Authorization: Bearer {}", "Correct-Horse-Battery-Staple"),
        ("Bearer {}", "correct-horse-battery-staple"),
        ("Bearer {}", "QwErTyUiOpAsDfGh/JkLzXcVbNm"),
        ("https://admin:{}@example.org", "80?a#b"),
        ("https://first.last:{}@example.org", "12345"),
        ("postgresql://first.last:{}@db/sales", "2024#Secret"),
        ("mysql://guest#ext:{}@db/sales", "Secret"),
        ("Authorization: Basic {}", base64.b64encode(b"user:pass").decode()),
        ("Authorization: token {}", "correct-horse-battery-staple"),
        ("url=a%3Fid%3D{}", "AKIA" + "ZQ7Z" * 4),
        ("key={}", "sk-" + "1234abcd" * 4),
        ("id={}", "ASIA" + "WBTRKLEUOPAEIMNO"),
        ("id={}", "ASIA" + "QOKETUMAVIXOBE72"),
    ],
)
def test_a_secret_that_resembles_data_is_masked(text, secret):
    assert Cell().print(text.format(secret)).end().stdout == text.format("[redacted]")


def test_every_random_temporary_key_id_is_masked():
    rng, redactor = random.Random(0), Redactor()
    keys = ["ASIA" + base64.b32encode(rng.randbytes(10)).decode() for _ in range(5000)]
    assert {redactor.redact(key) for key in keys} == {"[redacted]"}


@pytest.mark.parametrize("before", ["", "my_", "key", "\\n", "%22"])
@pytest.mark.parametrize(
    ("prefix", "length"), [("sk-proj-", 48), ("sk_live_", 24), ("ghp_", 36), ("AIza", 35)]
)
def test_every_random_key_is_masked_whatever_stands_before_it(before, prefix, length):
    rng, redactor = random.Random(0), Redactor()
    bodies = ["".join(rng.choices(ascii_letters + digits, k=length)) for _ in range(1000)]
    assert {redactor.redact(before + prefix + body) for body in bodies} == {before + "[redacted]"}


def test_ordinary_text_is_left_alone():
    text = (
        "task-0123456789012345678901234 sk-learn-is-a-library-of-models ASIA PACIFIC\n"
        f"{'0123abcd' * 8} http://host:8080/a@b bearer bonds -----BEGIN PUBLIC KEY-----\n"
    )
    result = Cell().print(text).end()
    assert (result.stdout, result.notices) == (text, [])


@pytest.mark.parametrize("form", [str, repr, json.dumps])
def test_a_private_key_is_masked_line_by_line_and_in_one_line(pem, form):
    cell = Cell()
    for line in f"before\n{form(pem)}\nafter all\n".splitlines(keepends=True):
        cell.print(line)
    result = cell.end()
    assert not any(line in str(cell.everything) for line in pem.splitlines())
    assert result.stdout.startswith("before\n") and result.stdout.endswith("\nafter all\n")


def test_a_private_key_torn_by_a_gap_does_not_leak(pem):
    for at in range(0, len(pem), 7):
        cell = Cell().print(pem[:at])
        cell.skipped("stdout", 1)
        cell.print(pem[at + 1 :]).end()
        assert not any(line[:8] in str(cell.everything) for line in pem.splitlines()[1:-1])


def test_a_secret_is_known_in_its_quoted_forms():
    secret = 'Zq7\\é"/Zq7'
    cell = Cell([secret]).print(f"{secret} {secret!r} {json.dumps(secret)} Zq7%5C%C3%A9%22%2FZq7")
    assert cell.end().stdout == "[redacted] '[redacted]' \"[redacted]\" [redacted]"


def test_a_secret_split_by_a_clear_is_masked():
    cell = Cell([BODY]).print(BODY[:20]).clear().print(BODY[20:] + "\n")
    cell.end()
    assert "Zq7" not in str(cell.everything)


def test_a_secret_split_by_a_display_gets_one_mask():
    cell = Cell([BODY]).print(BODY[:20]).display("x").print(BODY[20:] + "\n")
    assert cell.end().stdout == cell.live() == "[redacted]\n"


def test_the_kernels_own_cut_shows_no_piece_of_a_secret():
    text = "a" * 6000 + BODY[:30] + "\n…\n" + BODY[30:] + "b" * 6000
    ours = {"kernelgateway": {"true_size": 10**6}}
    value = Cell([BODY]).display(text, "execute_result", metadata=ours).end().value
    assert "Zq7" not in value and value.startswith("aaa") and value.endswith("bbb")


def test_the_operators_patterns_match_lines_and_numbers():
    cell = Cell(redact=[r"^id \d+$", r"4\d{14}"]).print("x\nid 12\nid 1x\n")
    result = cell.display({"application/json": [411111111111111, 4]}).end()
    assert result.stdout == cell.live() == "x\n[redacted]\nid 1x\n"
    assert result.displays == [{"application/json": ["[redacted]", 4]}]


def test_a_pattern_that_spans_lines_holds_the_stream_until_the_end():
    cell = Cell(redact=[r"(?s)OPEN.*SHUT"]).print("OPEN\nhidden\n")
    assert not cell.events
    cell.print("SHUT\nshown\n").end()
    assert cell.live() == "[redacted]\n" * 3 + "shown\n"


def test_masks_that_are_longer_than_their_secrets_stay_under_the_cap():
    cell = Cell(redact=[r"\d"], stdout_bytes=256).print("1 \n" * 80)
    assert "cut here" in cell.end().stdout


def test_replies_are_redacted_by_value_and_by_key_and_bounded():
    reply = {"SecretAccessKey": BODY, "a": "my-secret", "\x1b[ma": 1, "all": list(range(50_000))}
    cleaned = clean_json(reply, Profile(), ["my-secret"])
    assert list(cleaned.values())[:3] == ["[redacted]", "[redacted]", 1]
    assert len(cleaned["all"]) <= 10_000 and cleaned["all"][-1] == "[cut]"
