from email.message import Message
from urllib.parse import unquote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.errors import Conflict, Invalid
from kernelgateway.files.names import (
    artifact_name_problem,
    check_input_name,
    check_no_clash,
    download_headers,
)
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


def test_a_path_has_a_greatest_depth_and_length():
    check_input_name("a/" * 16 + "b")
    with pytest.raises(Invalid, match="16 folders deep"):
        check_input_name("a/" * 17 + "b")
    with pytest.raises(Invalid, match="1024"):
        check_input_name("/".join(["a" * 250] * 5))
    assert "1024" in artifact_name_problem("a/" * 512 + "b")


@pytest.mark.parametrize(
    ("one", "other", "cause"),
    [
        ("2024", "2024/jan.csv", "both a file and a folder"),
        ("a/b", "a/b/c/d", "both a file and a folder"),
        ("a/Jan.csv", "a/jan.csv", "only in case"),
        ("Q1/a", "q1/b", "only in case"),
        ("data", "Data/a", "only in case"),
        ("a/re\xe7u", "a/rec\u0327u", "Unicode form"),
    ],
)
def test_names_that_clash_are_refused_in_either_order(one, other, cause):
    for name, earlier in ((one, other), (other, one)):
        with pytest.raises(Conflict, match=cause):
            check_no_clash(name, ["x", earlier])


def test_neighbours_and_a_replacement_do_not_clash():
    check_no_clash("a/b", ["a/b", "a/bc", "ab", "a/c/b", "b", "c/B"])
    check_no_clash("a.csv", ["A.csv"])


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
