"""What the viewers are given, without a gateway."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway_review.records import Records
from kernelgateway_review.views import as_text, spelled_out


def test_a_preview_spells_out_hidden_characters_and_keeps_the_names_to_ask_by():
    hidden, shown = "1\u202e05", "1\\u202e05"
    facts = {"format": "xlsx", "encoding": None, "doubt": None, "sheet": hidden, "sheets": [hidden]}
    facts["formulas"] = [{"text": hidden}]
    table = spelled_out({**facts, "names": [hidden], "rows": [[hidden, "Zoë\n1\xa0000"]]})
    assert table == {
        **facts,
        "formulas": [{"text": shown}],
        "labels": [shown],
        "names": [shown],
        "rows": [[shown, "Zoë\n1\xa0000"]],
    }


@pytest.mark.parametrize(
    ("data", "text", "note"),
    [
        (b'{"id": 9007199254740993, "x": NaN}', '{"id": 9007199254740993, "x": NaN}', "UTF-8."),
        ("Müller €\r\n".encode("cp1252"), "Müller €\n", "That is a guess"),
        ("a\u202eb".encode("utf-16"), "a\\u202eb", "UTF-16."),
        (b"x" * 1_000_001, "x" * 1_000_000, "The first 1,000,000 of 1,000,001"),
    ],
    ids=["json", "cp1252", "utf-16", "long"],
)
def test_text_is_shown_as_it_stands_and_a_guess_or_a_cut_is_said(data, text, note):
    shown = as_text(data)
    assert shown["text"] == text and note in shown["note"]


async def test_a_gateway_that_is_briefly_unavailable_gives_no_verdict():
    records, info = Records(None, []), SimpleNamespace(id="c", events=1)
    refusals = [
        Unavailable("shutting_down", "Stopping."),
        Unavailable("record_altered", "Altered."),
    ]
    records.remote.export = Mock(side_effect=refusals)
    with pytest.raises(Unavailable):
        await records.open(info)
    assert not records.failed
    assert "Altered." in str((await records.open(info)).verdict)
