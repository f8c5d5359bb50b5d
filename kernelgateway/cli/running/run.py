"""`kernelgateway run`: one script as the one cell of a recorded conversation."""

import asyncio
import contextlib
import json
import math
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.embedded import embedded
from kernelgateway.cli.running.run_arguments import (
    files_by_name,
    name_and_path,
    parameter_values,
    read_script,
)
from kernelgateway.cli.running.saved_files import CHANGES_REFUSED, list_saved, list_stale
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import fail, one_line, plain, say, say_line
from kernelgateway.client import AsyncClient, AsyncConversation, Output, Result
from kernelgateway.conversation.cell import check_code
from kernelgateway.errors import Forbidden, Invalid
from kernelgateway.files.folders import sizes_of
from kernelgateway.files.room import check_room
from kernelgateway.rerun.jobs.parameters import with_parameters
from kernelgateway.rerun.jobs.text import layouts_in
from kernelgateway.rerun.layouts import Layouts, compare_inputs, compare_queries
from kernelgateway.rerun.out_folder import NOTEBOOK, OutFolder, charts
from kernelgateway.settings import Limits, load_settings

# With one of these notices, stdout lacks some of what the script showed.
_OUTPUT_CUT = re.compile(r"(stdout|value|displays?)_truncated|message_too_large|output_invalid")
_FILE_LOST = ("artifact_withheld", "bad_file_name")


@click.command("run")
@click.argument("script", type=options.EXISTING_FILE)
@options.inputs(help="A file or a folder for /inputs, under its own name or NAME. Repeatable.")
@options.folder("--out", help="Save the script's files, its charts and the notebook here.")
@click.option(
    "--param",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    help="A value in place of the one that the script assigns to NAME. Repeatable.",
)
@options.accept_changes
@click.option(
    "--url", metavar="URL", help="Run it on this gateway. Its token comes from KERNELGATEWAY_TOKEN."
)
@options.as_json
@options.timeout
@options.profile
@options.backend
@options.config
@options.data_dir
def command(
    script: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    parameters: tuple[str, ...],
    accept_changes: bool,
    url: str | None,
    as_json: bool,
    timeout: float | None,
    profile: str | None,
    backend: str | None,
    config: Path | None,
    data_dir: Path | None,
) -> None:
    """Run SCRIPT in a new sandbox, on the record, and print its output. It may be a notebook.

    It finds its inputs in /inputs and writes its files in /outputs, its working folder.
    Exits with 0 only when its status is ok, no file is withheld, and redirected output is whole.
    """
    code, values = read_script(script), parameter_values(parameters)
    places = [name_and_path(argument) for argument in inputs]
    files = files_by_name(places)
    spared = [script, *(path for _, path in places), *files.values()]
    metadata: dict[str, object] = {"script": one_line(script.name)}
    metadata |= {k: v for k, v in [("parameters", values), ("accept_changes", accept_changes)] if v}
    try:
        layouts = layouts_in(code)
    except ValueError:
        raise Invalid("bad_script", f"A line on a layout in {script} is damaged.") from None
    code = with_parameters(code, values) if values else code
    script_run = _Run(code, files, layouts, accept_changes, as_json)

    if url is None:
        settings = load_settings(config, {"backend": backend, "data_dir": data_dir})
        chosen = options.with_timeout(options.chosen_profile(settings, profile), timeout)
        script_run.check_limits(dict(chosen.limits))  # before a gateway starts
        spared += filter(None, (settings.data_dir, config, settings.signing_key))
        connecting = embedded(settings, profile or "default", chosen)
    elif backend or config or data_dir:
        raise click.UsageError("--backend, --config and --data-dir cannot go with --url.")
    else:
        connecting = _remote(url, profile or "default", timeout, script_run)
    script_run.folder = OutFolder(out, spared) if out else None

    async def run() -> Result:
        async with (
            connecting as client,
            await client.start(profile=profile, metadata=metadata) as conversation,
        ):
            await script_run.upload(conversation)
            result = await script_run.execute(conversation, timeout, has_approvers=bool(url))
            await script_run.save(conversation, result)
        script_run.report(conversation.id, result)
        if url and not as_json:
            say_line(f"It is recorded as the conversation {conversation.id}.", err=True)
        return result

    result = asyncio.run(run())
    if not result.ok:
        raise SystemExit(INTERRUPTED if result.status == "interrupted" else FAILED)
    if problem := script_run.problem(result):
        fail(problem, err=True)


