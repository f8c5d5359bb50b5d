"""An answer's figures, from the chat to a reviewer's search and `trace`."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernelgateway.cli import main
from kernelgateway.client import Client, Invalid, TooLarge, connect
from tests.benchmarks.figures import rates

SALES = b"region,amount\nNorth,100000.50\nSouth,80667.25\n,999\n"
ANSWER = "1. In 2025 we sold **$180,667.75**, <b>12.4%</b> more; $x$ at 19% VAT, 7.77 late, 3.33."


@pytest.fixture(scope="module")
def checked(gateway, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    with Client(gateway.url, gateway.token) as client, client.start() as chat:
        chat.upload(SALES, "sales.csv")
        assert chat.add_message("user", "What did we sell, at 19% VAT?").figures == []
        results = [
            chat.run(code)
            for code in (
                "import pandas as pd; df = pd.read_csv('/inputs/sales.csv')",
                "unrelated = 1",
                "print(df.groupby('region').amount.sum().sum())",
                "open('summary.md', 'w').write('We sold 180,667.75, which is 12.4% more.')",
                "print(777 / 100); open('half.csv', 'w').write('a'); 1 / 0",
            )
        ]
        chat.read("half.csv"), chat.read("summary.md")
        chat.run("open('summary.md', 'w').write('Sorry.')")
        figures = chat.add_message("assistant", ANSWER).figures
        (folder / "key.pem").write_bytes(client.signing_key())
        chat.notebook(folder / "chat.ipynb"), chat.bundle(folder / "chat.zip")
    return chat, results, figures, folder


def command(folder, name, file, *arguments):
    given = [name, str(folder / file), *arguments, "--key", str(folder / "key.pem")]
    return CliRunner().invoke(main, given)


def test_each_figure_of_an_answer_gets_a_verdict(checked):
    _, results, figures, _ = checked
    assert [(figure.text, figure.verdict, figure.cell) for figure in figures] == [
        ("$180,667.75", "computed", results[2].id),
        ("12.4%", "typed", results[3].id),
        ("19%", "given", None),
        ("7.77", "partial", results[4].id),
        ("3.33", "not_found", None),
    ]


def test_a_figure_typed_into_a_document_is_told(checked):
    [notice] = checked[1][3].notices
    assert notice.code == "typed_figure" and notice.message.startswith("12.4% is typed")


def test_the_notebook_has_the_messages_in_their_place_as_text(checked):
    sheet, *cells = (
        c["source"] for c in json.loads((checked[3] / "chat.ipynb").read_text())["cells"]
    )
    assert cells[1].startswith("**The user wrote**") and "import pandas" in cells[2]
    assert cells[-1].startswith("**The model answered**")
    assert "<b>" not in cells[-1] and "$x$" not in cells[-1] and "&#60;b&#62;" in cells[-1]
    assert "**No.** 3 of 5 figures did not." in sheet
    assert "**typed into cell 4, and computed by none**" in sheet
    assert "`half.csv`: made by cell 5, **which failed**" in sheet
    assert "`summary.md`: made by cell 4, **later replaced by cell 6**" in sheet


@pytest.mark.parametrize("file", ["chat.ipynb", "chat.zip"])
def test_trace_leads_from_a_figure_to_its_cells_rows_and_inputs(checked, file):
    traced = command(checked[3], "trace", file, "180,667.75")
    assert traced.exit_code == 0, traced.output
    assert traced.output.splitlines()[:6] == [
        "180,667.75 is computed by cell 3.",
        "Cell 1",
        "  Read 3 rows from '/inputs/sales.csv'.",
        "  Rows of its tables: df 3.",
        "Cell 3",
        "  1 of 3 rows had no value in 'region', and was left out of the groups.",
    ]
    assert "Input 'sales.csv', SHA-256 " in traced.output


def test_trace_and_verify_give_the_chats_verdicts_offline(checked):
    folder = checked[3]
    for figure, words in (("12.4%", "typed into cell 4"), ("-3.33", "not found in any cell")):
        traced = command(folder, "trace", "chat.ipynb", figure)
        assert traced.exit_code == 1 and words in traced.output
    assert command(folder, "trace", "chat.ipynb", "many").exit_code == 2
    doubted = "'12.4%' (typed), '7.77' (partial), '3.33' (not_found)"
    assert doubted in command(folder, "verify", "chat.ipynb").output


@pytest.mark.parametrize(
    ("word", "is_found"),
    [("180,667.75", True), ("$180.7K", True), ("3.33", True), ("180,667.57", False)],
)
def test_a_search_for_a_figure_finds_its_conversation(gateway, checked, word, is_found):
    found = gateway.http.get("/v1/conversations", params={"search": word}).json()["conversations"]
    assert (checked[0].id in [each["id"] for each in found]) == is_found


def test_a_message_is_masked_and_a_bad_one_refused(gateway, tmp_path):
    key = "ghp_" + "a1B2" * 9
    with connect(gateway.url, gateway.token) as chat:
        chat.add_message("user", f"Use {key} \x00")
        with pytest.raises(Invalid, match="role"):
            chat.add_message("system", "Hello")
        with pytest.raises(TooLarge, match="at most"):
            chat.add_message("user", "x" * 300_000)
        with pytest.raises(TooLarge, match="5,000 figures"):
            chat.add_message("assistant", "1.5 " * 5001)
        assert key not in chat.notebook(tmp_path / "chat.ipynb").read_text()


def test_honest_figures_are_computed_and_altered_ones_are_not(gateway):
    with connect(gateway.url, gateway.token) as chat:
        seen, computed = rates(chat)
    altered = "altered, 3 or more digits"
    assert seen.total() >= 200 and seen["not a figure"] == 0
    assert computed["honest"] >= 0.95 * seen["honest"]
    assert computed[altered] <= 0.05 * seen[altered]


def test_the_manuals_recipe_sends_the_model_back(gateway):
    page = (Path(__file__).parents[2] / "docs/figures.md").read_text()
    exec(re.search(r"(?s)```python\n(.*?)```", page)[1], recipe := {})
    asked = []

    def model(prompt):
        asked.append(prompt)
        return "It is 1,234.5, up 9.9%." if len(asked) == 1 else "It is 1,234.5, or 77.1%."

    with connect(gateway.url, gateway.token) as chat:
        chat.run("2469 / 2")
        answer = recipe["checked_answer"](chat, model, "How much?")
    assert "9.9%" in asked[1] and "1,234.5" not in asked[1]
    assert answer == "It is 1,234.5, or 77.1% [unchecked]."
