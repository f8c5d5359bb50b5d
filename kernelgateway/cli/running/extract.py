"""`kernelgateway extract`: the cells that one file needs, as a job that is proved to make it."""

import asyncio
import shlex
from collections import deque
from pathlib import Path
from typing import Any

import click

from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.running import recorded
from kernelgateway.cli.running.recorded import Recorded
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import fail, one_line, say, say_line
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.rerun.steps import Step, cells_of
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.events import InputAdded
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.jobs.parameters import parameters_of
from kernelgateway.rerun.jobs.proof import Proof, prove, recording_of
from kernelgateway.rerun.jobs.selection import Job, Selection
from kernelgateway.rerun.jobs.text import is_unedited_job, job_file, script
from kernelgateway.rerun.out_folder import make_writable_folder, replace_file
from kernelgateway.wording.characters import excerpt
from kernelgateway.wording.markdown import count, some

# How often a widened job is tried without some of the cells that the widening added.
_NARROWING_RUNS = 16
_NAMED = 30
_LINE_CHARACTERS = 70


class _Interrupted(Exception):
    pass


@click.command("extract")
@click.argument("notebook", type=options.EXISTING_FILE)
@click.option("--file", "name", required=True, metavar="NAME", help="A file that a cell made.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    metavar="JOB",
    help="The script to write, or a notebook if it ends in .ipynb.",
)
@options.timeout
@recorded.shared_options
def command(notebook: Path, name: str, out: Path, timeout: float | None, **shared: Any) -> None:
    """Write the cells of NOTEBOOK that a file needs as a job. NOTEBOOK may also be a bundle.

    The job runs in a new sandbox first, and is written only if it makes the recorded file again.
    """
    with recorded.opened(notebook, **shared) as source:

        def is_at_hand(added: InputAdded) -> bool:
            return source.files.locate(added.sha256) is not None

        selection = Selection(source.verified.entries, source.steps, name, is_at_hand)
        if replaced := next(iter(source.files.replacements), None):
            raise Invalid(
                "input_changed",
                f"The --input for {replaced!r} is not the recorded file, and the proof needs that. "
                "Extract the job first, then give the new file to `kernelgateway run`.",
            )
        _check_out(out)
        source.profile = options.with_timeout(source.profile, timeout)
        smallest = selection.without_unneeded_inputs(selection.traced)
        source.files.check(source.profile.limits, _steps(smallest))
        try:
            is_proved = asyncio.run(_Extraction(source, selection, out, timeout).run(smallest))
        except _Interrupted:
            fail("Interrupted: no job was written.", INTERRUPTED, err=True)
    if not is_proved:
        raise SystemExit(FAILED)


def _check_out(out: Path) -> None:
    if out.is_symlink() or (out.exists() and not is_unedited_job(out)):
        raise Invalid(
            "bad_out",
            f"--out would overwrite {out}, which `extract` did not write, or which has been edited "
            "since. Delete it, or choose another name.",
        )
    make_writable_folder(out.parent)