@dataclass
class _Run:
    code: str
    files: dict[str, Path]
    # Empty unless the script is a job.
    layouts: Layouts
    accepts_changes: bool
    as_json: bool
    folder: OutFolder | None = None
    # By the name of an input or a source.
    changes: dict[str, list[str]] = field(default_factory=dict)
    # What was saved. The notebook stays None if the token may not read the record.
    notebook: Path | None = None
    artifacts: dict[str, Path] = field(default_factory=dict)
    charts: dict[str, Path] = field(default_factory=dict)

    @property
    def refuses_changes(self) -> bool:
        return bool(self.changes) and not self.accepts_changes

    def check_limits(self, limits: Mapping[str, Any]) -> None:
        check_code(self.code, Limits(code_bytes=limits["code_bytes"]))
        check_room(sizes_of(self.files), {}, limits)

    async def upload(self, conversation: AsyncConversation) -> None:
        """Exits if an input is not what the job expects."""
        summaries = {}
        for name, path in self.files.items():
            summaries[name] = (await conversation.upload(path, name)).summary
        for name, layout in compare_inputs(self.layouts.inputs, summaries):
            self._warn(name, layout.changes, layout.gaps)
        if self.refuses_changes:
            if self.as_json:
                say(
                    json.dumps({"conversation": conversation.id, "changes": self.changes}, indent=2)
                )
            say(f"Nothing ran. {CHANGES_REFUSED}", color="red", err=True)
            if self.folder:
                with self.folder.saving(succeeded=False):
                    pass  # which finds what earlier runs left
                list_stale(self.folder.stale, err=True)
            raise click.exceptions.Exit(FAILED)

    async def execute(
        self, conversation: AsyncConversation, timeout: float | None, *, has_approvers: bool
    ) -> Result:
        waiting_cell = None
        on_stop(lambda: asyncio.ensure_future(conversation.interrupt(waiting_cell)))
        on_output = None if self.as_json else _show
        result = await conversation.run(self.code, timeout=timeout, on_output=on_output)
        if result.status == "pending_approval" and has_approvers:
            waiting_cell = result.id
            say_line(f"Cell {result.id} waits for an approver.", err=True)
            result = await conversation.result(result.id, wait=math.inf)
            if not self.as_json:
                click.echo(plain(result.stderr), nl=False, err=True)
                value = f"{result.value}\n" if result.value else ""
                click.echo(plain(result.stdout + value), nl=False)
        for name, changes in compare_queries(self.layouts.queries, result.queries).items():
            self._warn(name, changes, [])
        return result

    def _warn(self, name: str, changes: list[str], gaps: list[str]) -> None:
        for sentence in (*changes, *gaps):
            say_line(f"Warning on {name}: {sentence}", "yellow", err=True)
        if changes:
            self.changes[name] = changes

    def problem(self, result: Result) -> str | None:
        """Why the run fails, even if the script's status is ok."""
        codes = [notice.code for notice in result.notices]
        if self.refuses_changes:
            return CHANGES_REFUSED
        if any(code in _FILE_LOST for code in codes):
            return "A file that the script made is not delivered."
        # A person at a terminal sees the notice of a cut. A program that reads stdout does not.
        if any(map(_OUTPUT_CUT.fullmatch, codes)) and not sys.stdout.isatty():
            return "The output is not whole. Write it to a file in the script, and give --out."
        return None

    async def save(self, conversation: AsyncConversation, result: Result) -> None:
        if (folder := self.folder) is None:
            return
        with folder.saving(succeeded=result.ok and not self.problem(result)):
            # First, so that no file of the script's can pose as the notebook.
            try:
                self.notebook = await save_notebook(conversation, folder)
            except Forbidden:
                folder.reserve(NOTEBOOK)
            for file in result.artifacts:
                self.artifacts[file.name] = folder.save(file.name, await conversation.read(file))
            self.charts = {name: folder.save(name, data) for name, data in charts(result.displays)}
            await conversation.end()
            if self.notebook:
                await conversation.notebook(self.notebook)  # now with the downloads and the end

    def report(self, conversation: str, result: Result) -> None:
        folder = self.folder
        if self.as_json:
            saved = {"notebook": self.notebook, "artifacts": self.artifacts}
            more = {
                "conversation": conversation,
                "changes": self.changes,
                "saved": folder and {**saved, "charts": list(self.charts.values())},
                "stale": folder.stale if folder else [],
            }
            say(json.dumps(result.model_dump(mode="json") | more, indent=2, default=str))
            return
        _explain(result)
        if folder is None:
            names = [file.name for file in result.artifacts]
            if names := names + [name for name, _ in charts(result.displays)]:
                say_line(f"Add --out DIR to save: {', '.join(names)}", err=True)
            return
        doubt = "a query's layout changed" if self.refuses_changes else None
        for paths in (self.artifacts, self.charts):
            list_saved(folder.path, paths, doubt, err=True)
        if self.notebook:
            list_saved(folder.path, {NOTEBOOK: self.notebook}, err=True)
        else:
            say("The notebook is not saved, since the token lacks the role reviewer.", err=True)
        list_stale(folder.stale, err=True)


@contextlib.asynccontextmanager
async def _remote(
    url: str, profile: str, timeout: float | None, script_run: _Run
) -> AsyncIterator[AsyncClient]:
    async with AsyncClient(url) as client:
        limits = (await client.profile(profile)).limits
        script_run.check_limits(limits)
        most = limits["wall_seconds"]
        if timeout is not None and not 0 < timeout <= most:
            message = f"--timeout is above 0 and at most the gateway's limit, {most:g} seconds."
            raise Invalid("invalid_timeout", message)
        yield client


def _show(output: Output) -> None:
    if any(charts([output.content.get("data", {})])):
        return
    err = output.content.get("name") == "stderr"
    try:
        click.echo(plain(output.text), nl=False, err=err)
    except BrokenPipeError:
        # A reader that has seen enough, as `head` does, must not cost the script its files.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), (sys.stderr if err else sys.stdout).fileno())


def _explain(result: Result) -> None:
    if result.stdout and not result.stdout.endswith("\n") and sys.stdout.isatty():
        say()
    if error := result.error:
        if error.traceback:
            say(error.traceback.strip("\n"), err=True)
        if f"{error.name}:" not in error.traceback:
            say(f"{error.name}: {error.message}", err=True)
    if result.status == "pending_approval":
        advice = "Give --url with a running gateway, where an approver can decide."
        say(f"The profile wants this script approved, so it has not run. {advice}", err=True)
    else:
        for notice in result.notices:
            say(f"Notice: {notice.message}", color="yellow", err=True)
    if not result.ok:
        say(f"The script's status is {result.status}.", color="red", err=True)


async def save_notebook(conversation: AsyncConversation, folder: OutFolder) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        return folder.save(NOTEBOOK, await conversation.notebook(Path(scratch, NOTEBOOK)))
