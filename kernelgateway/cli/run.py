"""`kernelgateway run`: one script as the one cell of a recorded conversation."""

import asyncio
import codecs
import contextlib
import importlib.util
import itertools
import json
import math
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import click

from kernelgateway.audit.events import CellFinished
from kernelgateway.audit.tokens import Caller, Role
from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.folder import NOTEBOOK, Folder, charts
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, plain, progress, say
from kernelgateway.conversation.cells import Cell, check_code
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.gateway import Gateway, open_gateway
from kernelgateway.errors import Conflict, Invalid, TooLarge
from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.files.names import check_input_name
from kernelgateway.results import CellResult
from kernelgateway.settings import Limits, Profile, Settings, load_settings

_CALLER = Caller("embedded", "default", frozenset(Role))


@click.command("run")
@click.argument("script", type=options.EXISTING_FILE)
@options.inputs
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Save the script's files, its charts and the notebook here.",
)
@options.as_json
@click.option(
    "--timeout", type=float, metavar="SECONDS", help="The wall-clock limit.  [default: 60]"
)
@options.profile
@options.backend
@options.config
@options.data_dir
def command(
    script: Path,
    inputs: tuple[Path, ...],
    out: Path | None,
    as_json: bool,
    timeout: float | None,
    profile: str | None,
    backend: str | None,
    config: Path | None,
    data_dir: Path | None,
) -> None:
    """Run SCRIPT in a new sandbox, on the record, and print its output.

    It finds its inputs in /inputs and writes its files in /outputs, its working folder.
    Exits with 0 only when its status is ok.
    """
    settings = load_settings(config, {"backend": backend, "data_dir": data_dir})
    chosen = _for_one_cell(options.chosen_profile(settings, profile), timeout)
    # The other profiles would have their images built and their pools filled for nothing.
    profiles = dict.fromkeys(("default", profile or "default"), chosen)
    settings = settings.model_copy(update={"profiles": profiles})
    code = _read_script(script, chosen.limits)
    _check_inputs(inputs, chosen.limits)
    given = [script, *inputs, settings.data_dir, *filter(None, (config, settings.signing_key))]
    folder = Folder(out, spared=given) if out else None

    async def run() -> CellResult:
        async with _opened(settings) as gateway:
            conversation = await gateway.create(
                _CALLER, profile=profile, metadata={"script": one_line(script.name)}
            )
            try:
                for path in inputs:
                    await _upload(gateway, conversation, path)
                on_stop(conversation.interrupt)
                result = await conversation.execute(_CALLER, Cell(code))
                if not as_json:
                    await _show(gateway, conversation, result)
                for artifact in result.artifacts if folder else ():
                    await conversation.download(_CALLER, artifact.name)
            finally:
                await conversation.end(_CALLER)
            await _deliver(gateway, conversation, result, folder, as_json)
            return result

    status = asyncio.run(run()).status
    if status != "ok":
        raise SystemExit(INTERRUPTED if status == "interrupted" else FAILED)


def _for_one_cell(profile: Profile, timeout: float | None) -> Profile:
    """Whoever runs this command owns the settings, so here a timeout may also raise the limit."""
    limits = profile.limits
    if timeout is not None:
        if not (math.isfinite(timeout) and 0 < timeout <= 1e6):
            raise Invalid("invalid_timeout", "--timeout is above 0 and at most 1000000 seconds.")
        changes = {"wall_seconds": timeout}
        if "cpu_seconds" not in limits.model_fields_set:
            changes["cpu_seconds"] = max(timeout, limits.cpu_seconds)
        limits = limits.model_copy(update=changes)
    return profile.model_copy(update={"limits": limits, "pool": 0})


def _read_script(path: Path, limits: Limits) -> str:
    """As Python would read it, and also in the UTF-16 that PowerShell writes."""
    most = 4 * limits.code_bytes + 4
    with path.open("rb") as file:
        source = file.read(most + 1)
    if len(source) > most:
        raise TooLarge("code_too_large", f"{path} has over {limits.code_bytes:d} bytes of code.")
    try:
        if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            code = source.decode("utf-16").replace("\r\n", "\n")
        else:
            code = importlib.util.decode_source(source)
    except (SyntaxError, ValueError, LookupError) as error:
        raise Invalid("bad_script", f"Cannot read {path} as UTF-8 text: {error}.") from None
    check_code(code, limits)
    return code


