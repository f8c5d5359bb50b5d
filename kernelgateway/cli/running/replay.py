"""`kernelgateway replay`: a recorded conversation again, as a new one that names its parent."""

import asyncio
from pathlib import Path
from typing import Any

import click

from kernelgateway.access.tokens import Caller
from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.running import recorded
from kernelgateway.cli.running.recorded import Recorded
from kernelgateway.cli.running.replay_report import Report
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.out_folder import NOTEBOOK, OutFolder, replace_file
from kernelgateway.rerun.replayer import Player
from kernelgateway.rerun.steps import parent_of


@click.command("replay")
@click.argument("notebook", type=options.EXISTING_FILE)
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Save the new notebook and its files here.  [default: a new folder, replay-ID]",
)
@click.option(
    "--stop-on-failure",
    is_flag=True,
    help="Stop at the first cell that newly fails. If none does, exit with 0 on new figures.",
)
@recorded.shared_options
def command(notebook: Path, out: Path | None, stop_on_failure: bool, **shared: Any) -> None:
    """Run the cells of NOTEBOOK again in a new sandbox, and compare. It may also be a bundle.

    Inputs come from --input, from the bundle, or from the data folder.
    Exits with 0 only when all cells match, unless you give --stop-on-failure.
    """
    with recorded.opened(notebook, **shared) as source:
        source.files.check(source.profile.limits, source.steps)
        raise SystemExit(asyncio.run(_replay(source, out, stop_on_failure)))


async def _replay(source: Recorded, out: Path | None, stop_on_failure: bool) -> int:
    """Gives the exit code."""
    verified, caller = source.verified, source.caller
    parent = parent_of(verified.entries, source.steps, verified.conversation, "replay")
    async with source.gateway() as gateway:
        conversation = await source.create(gateway, source.opening.metadata, parent)
        report = Report(source.steps, source.files, conversation.locate)
        folder, succeeded = None, False
        try:
            folder = OutFolder(out or Path(f"replay-{conversation.id[:8]}"), source.spared)
            async for remark in source.remarks(gateway):
                report.line(one_line(remark), "yellow")
            if not source.is_recorded_by(gateway):
                remark = (
                    f"A gateway is using {source.settings.data_dir}, so the replay is not added to "
                    "it: the saved notebook is its only record."
                )
                report.line(one_line(remark), "yellow")
            interrupted = await _play(source, gateway, conversation, report, stop_on_failure)
            report.conclude()
            succeeded = not (interrupted or report.first_failure)
        finally:
            report.flush()
            await conversation.end(caller)
            # Also after a failure, since this may be the only record of what ran.
            if folder:
                with folder.saving(succeeded=succeeded):
                    notebook, saved = await _save(conversation, caller, folder)
                report.list_files(folder, notebook, saved)
    if interrupted:
        say("Interrupted: the replay is not complete.", color="red", err=True)
        return INTERRUPTED
    failed = report.first_failure if stop_on_failure else report.verdicts["different"]
    return FAILED if failed else 0


async def _play(
    source: Recorded,
    gateway: Gateway,
    conversation: Conversation,
    report: Report,
    stop_on_failure: bool,
) -> bool:
    """Gives whether it was interrupted."""
    stopping = asyncio.Event()

    def stop() -> None:
        stopping.set()
        conversation.interrupt()

    on_stop(stop)
    player = Player(
        gateway,
        source.caller,
        conversation,
        source.files.locate,
        trusted=source.is_trusted,
        with_environment=source.has_recorded_values,
    )
    async for outcome in player.play(source.steps, source.files.replacements):
        await asyncio.to_thread(report.add, outcome)
        if stopping.is_set() or (stop_on_failure and report.first_failure):
            break
    return stopping.is_set()


async def _save(
    conversation: Conversation, caller: Caller, folder: OutFolder
) -> tuple[Path, dict[str, Path]]:
    """A download is recorded only once its file is in the folder."""

    async def signed() -> bytes:
        return b"".join([chunk async for chunk in conversation.notebook()])

    # First, so that no file of a cell's can pose as the notebook, or take its room on the disk.
    notebook = await asyncio.to_thread(folder.save, NOTEBOOK, await signed())
    saved: dict[str, Path] = {}
    try:
        for artifact in conversation.artifacts():
            stored = await asyncio.to_thread(conversation.locate, artifact.sha256)
            if stored is None:
                message = f"The stored file of {artifact.name!r} is damaged."
                raise Unavailable("file_damaged", message)
            saved[artifact.name] = await asyncio.to_thread(folder.save, artifact.name, stored)
            await conversation.record_download(caller, artifact)
    finally:
        if saved:
            await asyncio.to_thread(replace_file, notebook, await signed())
    return notebook, saved
