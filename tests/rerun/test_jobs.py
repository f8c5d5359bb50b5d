"""From a chat's file to its sources, to a job, and to next week's file."""

import asyncio
import json
import re
import shlex
import signal
from pathlib import Path

import nbformat
import openpyxl
import pytest
from click.testing import CliRunner

from kernelgateway.cli import main
from kernelgateway.cli.running import recorded
from kernelgateway.conversation.rerun.steps import cells_of, steps_of
from kernelgateway.evidence.verify_file import open_verified
from tests.cli.commands import Shell
from tests.talks import Talk, bundled

HERE = Path(__file__).parent
CELLS = re.split(r"(?m)^# %%.*\n", (HERE / "week.ipy").read_text())[1:]
SALES = 'id,region,amount\n1,north ,"1,200"\n2,South,850\n3,North,50\n'
NEXT_WEEK = 'id,region,amount\n7,east,"2,000"\n7,east,"2,000"\n8,South,5\n'

pytestmark = pytest.mark.slow


async def command(line):
    words = [*shlex.split(line), "--backend", "local"]
    return await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)


async def prints(line, *lines):
    """Runs a command, which must print these lines, in their order."""
    result = await command(line)
    printed = iter(result.output.split("\n"))
    assert all(line in printed for line in lines), result.output
    return result


def words_of(path):
    cells = json.loads(Path(path).read_bytes())["cells"]
    return [cell["source"] for cell in cells if cell["cell_type"] == "markdown"]


def numbers_in(path):
    return [int(number) for number in re.findall(r"# Cell (\d+)", Path(path).read_text())]


@pytest.fixture(scope="module")
async def week(core):
    async with await Talk.start(core, "rolling_back") as talk:
        await talk.upload("sales.csv", SALES.encode())
        await talk.upload("targets.csv", b"region,target\nNorth,1\n")
        results = [await talk.run(code) for code in CELLS]
        assert [n for n, result in enumerate(results, 1) if result.status != "ok"] == [2, 8]
    return talk.conversation.id


