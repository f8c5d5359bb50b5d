from email.message import Message
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.errors import Invalid
from kernelgateway.files.names import artifact_name_problem, check_input_name, download_headers
from kernelgateway.results import Artifact


def headers(name):
    return download_headers(Artifact(name=name, size=1, sha256="0" * 64, media_type="text/html"))


@pytest.mark.parametrize("name", ["一月.csv", "reçu 1.csv", "تقرير.csv", "a..b", ".env", "x" * 255])
def test_names_in_any_script_are_accepted(name):
    check_input_name(name)
    assert artifact_name_problem(f"folder/{name}") is None


@pytest.mark.parametrize(
    "name",
    ["", ".", "..", "../a", "/a", "a//b", "a\\b", "a\0", "a\n", "a\u202e", "\udcff", "é" * 128],
    ids=lambda name: ascii(name[:5]),
)
def test_unsafe_names_are_refused_in_printable_words(name):
    with pytest.raises(Invalid) as refusal:
        check_input_name(name)
    assert refusal.value.message.isprintable()
    assert artifact_name_problem(name)


def test_only_an_artifact_may_be_in_a_folder():
    with pytest.raises(Invalid, match="slash"):
        check_input_name("a/b")
    assert "1024" in artifact_name_problem("a/" * 512 + "b")


def test_a_download_is_an_attachment_that_cannot_run():
    sent = headers("2024/reçu 1.html")
    assert sent["Content-Disposition"] == (
        "attachment; filename=\"recu 1.html\"; filename*=UTF-8''re%C3%A7u%201.html"
    )
    assert sent["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in sent["Content-Security-Policy"]


@given(st.text(st.characters(codec="utf-8", exclude_characters="/") | st.sampled_from('";\r\n%')))
def test_any_name_survives_the_header_and_adds_no_parameter(name):
    header = headers(name)["Content-Disposition"]
    assert header.isascii() and header.isprintable()
    assert unquote(header.rpartition("UTF-8''")[2]) == name
    parsed = Message()
    parsed["Content-Disposition"] = header
    keys = [key for key, _ in parsed.get_params(header="Content-Disposition")]
    assert keys == ["attachment", "filename", "filename"]