def _check_inputs(inputs: Sequence[Path], limits: Limits) -> None:
    """Before a sandbox starts, and so before anything is recorded."""
    by_name: dict[str, Path] = {}
    for path in inputs:
        check_input_name(path.name)
        if not (other := by_name.setdefault(path.name, path)).samefile(path):
            raise Invalid("same_name", f"{other} and {path} would both be /inputs/{path.name}.")
        if (size := path.stat().st_size) > limits.input_bytes:
            message = f"{path} has {size} bytes, and an input may have {limits.input_bytes:d}."
            raise TooLarge("input_too_large", message)


@contextlib.asynccontextmanager
async def _opened(settings: Settings) -> AsyncIterator[Gateway]:
    """One gateway uses a data folder at a time. Where the user named none, another will do."""
    async with contextlib.AsyncExitStack() as opened:
        here = settings
        for number in itertools.count(2):
            try:
                with progress() as step:
                    gateway = await opened.enter_async_context(open_gateway(here, step))
                break
            except Conflict as error:
                if error.code != "data_folder_in_use" or "data_dir" in settings.model_fields_set:
                    raise
                spare = settings.data_dir.with_name(f"{settings.data_dir.name}-{number}")
                here = settings.model_copy(update={"data_dir": spare})
        if here is not settings:
            say(f"{settings.data_dir} is in use, so the record goes to {here.data_dir}.", err=True)
        yield gateway


async def _upload(gateway: Gateway, conversation: Conversation, path: Path) -> None:
    room = conversation.room_for_input(path.name)
    async with gateway.record.blobs.writer() as upload:
        with path.open("rb") as file:
            # One chunk beyond the limit is enough for it to be refused.
            while upload.size <= room and (
                chunk := await asyncio.to_thread(file.read, CHUNK_BYTES)
            ):
                await upload.write(chunk)
        await conversation.add_input(_CALLER, path.name, upload)


async def _show(gateway: Gateway, conversation: Conversation, result: CellResult) -> None:
    """From the record, which has prints and displays in the order in which they came."""
    entries = await gateway.record.cell(conversation.id, result.id)
    ends = (entry.event for entry in entries if isinstance(entry.event, CellFinished))
    for output in (output for end in ends for output in end.outputs):
        if "text" in output:
            click.echo(plain(output["text"]), nl=False, err=output["name"] == "stderr")
        elif "text/plain" in (data := output.get("data", {})) and not any(charts([data])):
            say(data["text/plain"])
    if error := result.error:
        if error.traceback:
            say(error.traceback.strip("\n"), err=True)
        if error.name not in error.traceback or error.message[:100].strip() not in error.traceback:
            say(f"{error.name}: {error.message}", err=True)
    if result.status == "pending_approval":
        advice = "Send it to a running gateway, where an approver can decide."
        say(f"The profile wants this script approved, so it has not run. {advice}", err=True)
    else:
        for notice in result.notices:
            say(f"Notice: {notice.message}", color="yellow", err=True)
    if result.status != "ok":
        say(f"The script's status is {result.status}.", color="red", err=True)


async def _deliver(
    gateway: Gateway,
    conversation: Conversation,
    result: CellResult,
    folder: Folder | None,
    as_json: bool,
) -> None:
    pictures = list(charts(result.displays))
    stored = [(file.name, gateway.record.blobs.path(file.sha256)) for file in result.artifacts]
    notebook, files, drawn = None, {}, []
    if folder:
        # First, so that no file of the script's can pose as the notebook.
        content = await gateway.record.notebook(conversation.id)
        notebook = await asyncio.to_thread(folder.save, NOTEBOOK, content)
        files = {name: await asyncio.to_thread(folder.save, name, path) for name, path in stored}
        drawn = [await asyncio.to_thread(folder.save, *picture) for picture in pictures]

    if as_json:
        saved = {"notebook": notebook, "artifacts": files, "charts": drawn} if folder else None
        more = {"conversation": conversation.id, "saved": saved}
        say(json.dumps(result.model_dump(mode="json") | more, indent=2, default=str))
    elif folder:
        for name, path in files.items():
            why = "" if path == folder.path / name else f" (the name {name} was taken)"
            say(one_line(f"Saved {path}{why}"), err=True)
        for path in filter(None, (*drawn, notebook)):
            say(one_line(f"Saved {path}"), err=True)
    elif names := [name for name, _ in (*stored, *pictures)]:
        say(one_line(f"Add --out DIR to save: {', '.join(names)}"), err=True)