class _Extraction:
    _gateway: Gateway
    # The last job whose proof held, that proof, and the conversation in which it ran.
    _proved: Job
    _proof: Proof
    _proof_id: str

    def __init__(
        self, source: Recorded, selection: Selection, out: Path, timeout: float | None
    ) -> None:
        self._source = source
        self._selection = selection
        self._out = out
        self._timeout = timeout
        self._name = selection.file.name
        self._running: Conversation | None = None
        self._stopping = False

    async def run(self, smallest: Job) -> bool:
        traced = self._selection.traced
        async with self._source.gateway() as self._gateway:
            on_stop(self._stop)
            async for remark in self._source.remarks(self._gateway):
                say_line(remark, "yellow")
            say_line(f"{self._name} comes from {_numbers(traced)}.")
            proof = await self._prove(smallest)
            if not proof.holds and smallest != traced:
                proof = await self._prove(traced)
            if not proof.holds:
                proof = await self._widen(proof)
            if proof.holds:
                self._write()
            else:
                self._explain_failure(proof)
        return proof.holds

    async def _widen(self, failed: Proof) -> Proof:
        say_line(f"  Not proved. {failed.detail}", "yellow")
        for job in self._selection.wider_jobs():
            if failed.verdict == "denied":
                break
            say(f"Widening to {_numbers(job)}.")
            if (proof := await self._prove(job)).holds:
                await self._narrow()
                return proof
            say_line(f"  Not proved. {proof.detail}", "yellow")
            failed = proof
        return failed

    def _stop(self) -> None:
        self._stopping = True
        if self._running:
            self._running.interrupt()

    async def _prove(self, job: Job) -> Proof:
        source, gateway = self._source, self._gateway
        limits, file = source.profile.limits, self._selection.file
        try:
            source.files.check(limits, _steps(job))
        except NotFound as missing:
            return Proof("different", missing.message)
        recording = recording_of(job, self._selection, source.files.locate, limits.wall_seconds)
        metadata = {"extracted_from": source.verified.conversation, "file": self._name}
        conversation = self._running = await source.create(gateway, metadata)
        replayer = source.replayer(gateway, conversation, recording)
        try:
            proof = await prove(replayer, file)
        finally:
            self._running = None
            await conversation.end(source.caller)
        if self._stopping:
            raise _Interrupted
        if proof.holds:
            self._proved, self._proof, self._proof_id = job, proof, conversation.id
        return proof

    async def _narrow(self) -> None:
        """Drops what the widening added while the proof holds: halves, then quarters, and so on."""
        say("  That makes the file. Finding out what of it is needed.")
        traced = self._selection.traced
        added = sorted(self._proved.numbers - traced.numbers)
        groups = deque([added] if added else [])
        for _ in range(_NARROWING_RUNS):
            if not groups:
                break
            group = groups.popleft()
            fewer = [piece for piece in self._proved.pieces if piece.cell.number not in group]
            job = self._selection.job(fewer, every_input=True)
            if job == traced or not (await self._prove(job)).holds:
                groups += _halves(group)
        if groups:
            say(f"  Stopped after {_NARROWING_RUNS} runs, so the job may have needless cells.")
        job = self._selection.job(self._proved.pieces)
        if job == self._proved or (job != traced and (await self._prove(job)).holds):
            smallest = self._selection.without_unneeded_inputs(job)
            if smallest != job:
                await self._prove(smallest)

    def _write(self) -> None:
        job, inputs = self._proved, self._proved.inputs
        words = ["kernelgateway", "run", str(self._out)]
        for name, is_in_folder in dict(added.name.partition("/")[:2] for added in inputs).items():
            words += ["--input", f"{name}=NEW_{'FOLDER' if is_in_folder else 'FILE'}"]
        if self._source.profile_name != "default":
            words += ["--profile", self._source.profile_name]
        if self._timeout:
            words += ["--timeout", f"{self._timeout:g}"]
        usage = one_line(shlex.join([*words, "--out", "results"]))
        origin = f"{self._name} as in the conversation {self._source.verified.conversation}"
        comments = [f"It makes {one_line(origin)}.", usage]
        is_notebook = self._out.suffix.lower() == ".ipynb"
        content = job_file(job.cells, comments, self._proof.layouts, is_notebook=is_notebook)
        _check_out(self._out)  # again, since the proofs took time
        replace_file(self._out, content)

        match = "byte for byte" if self._proof.verdict == "same" else "but for timestamps and ids"
        proved = f"Proved: in a new sandbox, {_numbers(job)} made {self._name} again, {match}."
        say_line(proved, "green")
        if self._source.is_recorded_by(self._gateway):
            say(f"That run is the conversation {self._proof_id}.")
        self._list_cells()
        for added in filter(self._selection.is_replaced, inputs):
            warning = (
                f"The recorded file is from a version of {added.name} that was replaced later."
            )
            say_line(warning, "yellow")
        if self._selection.has_gaps:
            say(
                "The record does not say all that the cells used, so read the job: a step that "
                "changed nothing in the recorded data may have been left out.",
                color="yellow",
            )
        say_line(f"Saved {self._out}. To run it on new files:")
        say(f"  {usage}")
        if names := parameters_of(script(job.cells)):
            say_line(f"With --param NAME=VALUE you can set: {some(names, _NAMED)}.")

    def _list_cells(self) -> None:
        if guards := [str(number) for number in self._selection.guards]:
            say(f"It keeps the guards on its data in cell {some(guards, _NAMED)}.")
        kept = self._proved.numbers
        left_out = [cell for cell in cells_of(self._source.steps) if cell.number not in kept]
        if left_out:
            say(f"It leaves out {count(len(left_out), 'cell')}:")
            lines = [
                one_line(
                    f"Cell {cell.number}: {excerpt(cell.submitted.code.strip(), _LINE_CHARACTERS)}"
                )
                for cell in left_out
            ]
            say("  " + some(lines, _NAMED, "\n  "))

    def _explain_failure(self, proof: Proof) -> None:
        say_line(f"No job was written: none made {self._name} again.", "red", err=True)
        if names := self._selection.inputs_in_two_versions():
            reason = f"It comes from two versions of {some(names, _NAMED)}, and a job gets one."
            say_line(reason, err=True)
        elif proof.verdict != "denied":
            say(
                "The file may hold something random, or the image may have changed. "
                "`kernelgateway replay` shows the first cell that differs.",
                err=True,
            )


def _halves(numbers: list[int]) -> list[list[int]]:
    middle = len(numbers) // 2
    return [numbers[:middle], numbers[middle:]] if middle else []


def _steps(job: Job) -> list[Step]:
    return [*job.inputs, *(piece.cell for piece in job.pieces)]


def _numbers(job: Job) -> str:
    numbers = [str(piece.cell.number) for piece in job.pieces]
    listed = some(numbers, _NAMED)
    return f"cell {listed}" if len(numbers) == 1 else f"{count(len(numbers), 'cell')} ({listed})"
