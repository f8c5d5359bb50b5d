"""`kernelgateway extract`: the cells that one file needs, as a job that is proved to make it."""

import asyncio
import shlex
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.running import recorded
from kernelgateway.cli.running.recorded import Recorded
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, say, say_line
from kernelgateway.conversation.rerun.steps import cells_of
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.events import InputAdded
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
        source.files.check(source.profile.limits, smallest.steps)
        if not asyncio.run(_Extraction(source, selection, out, timeout).run(smallest)):
            raise SystemExit(FAILED)


def _check_out(out: Path) -> None:
    if out.is_symlink() or (out.exists() and not is_unedited_job(out)):
        raise Invalid(
            "bad_out",
            f"--out would overwrite {out}, which `extract` did not write, or which has been edited "
            "since. Delete it, or choose another name.",
        )
    make_writable_folder(out.parent)


@dataclass
class _Extraction:
    source: Recorded
    selection: Selection
    out: Path
    timeout: float | None
    # The last job whose proof held, and that proof.
    _proved: Job = field(init=False)
    _proof: Proof = field(init=False)

    @property
    def _name(self) -> str:
        return self.selection.file.name

    async def run(self, smallest: Job) -> bool:
        traced = self.selection.traced
        async with self.source.running():
            on_stop(self.source.interrupt)
            async for remark in self.source.remarks():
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
        for job in self.selection.wider_jobs():
            if failed.verdict == "denied":
                break
            say(f"Widening to {_numbers(job)}.")
            if (proof := await self._prove(job)).holds:
                await self._narrow()
                return proof
            say_line(f"  Not proved. {proof.detail}", "yellow")
            failed = proof
        return failed

    async def _prove(self, job: Job) -> Proof:
        source, limits = self.source, self.source.profile.limits
        try:
            source.files.check(limits, job.steps)
        except NotFound as missing:
            return Proof("different", missing.message)
        recording = recording_of(job, self.selection, source.files.locate, limits.wall_seconds)
        metadata = {"extracted_from": source.verified.conversation, "file": self._name}
        replayer = await source.replayer(recording, metadata)
        try:
            proof = await prove(replayer, self.selection.file)
        finally:
            await replayer.conversation.end(source.caller)
        if source.is_interrupted:
            say("Interrupted: no job was written.", color="red", err=True)
            raise click.exceptions.Exit(INTERRUPTED)
        if proof.holds:
            self._proved, self._proof = job, proof
        return proof

    async def _narrow(self) -> None:
        """Drops what the widening added while the proof holds: halves, then quarters, and so on."""
        say("  That makes the file. Finding out what of it is needed.")
        traced = self.selection.traced
        added = sorted(self._proved.numbers - traced.numbers)
        groups = deque([added] if added else [])
        for _ in range(_NARROWING_RUNS):
            if not groups:
                break
            group = groups.popleft()
            fewer = [piece for piece in self._proved.pieces if piece.cell.number not in group]
            job = self.selection.job(fewer, every_input=True)
            if job == traced or not (await self._prove(job)).holds:
                groups += _halves(group)
        if groups:
            say(f"  Stopped after {_NARROWING_RUNS} runs, so the job may have needless cells.")
        job = self.selection.job(self._proved.pieces)
        if job == self._proved or (job != traced and (await self._prove(job)).holds):
            smallest = self.selection.without_unneeded_inputs(job)
            if smallest != job:
                await self._prove(smallest)

    def _write(self) -> None:
        job, inputs = self._proved, self._proved.inputs
        words = ["kernelgateway", "run", str(self.out)]
        for name, is_in_folder in dict(added.name.partition("/")[:2] for added in inputs).items():
            words += ["--input", f"{name}=NEW_{'FOLDER' if is_in_folder else 'FILE'}"]
        if self.source.profile_name != "default":
            words += ["--profile", self.source.profile_name]
        if self.timeout:
            words += ["--timeout", f"{self.timeout:g}"]
        usage = one_line(shlex.join([*words, "--out", "results"]))
        origin = f"{self._name} as in the conversation {self.source.verified.conversation}"
        comments = [f"It makes {one_line(origin)}.", usage]
        is_notebook = self.out.suffix.lower() == ".ipynb"
        content = job_file(job.cells, comments, self._proof.layouts, is_notebook=is_notebook)
        _check_out(self.out)  # again, since the proofs took time
        replace_file(self.out, content)

        match = "byte for byte" if self._proof.verdict == "same" else "but for timestamps and ids"
        proved = f"Proved: in a new sandbox, {_numbers(job)} made {self._name} again, {match}."
        say_line(proved, "green")
        if self.source.has_data_folder:
            say(f"That run is the conversation {self._proof.conversation}.")
        self._list_cells()
        for added in filter(self.selection.is_replaced, inputs):
            version = f"a version of {added.name} that was replaced later"
            say_line(f"The recorded file is from {version}.", "yellow")
        if self.selection.has_gaps:
            say(
                "The record does not say all that the cells used, so read the job: a step that "
                "changed nothing in the recorded data may have been left out.",
                color="yellow",
            )
        say_line(f"Saved {self.out}. To run it on new files:")
        say(f"  {usage}")
        if names := parameters_of(script(job.cells)):
            say_line(f"With --param NAME=VALUE you can set: {some(names, _NAMED)}.")

    def _list_cells(self) -> None:
        if guards := [str(number) for number in self.selection.guards]:
            say(f"It keeps the guards on its data in cell {some(guards, _NAMED)}.")
        kept = self._proved.numbers
        left_out = [cell for cell in cells_of(self.source.steps) if cell.number not in kept]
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
        if names := self.selection.inputs_in_two_versions():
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


def _numbers(job: Job) -> str:
    numbers = [str(piece.cell.number) for piece in job.pieces]
    listed = some(numbers, _NAMED)
    return f"cell {listed}" if len(numbers) == 1 else f"{count(len(numbers), 'cell')} ({listed})"
