"""`kernelgateway replay`: a recorded conversation again, as a new one that names its parent."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator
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
from kernelgateway.conversation.rerun.loop import Recording
from kernelgateway.conversation.rerun.steps import cells_of, inputs_of, parent_of
from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.rerun.out_folder import NOTEBOOK, OutFolder, replace_file
from kernelgateway.wording.markdown import some


@click.command("replay")
@click.argument("notebook", type=options.EXISTING_FILE)
@options.folder(
    "--out", help="Save the new notebook and its files here.  [default: a new folder, replay-ID]"
)
@click.option(
    "--stop-on-failure",
    is_flag=True,
    help="Stop at a changed layout or a cell that newly fails, and exit with 0 on new figures.",
)
@click.option(
    "--calls",
    type=click.Choice(["recorded", "live"]),
    help="Whether tools, URLs and queries give their recorded replies, or today's. With a new "
    "--input you must choose.  [default: recorded]",
)
@options.accept_changes
@recorded.shared_options
def command(
    notebook: Path,
    out: Path | None,
    stop_on_failure: bool,
    calls: str | None,
    accept_changes: bool,
    **shared: Any,
) -> None:
    """Run the cells of NOTEBOOK again in a new sandbox, and compare. It may also be a bundle.

    Inputs come from --input, from the bundle, or from the data folder.
    Exits with 0 only when all cells match, unless you give --stop-on-failure.
    """
    with recorded.opened(notebook, **shared) as source:
        _check_calls(source, calls)
        source.is_live = calls == "live"
        source.files.check(source.profile.limits, source.steps, is_live=source.is_live)
        raise SystemExit(asyncio.run(_replay(source, out, stop_on_failure, accept_changes)))


def _check_calls(source: Recorded, calls: str | None) -> None:
    calling = [str(cell.number) for cell in cells_of(source.steps) if cell.calls]
    if calling and source.files.replacements and calls is None:
        raise Invalid(
            "calls_not_chosen",
            f"Nothing ran. Cell {some(calling)} called a tool, a URL or a database. Its "
            "recorded replies are as old as the input that you replace. Add --calls live for "
            "today's replies, or --calls recorded to mix the old ones with the new file.",
        )
    if calls == "live" and not source.is_trusted:
        raise Invalid(
            "not_trusted",
            "Nothing ran. Anyone could have made this notebook, and --calls live would let it use "
            "your tools and credentials. Give the gateway's key with --key.",
        )
    if calls == "live" and calling and source.profile_name != source.opening.profile:
        raise Invalid(
            "unknown_profile",
            f"Nothing ran. --calls live needs the profile {source.opening.profile!r}. Give the "
            "gateway's settings with --config.",
        )


async def _replay(
    source: Recorded, out: Path | None, stop_on_failure: bool, accept_changes: bool
) -> int:
    """Gives the exit code."""
    verified, caller = source.verified, source.caller
    parent = parent_of(verified.entries, source.steps, verified.conversation, "replay")
    recording = Recording(source.steps, source.files.locate, source.load, is_live=source.is_live)
    async with source.running():
        replayer = await source.replayer(recording, source.opening.metadata, parent)
        conversation = replayer.conversation
        report = Report(
            source.steps, source.files, conversation.locate, accepts_changes=accept_changes
        )
        folder, succeeded = None, False
        try:
            folder = OutFolder(out or Path(f"replay-{conversation.id[:8]}"), source.spared)
            async for remark in _remarks(source):
                report.line(one_line(remark), "yellow")
            on_stop(source.interrupt)
            async for outcome in replayer.play():
                await asyncio.to_thread(report.add, outcome)
                if source.is_interrupted or (stop_on_failure and report.has_failed):
                    break
            interrupted = source.is_interrupted  # a later signal finds the replay complete
            report.conclude(is_live=source.is_live)
            succeeded = not (interrupted or report.has_failed)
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
    differs = report.verdicts["different"] and not stop_on_failure
    return FAILED if report.has_failed or differs else 0


async def _remarks(source: Recorded) -> AsyncIterator[str]:
    async for remark in source.remarks():
        yield remark
    if not source.has_data_folder:
        yield (
            f"A gateway is using {source.settings.data_dir}, so the replay is not added to it: "
            "the saved notebook is its only record."
        )
    kept = {added.name for added in inputs_of(source.steps)} - source.files.replacements.keys()
    if kept and (source.is_live or source.files.replacements):
        yield f"These inputs are still the recorded ones: {some(sorted(kept))}."


async def _save(
    conversation: Conversation, caller: Caller, folder: OutFolder
) -> tuple[Path, dict[str, Path]]:
    """A download is recorded only once its file is in the folder."""

    # First, so that no file of a cell's can pose as the notebook, or take its room on the disk.
    async with _signed(conversation) as signed:
        notebook = await asyncio.to_thread(folder.save, NOTEBOOK, signed)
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
            async with _signed(conversation) as signed:
                await asyncio.to_thread(replace_file, notebook, signed)
    return notebook, saved


@contextlib.asynccontextmanager
async def _signed(conversation: Conversation) -> AsyncIterator[Path]:
    """A temporary file with the notebook as it stands."""
    with tempfile.TemporaryDirectory() as scratch:
        with (path := Path(scratch, NOTEBOOK)).open("wb") as file:
            async for chunk in conversation.notebook():
                await asyncio.to_thread(file.write, chunk)
        yield path