@pytest.fixture
async def desk(core, week, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELGATEWAY_DATA_DIR", str(tmp_path / "data"))
    await bundled(core.record, week, "chat.zip")
    Path("next-week.csv").write_text(NEXT_WEEK)


async def test_a_job_has_no_dead_end_and_cleans_next_weeks_file(desk):
    result = await prints(
        "extract chat.zip --file totals.csv --out job.py",
        "Proved: in a new sandbox, 6 cells (2, 4, 5, 7, 9, 10) made totals.csv again, "
        "byte for byte.",
        "It leaves out 10 cells:",
        "  Cell 6: sales.describe()",
        "Saved job.py. To run it on new files:",
        "  kernelgateway run job.py --input sales.csv=NEW_FILE --out results",
    )
    assert result.exit_code == 0
    assert re.search(r"That run is the conversation [\w-]{8,}\.", result.output)
    assert numbers_in("job.py") == [2, 4, 5, 7, 9, 10]
    assert "Amount" not in Path("job.py").read_text()
    run = "run job.py --input sales.csv=next-week.csv --out results"
    assert (await prints(run, "Saved results/totals.csv")).exit_code == 0
    assert Path("results/totals.csv").read_text() == "region,amount\nEast,2000.0\nSouth,5.0\n"

    again = "extract chat.zip --file totals.csv --out job.py"
    assert (await command(again)).exit_code == 0
    edited = Path("job.py").read_text() + "print('done')\n"
    Path("job.py").write_text(edited)
    result = await command(again)
    assert result.exit_code == 2 and "has been edited" in result.output
    assert Path("job.py").read_text() == edited


async def test_a_job_may_be_a_notebook_and_its_workbook_may_have_new_timestamps(desk):
    result = await command("extract chat.zip --file report.xlsx --out job.ipynb")
    assert result.exit_code == 0 and "Widening" not in result.output
    nbformat.validate(nbformat.read("job.ipynb", 4))
    assert numbers_in("job.ipynb") == [2, 4, 5, 7, 9, 13, 14, 15]
    await command("run job.ipynb --input sales.csv=next-week.csv --out results")
    rows = list(openpyxl.load_workbook("results/report.xlsx").active.values)
    assert rows == [("East", 2000), ("South", 5)]


async def test_a_failed_proof_widens_the_job_by_just_what_it_needs(core, desk):
    async with await Talk.start(core) as talk:
        await talk.upload("listed.txt", b"")
        for code in (
            "import decimal; decimal.getcontext().prec = 3",
            "unrelated = 1",
            "for prices in [[1], [2]]:\n    note = '''a\n b'''\n    assert prices == [1]",
            "import decimal, os\nwith open('third.txt', 'w') as file:\n"
            "    print(decimal.Decimal(1) / 3, prices, note, os.listdir('/inputs'), file=file)",
        ):
            await talk.run(code)
    await bundled(core.record, talk.conversation.id, "other.zip")
    result = await command("extract other.zip --file third.txt --out job.py")
    assert result.exit_code == 0 and "Widening" in result.output, result.output
    assert numbers_in("job.py") == [1, 3, 4]
    assert "--input listed.txt=NEW_FILE" in result.output


async def test_a_cell_that_exits_early_does_not_end_the_job(core, desk):
    async with await Talk.start(core) as talk:
        await talk.ok("import sys\nrate = 2\nsys.exit(0)\nrate = 3")
        await talk.ok("'A docstring.'\nimport asyncio; await asyncio.sleep(0)\nnet = 21;")
        await talk.ok("print(net * rate, file=open('gross.txt', 'w'))")
    await bundled(core.record, talk.conversation.id, "other.zip")
    result = await command("extract other.zip --file gross.txt --out job.py")
    assert result.exit_code == 0 and "Widening" not in result.output, result.output
    job = Path("job.py").read_text()
    assert "# Cell 1, up to line 3," in job and "# Cell 2\n" in job and "exit" not in job


@pytest.mark.parametrize(
    ("line", "sign_of_work", "told"),
    [
        ("extract slow.zip --file late.txt --out job.py", "late.txt comes", "no job was written"),
        ("replay slow.zip", "Cell 1: same", "the replay is not complete"),
    ],
)
async def test_ctrl_c_ends_a_proof_or_a_replay(core, tmp_path, line, sign_of_work, told):
    async with await Talk.start(core) as talk:
        await talk.ok("import time")
        await talk.ok("time.sleep(2); print(1, file=open('late.txt', 'w'))")
    await bundled(core.record, talk.conversation.id, tmp_path / "slow.zip")

    def interrupted():
        with Shell(tmp_path).process(*line.split(), "--backend", "local") as process:
            assert any(printed.startswith(sign_of_work) for printed in process.stdout)
            process.send_signal(signal.SIGINT)
            return process.communicate()[1], process.returncode

    assert await asyncio.to_thread(interrupted) == (f"Interrupted: {told}.\n", 130)
    assert not (tmp_path / "job.py").exists()


async def test_a_notebooks_outputs_wait_on_disk_until_their_cell_runs(desk):
    options = {"inputs": (), "keys": (), "variables": (), "backend": None, "config": None}
    with recorded.opened(Path("chat.zip"), data_dir=Path("data"), **options) as source:
        held = [e.event for e in source.verified.entries if e.event.type == "cell_finished"]
        assert held and not any(result.outputs or result.text for result in held)
        loaded = [(await source.load(cell)).finished.outputs for cell in cells_of(source.steps)]
    with open_verified(Path("chat.zip"), ()) as (whole, _):
        assert any(loaded) and loaded == [
            c.finished.outputs for c in cells_of(steps_of(whole.entries))
        ]


GUARDED = [
    "import datetime, pandas as pd\n"
    "sales = pd.read_csv('/inputs/sales.csv')\n"
    "targets = pd.read_csv('/inputs/targets.csv')",
    "month = 'December'",
    "class Cleaner:\n"
    "    def __init__(self, table): self.table = table\n"
    "    def cap(self): self.table.loc[self.table.amount > 5000, 'amount'] = 5000\n"
    "cleaner = Cleaner(sales)",
    "cleaner.cap()",
    "refunds = sales[sales.amount < 0]",
    "assert refunds.empty, 'a refund'",
    "assert len(pd.read_csv('/inputs/other.csv')) == 1",
    "total = pd.to_numeric(sales.amount, errors='coerce').sum()\n"
    "with open('total.txt', 'w') as file:\n"
    "    print(month, total, datetime.datetime.now(), sep='|', file=file)",
    "assert total < 9000, 'too much'",
]


async def test_a_job_keeps_its_guards_and_runs_on_a_gateway_unless_a_layout_changed(
    core, desk, gateway, monkeypatch
):
    Path("sales.csv").write_text("id,amount\n1,1200\n2,850\n")
    async with await Talk.start(core) as talk:
        await talk.upload("sales.csv", Path("sales.csv").read_bytes())
        for name in ("targets.csv", "other.csv"):
            await talk.upload(name, f"{name}\n1\n".encode())
        for code in GUARDED:
            await talk.ok(code)
    Path("chat.ipynb").write_bytes(await core.record.notebook(talk.conversation.id))
    result = await command("extract chat.ipynb --file total.txt --input sales.csv --out job.py")
    assert result.exit_code == 0 and "byte for byte" in result.output, result.output
    assert numbers_in("job.py") == [1, 2, 3, 4, 5, 6, 8, 9]
    assert "It leaves out 1 cell:\n  Cell 7: assert len(" in result.output
    assert "run job.py --input sales.csv=NEW_FILE --out" in result.output
    assert "you can set: month." in result.output

    async def next_month(amounts, *more, code, token=gateway.token):
        monkeypatch.setenv("KERNELGATEWAY_TOKEN", token)
        Path("sales.csv").write_text("id,amount\n" + "".join(f"1,{n}\n" for n in amounts))
        line = f"run job.py --input sales.csv --param month=January --url {gateway.url} --out out"
        result = await asyncio.to_thread(CliRunner().invoke, main, [*line.split(), *more])
        assert result.exit_code == code, result.output
        return result.output, Path("out/total.txt").read_text().split("|")[:2]

    said, figures = await next_month([7000, 1], code=0)
    assert figures == ["January", "5001"]
    conversation = re.search(r"as the conversation (\S+)\.", said)[1]
    metadata = gateway.http.get(f"/v1/conversations/{conversation}").json()["metadata"]
    assert metadata == {"script": "job.py", "parameters": {"month": "January"}}

    said, kept = await next_month(['"1,200"', 850], code=1)
    assert "had plain numbers" in said and "Nothing ran." in said and kept == figures
    assert "Stale out/total.txt" in said
    for amounts, guard in (([-1], "a refund"), ([5000, 5000], "too much")):
        said, kept = await next_month(amounts, code=1)
        assert f"AssertionError: {guard}" in said and kept == figures
    agent = gateway.make_token("scheduler", ["agent"])
    said, figures = await next_month([1.5, 2.25], "--accept-changes", code=0, token=agent)
    assert "from integer to decimal" in said and figures == ["January", "3.75"]
    assert "Stale out/notebook.ipynb" in said and "lacks the role reviewer" in said


async def test_without_a_proof_no_job_is_written(core, desk):
    async with await Talk.start(core) as talk:
        await talk.ok(CELLS[-1])
    await bundled(core.record, talk.conversation.id, "other.zip")
    result = await command("extract other.zip --file ticket.txt --out job.py")
    assert result.exit_code == 1 and "No job was written" in result.output
    assert not Path("job.py").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--file total.csv --out job.py", "The files are: 'totals.csv', 'chart.pdf'"),
        ("--file totals.csv --out chat.zip", "would overwrite"),
        ("--file totals.csv --out job.py --input sales.csv=next-week.csv", "not the recorded"),
    ],
)
async def test_a_bad_request_is_refused_before_anything_runs(desk, arguments, words):
    result = await command(f"extract chat.zip {arguments}")
    assert result.exit_code == 2 and words in result.output
    assert not Path("data").exists()


