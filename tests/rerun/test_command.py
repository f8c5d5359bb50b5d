import asyncio
import hashlib
import io
import json
import re
import tomllib
from pathlib import Path

import openpyxl
import pytest
from click.testing import CliRunner

from kernelgateway import events
from kernelgateway.cli import main
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Invalid
from kernelgateway.evidence.bundle import open_bundle
from kernelgateway.evidence.verify import verify
from kernelgateway.policy.operations import Total, code_for
from kernelgateway.record.record import Record
from kernelgateway.rerun.replay_inputs import RecordedFiles
from kernelgateway.settings import Settings
from tests.rerun import tickets
from tests.talks import CALLER, Talk, bundled

MANUAL = (Path(__file__).parents[2] / "docs/variables.md").read_text()
OPERATION = Total(operation="total", input="invoices.csv", columns=["amount"])
TOTAL = code_for(OPERATION)
APPROVED = "eval('total')"
# As in the profiles of the gateway that made the record.
SHARED_LIMITS = "limits.quiet_seconds = 3600\nlimits.rollback_bytes = 0\n"


async def replay(*arguments):
    words = ["replay", *map(str, arguments), "--backend", "local"]
    return await asyncio.to_thread(CliRunner().invoke, main, words, catch_exceptions=False)


def events_in(path, kind, keys=()):
    entries = verify(Path(path).read_bytes(), keys=keys).entries
    return [entry.event for entry in entries if isinstance(entry.event, kind)]


def sheet_of(path):
    return json.loads(Path(path).read_bytes())["cells"][0]["source"]


@pytest.fixture(scope="module")
async def recorded(core):
    async with await Talk.start(core, "tools") as talk:
        await talk.ok("import pandas as pd")
        await talk.upload("invoices.csv", b"id,amount\na,1200\nb,850\n")
        await talk.ok(
            "amounts = pd.read_csv('/inputs/invoices.csv').amount\n"
            "total = int(pd.to_numeric(amounts, errors='coerce').sum())\ntotal"
        )
        # A replay within the same second would give the workbook the same time of creation.
        await talk.ok(
            "import secrets\nwith pd.ExcelWriter('total.xlsx') as writer:\n"
            "    pd.Series([total]).to_excel(writer)\n"
            "    writer.book.properties.created = pd.Timestamp(secrets.randbits(30), unit='s')\n"
            "print(total, file=open('t', 'w'))"
        )
        await talk.ok("[tools.ticket()['number'] for _ in range(2)]")
        await talk.conversation.execute(CALLER, Cell(TOTAL, operation=OPERATION))
        await tickets.approve(talk, await talk.run(APPROVED), APPROVED)
    return talk.conversation.id


