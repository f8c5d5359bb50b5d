"""`kernelgateway demo`: the invoice job through the real server, checked from the outside."""

import asyncio
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

import click

from kernelgateway.cli import options
from kernelgateway.cli.embedded import embedded
from kernelgateway.cli.running import demo_job
from kernelgateway.cli.running.run import save_notebook
from kernelgateway.cli.terminal import fail, one_line, say
from kernelgateway.client import AsyncConversation
from kernelgateway.events import SandboxStarted
from kernelgateway.evidence.verify import VerificationError, verify
from kernelgateway.rerun.out_folder import OutFolder
from kernelgateway.settings import Settings, load_settings

# Someone who watches gets time to read each turn.
_PAUSE_SECONDS = 0.8


@click.command("demo")
@options.folder(
    "--out",
    default="demo-output",
    show_default=True,
    help="Where its files go. Its record goes to data/ in there.",
)
@options.backend
@options.config
def command(out: Path, backend: str | None, config: Path | None) -> None:
    """Watch a scripted agent check 10,000 invoices in a sandbox. No model or account is needed.

    Exits with 0 only when its answers are right and its notebook verifies.
    """
    settings = load_settings(config, {"backend": backend, "data_dir": out / "data"})
    folder = OutFolder(out, spared=[settings.data_dir])
    with folder.saving(succeeded=True):
        asyncio.run(_demonstrate(settings, folder))


async def _demonstrate(settings: Settings, folder: OutFolder) -> None:
    say(f"A scripted agent checks {demo_job.ROWS:,} made-up invoices in a sandbox.", bold=True)
    invoices = demo_job.make_invoices()
    source = folder.save("invoices.csv", invoices)
    async with embedded(settings, "default", settings.profiles["default"]) as client:
        starting = client.start(model="scripted agent", metadata={"job": "invoice demo"})
        async with await starting as conversation:
            added = await conversation.upload(invoices, "invoices.csv")
            say(f"It uploads {added.path}: {added.size:,} bytes, SHA-256 {added.sha256[:16]}.")
            await conversation.add_message("user", demo_job.QUESTION)
            printed = await _converse(conversation)
            await _answer(conversation, printed)
            exceptions = folder.save(
                demo_job.EXCEPTIONS, await conversation.read(demo_job.EXCEPTIONS)
            )
            chart = folder.save(demo_job.CHART, await conversation.read(demo_job.CHART))
        notebook = await save_notebook(conversation, folder)
        key = folder.save("public-key.pem", await client.signing_key())
        moved = client.data_dir != settings.data_dir.absolute()
        data_dir = client.data_dir if moved else settings.data_dir

    say("\nChecked outside the sandbox", bold=True)
    total, repeated = demo_job.net_amount(invoices), demo_job.repeated_rows(invoices)
    _check(f"Net amount: {total}" in printed, f"Python's csv and decimal give {total}")
    _check(
        demo_job.rows_of(exceptions.read_bytes()) == repeated,
        f"{exceptions.name} has just the {len(repeated)} rows whose number is repeated",
    )
    _check_notebook(notebook, key, [source, exceptions, chart])

    say("\nSaved", bold=True)
    for path in (exceptions, chart, notebook):
        say(f"  {one_line(path)}")
    say("\nNext: verify the notebook, trace a figure, run it again, or review it", bold=True)
    _suggest("verify", notebook, "--key", key, "--file", exceptions)
    _suggest("trace", notebook, f"{total:,}", "--key", key)
    _suggest("replay", notebook, "--data-dir", data_dir)
    _suggest("review", "--data-dir", data_dir, "--key", key)


async def _converse(conversation: AsyncConversation) -> list[str]:
    """Gives the lines that the cells printed."""
    printed = []
    for number, turn in enumerate(demo_job.TURNS, 1):
        await asyncio.sleep(_PAUSE_SECONDS if sys.stdout.isatty() else 0)
        say(f"\n{number}. {turn.thought}", bold=True)
        say(textwrap.indent(turn.code, "  > ", lambda _: True), color="cyan")
        began = time.monotonic()
        # Where a sandbox cannot roll a cell back, the earlier cells run again.
        result = await conversation.run(turn.code, recover=True)
        took = f"{1000 * (time.monotonic() - began):.0f} ms"
        say(textwrap.indent(result.text, "  "))
        say(f"  [{result.status}, {took}]", color="green" if result.ok else "yellow")
        if result.status != turn.status:
            _check(False, f"this cell should end with the status {turn.status}")
        if turn.notice and turn.notice not in [notice.code for notice in result.notices]:
            _check(False, f"this cell should get the notice {turn.notice}")
        printed += result.stdout.splitlines()
    return printed


async def _answer(conversation: AsyncConversation, printed: list[str]) -> None:
    total = next(line for line in printed if line.startswith("Net amount")).split()[-1]
    answer = demo_job.ANSWER.format(rows=demo_job.ROWS, total=Decimal(total))
    say(f"\nIt answers: {answer}", bold=True)
    figures = (await conversation.add_message("assistant", answer)).figures
    for figure in figures:
        color = "green" if figure.verdict == "computed" else "yellow"
        say(f"  {figure.text}: {figure.verdict}", color=color)
    doubted = [figure.text for figure in figures if figure.verdict != "computed"]
    _check(doubted == [demo_job.INVENTED], f"only the invented {demo_job.INVENTED} has no source")


def _check_notebook(notebook: Path, key: Path, files: Sequence[Path]) -> None:
    try:
        verified = verify(notebook.read_bytes(), keys=[key.read_bytes()], files=files)
    except VerificationError as error:
        _check(False, f"the notebook does not verify. {error}")
        return
    _check(verified.ended, f"the notebook's {len(verified.entries)} events are whole and signed")
    names = ", ".join(file.name for file in verified.files)
    _check(len(verified.files) == len(files), f"it holds the hashes of {names}")
    for started in (e.event for e in verified.entries if isinstance(e.event, SandboxStarted)):
        seen = started.observed
        read_only = any(mount.path == "/inputs" and mount.read_only for mount in seen.mounts)
        _check(
            read_only and seen.sockets_denied,
            f"it shows no network and read-only inputs, on the {started.enforced.backend} backend",
        )


def _check(holds: bool, claim: str) -> None:
    if not holds:
        fail(f"  FAIL  {claim}")
    say(f"  ok  {claim}", color="green")


def _suggest(*arguments: object) -> None:
    """Print a command in a form that works here, since `make demo` puts nothing on the PATH."""
    script = Path(sys.argv[0])
    if shutil.which("kernelgateway"):
        program = ["kernelgateway"]
    elif script.stem == "kernelgateway":
        program = [sys.argv[0]]
    else:
        program = [sys.executable, "-m", "kernelgateway"]
    say(f"  {one_line(shlex.join([*program, *map(str, arguments)]))}")