async def test_new_figures_are_no_failure_but_a_renamed_column_stops_the_replay(desk):
    good = "replay chat.zip --input sales.csv=next-week.csv --stop-on-failure --out week"
    result = await command(good)
    assert result.exit_code == 0 and "Suspect" not in result.output
    assert "Cell 10: different" in result.output
    assert "These inputs are still the recorded ones: targets.csv." in result.output

    Path("renamed.csv").write_text(NEXT_WEEK.replace("amount", "net"))
    result = await prints(
        good.replace("next-week", "renamed"),
        "  Warning: Column 'amount' is gone.",
        "Not made: totals.csv.",
        "Stale week/totals.csv (from an earlier run)",
    )
    assert result.exit_code == 1 and "Cell 1:" not in result.output

    result = await command(good.replace("next-week", "renamed") + "-2 --accept-changes")
    assert result.exit_code == 1 and "Cell 4:" not in result.output
    assert "Cell 3 is the first new failure. 13 later cells did not run." in result.output
    assert "**Cell 3 is a new failure.**" in words_of("week-2/notebook.ipynb")[0]


async def test_files_made_after_a_new_failure_are_marked(desk):
    Path("bad.csv").write_text(NEXT_WEEK + "9,West,n.a.\n")
    result = await command("replay chat.zip --input sales.csv=bad.csv --out week")
    assert result.exit_code == 1
    assert "Suspect week/totals.csv (made after the failure in cell 5" in result.output
    assert re.findall(r"(?m)^Saved (.*)", result.output) == ["week/notebook.ipynb"]
    sheet, *notes = words_of("week/notebook.ipynb")
    assert "Do not rely on what was made after it: `totals.csv`" in sheet
    marked = [note for note in notes if "**Made after the new failure in cell 5.**" in note]
    assert marked[0].startswith("> **Cell 10 ")