@pytest.fixture
async def desk(core, recorded, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNELGATEWAY_DATA_DIR", str(tmp_path / "unused"))
    Path("notebook.ipynb").write_bytes(await core.record.notebook(recorded))
    await bundled(core.record, recorded, "bundle.zip")
    return tmp_path


async def test_a_notebook_replays_from_the_folder_of_a_running_gateway(core, recorded, desk):
    Path("data").symlink_to(core.settings.data_dir)
    Path("gateway.toml").write_text(
        f'[profiles.tools]\n{SHARED_LIMITS}limits.wall_seconds = 45\npolicy.rules.eval = "approve"'
    )
    issued = len(tickets.issued)
    options = "--data-dir data --out again --config gateway.toml"
    result = await replay("notebook.ipynb", *options.split())
    assert result.exit_code == 0
    assert (
        "Cell 1: same.\nCell 2: same.\n"
        "Cell 3: equivalent. Only embedded timestamps or ids differ in 'total.xlsx'.\n"
    ) in result.stdout
    assert "6 cells: 5 same, 1 equivalent." in result.stdout
    assert result.stdout.startswith("A gateway is using data")
    assert len(tickets.issued) == issued
    keys = [core.record.public_key_pem]
    (opening,) = events_in("again/notebook.ipynb", events.ConversationStarted, keys)
    assert (opening.parent.relation, opening.parent.conversation) == ("replay", recorded)
    assert opening.tenant == CALLER.tenant
    assert Path("again/t").read_text() == "2050\n"


async def test_a_bundle_runs_elsewhere_on_a_new_file_whose_changes_come_first(desk):
    new = b'id,amount\na,"1,200"\nb,850\nc,0.00\n'
    Path("week-2.csv").write_bytes(new)
    Path("gateway.toml").write_text(
        f'[profiles.default]\n{SHARED_LIMITS}policy.rules.eval = "approve"'
    )
    options = "--input week-2.csv --data-dir data --out this-week --config gateway.toml"
    result = await replay("bundle.zip", *options.split(), "--calls", "recorded")
    assert result.exit_code == 1
    assert result.stdout.startswith("The input invoices.csv is now week-2.csv.\n  Warning:")
    for line in (
        "Column 'amount' had plain numbers, and now has numbers with the thousands separator ','.",
        "Cell 2: different. It differs in the value.",
        "the value (- recorded, + now):\n      - 2050\n      + 850\n",
        "The settings have no profile 'tools'",
        "The limits differ: wall_seconds 45 -> 60.",
        "so anyone could have made it",
        "the file 't' (- recorded, + now):\n      - 2050\n      + 850\n",
        "Cell 4: same.",
        "results mix this new file with old data",
        "Suspect this-week/t (an input's layout changed)",
    ):
        assert line in result.stdout
    (added,) = events_in("this-week/notebook.ipynb", events.InputAdded)
    assert (added.name, added.sha256) == ("invoices.csv", hashlib.sha256(new).hexdigest())
    (compared,) = events_in("this-week/notebook.ipynb", events.InputCompared)
    printed = re.findall(r"^  Warning: (.*)", result.stdout, re.MULTILINE)
    assert compared.changes == printed
    sheet = sheet_of("this-week/notebook.ipynb")
    assert "**Warning** on `invoices.csv`: Column 'amount' had plain numbers" in sheet
    assert "different**" in sheet and "not reached" not in sheet and "another image" not in sheet
    # The approval is that of a gateway whose key is unknown here.
    last = events_in("this-week/notebook.ipynb", events.CellFinished)[-1]
    assert (last.status, last.error.name) == ("denied", "ApprovalNeeded")
    assert len(list(Path("data/notebooks").glob("*/*.ipynb"))) == 1


async def test_a_live_replay_makes_real_calls_and_says_whose_data_moved(core, desk):
    async with await Talk.start(core, "tools") as talk:
        await talk.upload("n.csv", b"n\n1\n")
        await talk.ok("rate = tools.rate()")
        await talk.ok("rate = tools.rate(); ticket = tools.ticket()")
    Path("chat.ipynb").write_bytes(await core.record.notebook(talk.conversation.id))
    Path("key.pem").write_bytes(core.record.public_key_pem)
    Path("n.csv").write_text("n\n2\n")
    tools = (
        f"tools.{name}.entry_point = 'tests.rerun.tickets:{name}'" for name in ("rate", "ticket")
    )
    Path("gateway.toml").write_text("\n".join(["[profiles.tools]", *tools]))
    issued = len(tickets.issued)
    live = "--input n.csv --calls live --key key.pem --config gateway.toml --stop-on-failure"
    result = await replay("chat.ipynb", *live.split(), "--out", "out")
    assert result.exit_code == 0, result.output
    assert len(tickets.issued) == issued + 1
    assert "Cell 1: same.\nCell 2: different. The data moved in call 2 (ticket)." in result.stdout
    assert "Their data moved in cell 2." in result.stdout and "old data" not in result.stdout
    assert {call.outcome for call in events_in("out/notebook.ipynb", events.CallFinished)} == {"ok"}


async def test_a_workbooks_other_sheets_pass_neither_for_counted_nor_for_unchanged(core, desk):
    def workbook(february):
        book, file = openpyxl.Workbook(), io.BytesIO()
        for sheet, amount in ((book.active, 1), (book.create_sheet("February"), february)):
            for row in (["id", "amount"], ["a", amount]):
                sheet.append(row)
        book.save(file)
        return file.getvalue()

    async with await Talk.start(core) as talk:
        await talk.upload("year.xlsx", workbook(2))
        await talk.ok("open('/inputs/year.xlsx', 'rb').close()")
    Path("year.ipynb").write_bytes(await core.record.notebook(talk.conversation.id))
    assert "other sheets not counted" in sheet_of("year.ipynb")
    assert "Every input's rows" not in sheet_of("year.ipynb")
    Path("year.xlsx").write_bytes(workbook("1,200"))
    result = await replay("year.ipynb", "--input", "year.xlsx")
    assert "Warning: Only one sheet of the workbook was compared." in result.stdout


async def crafted(core, recorded, profile, *cells):
    """Anyone can sign a record with a key of their own."""
    opening, sandbox = (entry.event for entry in (await core.record.entries(recorded))[:2])
    image = sandbox.image.model_copy(update={"digest": "sha256:old", "python": "3.0\x1b[2J"})
    record = Record(Path("forge"))
    await record.append(
        "crafted",
        opening.model_copy(update={"profile": profile}),
        sandbox.model_copy(update={"image": image}),
    )
    for number, (code, more) in enumerate(cells):
        output = {"output_type": "stream", "name": "stdout", "text": "\x1b]0;x\x07[red]\nCell 9:"}
        await record.append(
            "crafted",
            events.CellSubmitted(
                cell=f"c{number}", caller="a", model=None, code=code, timeout=9, **more
            ),
            events.CellStarted(cell=f"c{number}", seed=None),
            events.CellFinished(cell=f"c{number}", status="ok", variables="kept", outputs=[output]),
        )
    Path("crafted.ipynb").write_bytes(await record.notebook("crafted"))
    await record.close()
    return "crafted.ipynb"


async def test_a_crafted_notebook_runs_only_operations_on_such_a_profile(core, recorded, desk):
    Path("gateway.toml").write_text("[profiles.fixed]\noperations_only = true")
    notebook = await crafted(
        core,
        recorded,
        "fixed",
        ("open('proof', 'w') # \x1b[31m", {"operation": "total"}),
        (TOTAL, {"operation": "total", "executed": "open('proof', 'w')"}),
    )
    result = await replay(notebook, "--config", "gateway.toml")
    assert result.exit_code == 1
    (saved,) = desk.glob("replay-*/*")
    first, second = events_in(saved, events.CellFinished)
    assert (first.status, second.error.name, second.files) == ("denied", "TableError", [])
    assert "sha256:old was recorded" in result.stdout and "python 3.0\\x1b[2J ->" in result.stdout
    assert "- \\x1b]0;x\\x07[red]\n      - Cell 9:" in result.stdout
    assert "\x1b" not in result.output


async def test_what_would_stop_a_replay_is_refused_before_anything_runs(core, recorded, desk):
    Path("edited.ipynb").write_text(Path("notebook.ipynb").read_text().replace("2050", "2051"))
    Path("week-2.csv").write_text("a\n1\n")
    Path("small.toml").write_text("[profiles.tools]\nlimits.input_bytes = 5")
    Path("key.pem").write_bytes(core.record.public_key_pem)
    for arguments, told in (
        (["edited.ipynb"], "does not verify"),
        ([await crafted(core, recorded, "default"), "--key", "key.pem"], "not trusted"),
        (["notebook.ipynb"], "not in the data folder"),
        (["notebook.ipynb", "--input", "week-2.csv", "--calls", "recorded"], "reply to cell 4"),
        (["bundle.zip", "--input", "week-2.csv"], "Add --calls live"),
        (["bundle.zip", "--calls", "live"], "Anyone could have made"),
        (["bundle.zip", "--calls", "live", "--key", "key.pem"], "needs the profile 'tools'"),
        (["bundle.zip", "--input", "absent.csv"], "does not exist"),
        (["bundle.zip", "--input", "other.csv=week-2.csv"], "inputs are: 'invoices.csv'"),
        (["bundle.zip", "--config", "small.toml"], "limits.input_bytes"),
    ):
        result = await replay(*arguments)
        assert result.exit_code == 2 and told in result.output, result.output
    assert not Path("unused").exists()


def test_an_input_is_matched_by_name_before_hash_and_never_by_a_guess(tmp_path, monkeypatch):
    def digest(text):
        return hashlib.sha256(text.encode()).hexdigest()

    def replacements(*arguments):
        facts = {"caller": "a", "size": 1, "scan": {"verdict": "clean"}, "summary": None}
        steps = [
            events.InputAdded(name=name, sha256=digest(text), **facts)
            for name, text in (("now.csv", "week 2"), ("before=.csv", "week 1"))
        ]
        files = RecordedFiles(steps, None, tmp_path, tmp_path)
        files.take(arguments)
        return files.replacements

    monkeypatch.chdir(tmp_path)
    for name, text in (("before=.csv", "week 2"), ("copy", "week 2"), ("new", "week 3")):
        Path(name).write_text(text)
    assert replacements("copy") == {}
    assert replacements("before=.csv") == {"before=.csv": digest("week 2")}
    assert replacements("before=.csv=new") == {"before=.csv": digest("week 3")}
    with pytest.raises(Invalid, match="--input NAME=new"):
        replacements("new")
    with pytest.raises(Invalid, match="Two files"):
        replacements("before=.csv", "before=.csv=new")


def test_the_manuals_settings_turn_recovery_on():
    (text,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert Settings.model_validate(tomllib.loads(text)).profiles["default"].recover_variables


async def test_a_folder_of_inputs_comes_from_a_bundle_or_is_replaced_whole(core, desk):
    async with await Talk.start(core) as talk:
        for name in ("2024/jan.csv", "2024/q2/apr.csv"):
            await talk.upload(name, b"1")
        await talk.ok("print(open('/inputs/2024/jan.csv').read(), end=' is the figure')")
    await bundled(core.record, talk.conversation.id, "year.zip")
    Path("2025/q2").mkdir(parents=True)
    Path("2025/jan.csv").write_text("7")

    with open_bundle(Path("year.zip")) as bundle:
        entries = verify(bundle.notebook, keys=()).entries
    steps = [entry.event for entry in entries if isinstance(entry.event, events.InputAdded)]
    for argument in ("2025/jan.csv", "2024/jan.csv=2025/jan.csv"):
        files = RecordedFiles(steps, None, Path(), Path())
        files.take([argument])
        assert list(files.replacements) == ["2024/jan.csv"]
    for argument, told in (
        ("2024=2025", "lacks recorded inputs: '2024/q2/apr.csv'"),
        ("2025", "has files that the record does not: 'jan.csv'"),
        ("2024=2025/jan.csv", "is a folder of inputs"),
    ):
        with pytest.raises(Invalid, match=told):
            RecordedFiles(steps, None, Path(), Path()).take([argument])

    Path("2025/q2/apr.csv").write_text("1")
    result = await replay("year.zip", "--input", "2024=2025", "--out", "out")
    assert "The input 2024/jan.csv is now 2025/jan.csv." in result.stdout, result.output
    (finished,) = events_in("out/notebook.ipynb", events.CellFinished)
    assert finished.text == "7 is the figure"
