"""What the viewers are given, without a gateway."""

from kernelgateway_review.views import spelled_out


def test_a_preview_spells_out_hidden_characters_and_keeps_the_names_to_ask_by():
    hidden, shown = "1\u202e05", "1\\u202e05"
    facts = {"format": "xlsx", "encoding": None, "doubt": None, "sheet": hidden, "sheets": [hidden]}
    table = spelled_out({**facts, "names": [hidden], "rows": [[hidden, "Zoë\n1\xa0000"]]})
    assert table == {
        **facts,
        "labels": [shown],
        "names": [shown],
        "rows": [[shown, "Zoë\n1\xa0000"]],
    }