async def test_documents_that_are_made_again_are_equivalent(core, desk):
    async with await Talk.start(core) as talk:
        await talk.ok(
            "import docx, fpdf, pptx.chart.data, xlsxwriter, zipfile, matplotlib.pyplot as plt\n"
            "from reportlab.pdfgen.canvas import Canvas\n"
            "plt.plot([1, 2], 'o'); plt.savefig('m.pdf'); plt.savefig('m.svg'); plt.close()\n"
            "canvas = Canvas('r.pdf'); canvas.drawString(9, 9, 'a'); canvas.save()\n"
            "pdf = fpdf.FPDF(); pdf.add_page(); pdf.output('f.pdf')\n"
            "docx.Document().save('a.docx'); xlsxwriter.Workbook('a.xlsx').close()\n"
            "deck = pptx.Presentation(); data = pptx.chart.data.CategoryChartData()\n"
            "data.categories = ['a']; data.add_series('s', [1])\n"
            "deck.slides.add_slide(deck.slide_layouts[6]).shapes.add_chart(51, 0, 0, 9, 9, data)\n"
            "deck.save('a.pptx')\n"
            "with zipfile.ZipFile('all.zip', 'w') as pack:\n"
            "    for name in ('m.pdf', 'a.pptx'): pack.write(name)"
        )
    await bundled(core.record, talk.conversation.id, "other.zip")
    result = await command("replay other.zip")
    assert result.exit_code == 0 and "Cell 1: equivalent" in result.output, result.output


async def test_the_notebook_names_a_files_sources_and_an_input_that_was_replaced(core):
    async with await Talk.start(core) as talk:
        old = await talk.upload("a.txt", b"1")
        await talk.upload("b.txt", b"2")
        await talk.ok("rows = [open('/inputs/a.txt').read()]; alias = rows")
        await talk.ok("other = open('/inputs/b.txt').read()")
        await talk.conversation.suspend()
        await talk.ok("alias.append('x')")
        await talk.upload("a.txt", b"3")
        await talk.ok("print(rows, file=open('old.txt', 'w'))")
        await talk.ok("print(open('/inputs/a.txt').read(), file=open('new.txt', 'w'))")
    cells = json.loads(await core.record.notebook(talk.conversation.id))["cells"]
    sheet, *notes = (cell["source"] for cell in cells if cell["cell_type"] == "markdown")
    *_, stale, fresh = (note for note in notes if "Sources" in note)
    assert (
        f"cells 1, 3, 4, and `a.txt` (SHA-256 `{old.sha256[:12]}`…, **since replaced**)." in stale
    )
    assert "cell 5, and `a.txt`" in fresh and "replaced" not in fresh
    assert "since replaced**: `old.txt` (from `a.txt`)." in sheet
    assert "Openings were seen by the supervisor" in sheet
