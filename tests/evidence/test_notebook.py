import json
import re
from html.parser import HTMLParser

import mistune
import nbformat
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from kernelgateway import events as e
from kernelgateway.evidence.verify import verify
from kernelgateway.wording import markdown
from tests.evidence import sample as s

VIEWERS = [
    MarkdownIt("commonmark").enable(["table", "strikethrough"]).render,
    mistune.create_markdown(escape=False, plugins=["url", "math", "table", "strikethrough"]),
]
MARKUP = "<img src=x> **b** [l](x) `c` $x$ \\(y\\) | www.a.test http://a.test a@a.test &amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


async def cells(record, *events):
    await record.append("c", s.started(), *events)
    return json.loads(await record.notebook("c"))["cells"]


async def answers(record, *events):
    sheet = (await cells(record, *events))[0]["source"]
    return [part.split("\n\n", 1)[1] for part in sheet.split("#### ")[1:5]]


def test_the_notebook_is_valid_and_locked_and_holds_each_image_once(signed):
    notebook = json.loads(signed[0])
    nbformat.validate(notebook, version=4, version_minor=5)
    assert notebook["metadata"]["kernelspec"]["name"] == "python3"
    assert all(c["metadata"] == {"deletable": False, "editable": False} for c in notebook["cells"])
    code = [(c["id"], c["execution_count"]) for c in notebook["cells"] if "outputs" in c]
    assert code == [(s.cell_id(n), count) for n, count in enumerate([1, 2, 3, None], 1)]
    assert signed[0].count(s.chart().encode()) == 1


def test_under_each_cell_stands_how_it_ended_and_what_it_made(signed):
    shown = json.loads(signed[0])["cells"]
    notes = [shown[at + 1]["source"] for at, cell in enumerate(shown) if "outputs" in cell]
    assert "Cell 1 raised an error" in notes[0]
    assert f"Made `exceptions.csv` (23 bytes), SHA-256 `{s.sha(s.EXCEPTIONS)}`" in notes[1]
    for fact in ("ran out of time", "partial", "cells are lost", "`approver` **approved**"):
        assert fact in notes[2]
    assert "was denied and did not run" in notes[3]


async def test_cells_without_a_result_and_an_open_conversation_are_shown_as_such(record):
    shown = await cells(record, s.submitted(1), s.held(1), *s.ran(2)[:2])
    assert "It has not ended" in shown[0]["source"]
    assert "Cell 1 waits for approval" in shown[2]["source"]
    assert "Cell 2 has no recorded result" in shown[4]["source"]
    assert "has not ended" in verify(await record.notebook("c"), keys=[]).lines()[2]


async def test_a_note_claims_no_run_order_or_time_that_the_record_lacks(record):
    killed = {"status": "unavailable", "stopped": "gateway", "usage": {}}
    shown = await cells(
        record,
        s.submitted(1),
        *s.ran(2, **killed),
        *s.ran(1)[1:],
        s.submitted(3),
        s.finished(3, **killed),
        e.RecoveryStarted(cells=[s.cell_id(1), s.cell_id(2)]),
        e.RecoveryFinished(recovered=False, detail="Cell 1 did not do the same again."),
    )
    overtaken, unmeasured, unstarted, recovery = (shown[n]["source"] for n in (2, 4, 6, 7))
    assert "out of order, after cell 2" in overtaken and "took 0.25 s · CPU" in overtaken
    assert "partial" in unmeasured and not re.search("took|CPU|order", unmeasured)
    assert "did not run" in unstarted and "partial" not in unstarted
    assert "2 cells to run again" in recovery and "ran again" not in recovery


@pytest.mark.parametrize("whole", [True, False])
async def test_a_replays_sheet_tells_of_cells_not_reached_and_of_another_image(record, whole):
    parent = s.parent(cells=1, images=[s.sandbox().image.digest]) if whole else s.parent(cells=3)
    compared = e.CellCompared(cell=s.cell_id(1), original="a", verdict="same")
    await record.append("c", s.started(parent=parent), s.sandbox(), *s.ran(1), compared)
    sheet = json.loads(await record.notebook("c"))["cells"][0]["source"]
    assert parent.head in sheet
    assert ("cells: 1 same." if whole else "cells: 1 same, **2 not reached**.") in sheet
    assert ("another image" in sheet) != whole


async def test_an_input_that_nothing_opened_is_named_however_many_there_are(record):
    names = [f"{n}.csv" for n in range(9)]
    job = s.ran(1, opened=names[:-1], rows=s.read(*names[:-1]))
    rows = (await answers(record, s.sandbox(), *map(s.uploaded, names), *job))[2]
    assert "`8.csv`: 3 rows in the file. **No cell reported opening it**" in rows


