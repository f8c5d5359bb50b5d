"""`kernelgateway run`: one script as the one cell of a recorded conversation."""

import asyncio
import codecs
import importlib.util
import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.embedded import embedded
from kernelgateway.cli.running.saved_files import list_stale, saved_line
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, plain, say
from kernelgateway.client import AsyncConversation, Output, Result
from kernelgateway.conversation.cell import check_code
from kernelgateway.errors import Invalid, TooLarge
from kernelgateway.files.folders import files_in, sizes_of
from kernelgateway.files.names import check_input_name
from kernelgateway.files.room import check_room
from kernelgateway.rerun.job import script_of_notebook
from kernelgateway.rerun.out_folder import NOTEBOOK, OutFolder, charts
from kernelgateway.settings import Limits, load_settings

_NOTEBOOK_BYTES = 64 << 20
# With one of these notices, stdout lacks some of what the script showed.
_OUTPUT_CUT = re.compile(r"(stdout|value|displays?)_truncated|message_too_large|output_invalid")
_FILE_LOST = ("artifact_withheld", "bad_file_name")


@dataclass
class _Saved:
    notebook: Path
    artifacts: dict[str, Path]
    charts: dict[str, Path]

    def as_json(self) -> dict[str, object]:
        return vars(self) | {"charts": list(self.charts.values())}


@click.command("run")
@click.argument("script", type=options.EXISTING_FILE)
@click.option(
    "--input",
    "inputs",
    metavar="[NAME=]PATH",
    multiple=True,
    help="A file or a folder for /inputs, under its own name or NAME. Repeatable.",
)
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Save the script's files, its charts and the notebook here.",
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
    settings = load_settings(config, {"backend": backend, "data_dir": data_dir})
    chosen = options.with_timeout(options.chosen_profile(settings, profile), timeout)
    code = _read_script(script, chosen.limits)
    places = [_name_and_path(argument) for argument in inputs]
    files = _named(places)
    check_room(sizes_of(files), {}, dict(chosen.limits))  # before anything is recorded
    given = [script, settings.data_dir, *filter(None, (config, settings.signing_key))]
    given += (path for _, path in places)
    folder = OutFolder(out, spared=[*given, *files.values()]) if out else None

    async def run() -> Result:
        async with embedded(settings, profile or "default", chosen) as client:
            metadata = {"script": one_line(script.name)}
            async with await client.start(profile=profile, metadata=metadata) as conversation:
                for name, path in files.items():
                    await conversation.upload(path, name)
                on_stop(lambda: asyncio.ensure_future(conversation.interrupt()))
                result = await conversation.run(code, on_output=None if as_json else _show)
                saved = await _save(conversation, result, folder) if folder else None
        if as_json:
            more: dict[str, object] = {
                "conversation": conversation.id,
                "saved": saved and saved.as_json(),
            }
            more["stale"] = folder.stale if folder else []
            say(json.dumps(result.model_dump(mode="json") | more, indent=2, default=str))
        else:
            _explain(result)
            _list_files(result, saved)
            list_stale(folder.stale if folder else [], err=True)
        return result

    result = asyncio.run(run())
    if not result.ok:
        raise SystemExit(INTERRUPTED if result.status == "interrupted" else FAILED)
    _check_is_whole(result)


def _check_is_whole(result: Result) -> None:
    """A person at a terminal sees the notice of a cut. A program that reads stdout does not."""
    codes = [notice.code for notice in result.notices]
    if any(code in _FILE_LOST for code in codes):
        problem = "A file that the script made is not delivered."
    elif any(map(_OUTPUT_CUT.fullmatch, codes)) and not sys.stdout.isatty():
        problem = "The output is not whole. Write it to a file in the script, and give --out."
    else:
        return
    say(problem, color="red", err=True)
    raise SystemExit(FAILED)