@pytest.mark.parametrize("features", [["unparseable"], []], ids=["new", "of an earlier release"])
async def test_the_sheet_counts_an_inputs_unreadable_values(record, features):
    price = {"name": "price", "type": "decimal", "unparseable": 1531}
    price["examples"] = [{"line": 7, "value": "ask"}]
    summary = {"format": "csv", "rows": 5000, "columns": [price], "features": features}
    added = s.uploaded().model_copy(update={"summary": summary})
    rows = (await answers(record, s.sandbox(), added, *s.ran(1)))[2]
    told = "**1,531 unreadable values** (such as `ask` in column `price`, line 7)"
    assert (told in rows) == bool(features)


async def test_the_four_answers_of_a_good_job(record):
    rows = s.read("invoices.csv", rows=10_000)
    job = s.ran(1, opened=["invoices.csv"], files=[s.stored()], rows=rows)
    found = await answers(record, s.sandbox(), s.uploaded(rows=10_000), *job, s.downloaded())
    assert [found[n].startswith("**Yes.**") for n in (0, 1, 3)] == [True] * 3
    assert "`invoices.csv`: 10,000 rows in the file, 10,000 read." in found[2]
    assert s.sandbox().image.digest in found[2]
    assert s.sha(s.EXCEPTIONS) in found[3]


def mounts(**read_only):
    paths = {"inputs": "/inputs", "below": "/inputs/below"}
    return [e.Mount(path=paths[key], type="x", read_only=value) for key, value in read_only.items()]


OPENS = s.ran(1, opened=["invoices.csv"], files=[s.stored()], rows=s.read("invoices.csv"))


@pytest.mark.parametrize(
    ("question", "events", "start"),
    [
        *[(question, [], "**Not shown.**") for question in range(4)],
        (0, [s.sandbox(), s.sandbox(mounts=mounts(inputs=False))], "**No.**"),
        (0, [s.sandbox(mounts=mounts(inputs=True, below=False))], "**No.**"),
        (0, [s.sandbox(mounts=[])], "**Not shown.**"),
        (1, [s.sandbox(), s.sandbox(routes=["0.0.0.0/0 on eth0"])], "**No.**"),
        (2, [s.sandbox(), s.uploaded(), *s.ran(1)], "**Not shown.**"),
        (2, [s.sandbox(), s.uploaded(rows=None), *OPENS], "**Not shown.**"),
        (2, [s.sandbox(), s.uploaded(), *OPENS, s.uploaded(content=b"")], "**Not shown for every"),
        (3, [*OPENS], "**Not shown.**"),
        (3, [*OPENS, s.downloaded(), s.downloaded(content=b"other")], "**No.**"),
    ],
)
async def test_the_sheet_says_no_or_not_shown_when_that_is_true(record, question, events, start):
    assert (await answers(record, *events))[question].startswith(start)


async def test_the_sheet_stays_short(record):
    sheet = (await cells(record, s.sandbox(), *(s.uploaded(f"{n}.csv") for n in range(200))))[0]
    assert len(sheet["source"]) < 3000
    assert "and 194 more" in sheet["source"]


@given(st.lists(st.sampled_from([*MARKUP.split(" "), *" ._:-*#>~é1a"]), min_size=1).map("".join))
@example(MARKUP)
def test_users_text_is_shown_as_it_is(text):
    text = f"a{text[:300]}a"
    for view in VIEWERS:
        for written in (markdown.code(text), markdown.prose(text)):
            page = Page(view(written))
            assert page.tags <= {"p", "code"}
            assert page.text.strip() == text
            assert not set("$\\|@") & set(written)


def test_invisible_characters_and_cuts_are_made_visible():
    assert Page(markdown.code("a\n\u202eb")).text == "a\\n\\u202eb"
    assert markdown.code("x" * 1000).endswith("(600 more characters)")


def marked(value, fixed):
    if isinstance(value, dict):
        return {key: v if key in fixed else marked(v, fixed) for key, v in value.items()}
    if isinstance(value, list):
        return [marked(inner, fixed) for inner in value]
    return f"{value}\n\n{MARKUP}" if isinstance(value, str) else value


async def test_no_text_in_any_event_becomes_markup(record):
    fixed = {"type", "cell", "status", "variables", "verdict", "action", "decision", "outcome"}
    fixed |= {"kind", "relation", "limits_by", "outputs", "mounts", "role"}
    await record.append(
        "c", *(type(event)(**marked(event.model_dump(), fixed)) for event in s.everything())
    )
    shown = json.loads(await record.notebook("c"))["cells"]
    text = "\n\n".join(cell["source"] for cell in shown if cell["cell_type"] == "markdown")
    for view in VIEWERS:
        page = Page(view(text))
        own = {"h1", "h4", "p", "ul", "li", "code", "pre", "strong", "hr", "blockquote"}
        assert page.tags == own
        assert page.text.count(MARKUP) > 40
    assert not set("$\\@") & set(text)