def _read_script(path: Path, limits: Limits) -> str:
    """As Python would read it, and also in the UTF-16 that PowerShell writes."""
    is_notebook = path.suffix.lower() == ".ipynb"
    most = _NOTEBOOK_BYTES if is_notebook else 4 * limits.code_bytes + 4
    with path.open("rb") as file:
        source = file.read(most + 1)
    if len(source) > most and is_notebook:
        raise TooLarge("code_too_large", f"{path} has over {most} bytes. Clear its outputs.")
    if len(source) > most:
        raise TooLarge("code_too_large", f"{path} has over {limits.code_bytes:d} bytes of code.")
    try:
        if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            code = source.decode("utf-16").replace("\r\n", "\n")
        else:
            code = importlib.util.decode_source(source)
    except (SyntaxError, ValueError, LookupError) as error:
        raise Invalid("bad_script", f"Cannot read {path} as UTF-8 text: {error}.") from None
    if is_notebook:
        try:
            code = script_of_notebook(code)
        except ValueError as error:
            raise Invalid("bad_script", f"Cannot read {path} as a notebook: {error}.") from None
    check_code(code, limits)
    return code


def _name_and_path(argument: str) -> tuple[str | None, Path]:
    """PATH or NAME=PATH, where either may hold an equals sign."""
    if os.path.exists(argument):
        return None, Path(argument)
    for sign in re.finditer("=", argument):
        name, path = argument[: sign.start()], os.path.expanduser(argument[sign.end() :])
        if os.path.exists(path):
            check_input_name(name)
            return name, Path(path)
    missing = argument.rpartition("=")[2]
    raise click.BadParameter(f"Path {missing!r} does not exist.", param_hint="'--input'")


def _named(inputs: Sequence[tuple[str | None, Path]]) -> dict[str, Path]:
    """Each file of the --input options, by its name under /inputs."""
    named: dict[str, Path] = {}
    for chosen, given in inputs:
        files = {chosen or given.name: given}
        if given.is_dir():
            found = files_in(given, chosen)
            files = found.files
            if found.left_out:
                say(one_line(found.left_out), color="yellow", err=True)
        for name, path in files.items():
            if not (other := named.setdefault(name, path)).samefile(path):
                raise Invalid("same_name", f"{other} and {path} would both be /inputs/{name}.")
    return named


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
        advice = "Send it to a running gateway, where an approver can decide."
        say(f"The profile wants this script approved, so it has not run. {advice}", err=True)
    else:
        for notice in result.notices:
            say(f"Notice: {notice.message}", color="yellow", err=True)
    if not result.ok:
        say(f"The script's status is {result.status}.", color="red", err=True)


async def _save(conversation: AsyncConversation, result: Result, folder: OutFolder) -> _Saved:
    with folder.saving(succeeded=result.ok):
        # First, so that no file of the script's can pose as the notebook.
        saved = _Saved(await save_notebook(conversation, folder), {}, {})
        for artifact in result.artifacts:
            content = await conversation.read(artifact)
            saved.artifacts[artifact.name] = folder.save(artifact.name, content)
        saved.charts = {name: folder.save(name, data) for name, data in charts(result.displays)}
        await conversation.end()
        await conversation.notebook(saved.notebook)  # now with the downloads and the end
    return saved


async def save_notebook(conversation: AsyncConversation, folder: OutFolder) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        return folder.save(NOTEBOOK, await conversation.notebook(Path(scratch, NOTEBOOK)))


def _list_files(result: Result, saved: _Saved | None) -> None:
    if saved is None:
        names = [file.name for file in result.artifacts]
        if names := names + [name for name, _ in charts(result.displays)]:
            say(one_line(f"Add --out DIR to save: {', '.join(names)}"), err=True)
        return
    folder = saved.notebook.parent
    for name, path in (*saved.artifacts.items(), *saved.charts.items(), (NOTEBOOK, saved.notebook)):
        say(saved_line(folder, name, path), err=True)
