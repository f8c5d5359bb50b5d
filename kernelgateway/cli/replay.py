"""`kernelgateway replay`: a recorded conversation again, as a new one that names its parent."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import click

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.audit.bundle import is_bundle, open_bundle
from kernelgateway.audit.verify import VerificationError, Verified, read_notebook, verify
from kernelgateway.cli import FAILED, INTERRUPTED, options
from kernelgateway.cli.embedded import started
from kernelgateway.cli.folder import NOTEBOOK, Folder
from kernelgateway.cli.replay_files import Files
from kernelgateway.cli.replay_report import Report, other_image, other_limits
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.cli.verify import public_key
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.environment import passed_on
from kernelgateway.conversation.gateway import Gateway, open_gateway
from kernelgateway.conversation.player import Player
from kernelgateway.conversation.private import for_one_command
from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.events import CallStarted, ConversationStarted, SandboxStarted
from kernelgateway.replay.steps import Step, cells_of, check_seeds, parent_of, steps_of
from kernelgateway.settings import Settings, load_settings
from kernelgateway.settings.broker import Tool


@click.command("replay")
@click.argument("notebook", type=options.EXISTING_FILE)
@click.option(
    "--input",
    "inputs",
    metavar="[NAME=]PATH",
    multiple=True,
    help="A file or a folder in place of the recorded one of its name, or of NAME. Repeatable.",
)
@click.option(
    "--out",
    type=options.FOLDER,
    metavar="DIR",
    help="Save the new notebook and its files here.  [default: a new folder, replay-ID]",
)
@click.option(
    "--key",
    "keys",
    type=options.EXISTING_FILE,
    multiple=True,
    help="A public key that must have signed, and whose approvals then count. Repeatable.",
)
@click.option(
    "--env",
    "variables",
    metavar="NAME",
    multiple=True,
    help="Give cells this environment variable of yours, and no recorded value. Repeatable.",
)
@options.backend
@options.config
@options.data_dir
def command(
    notebook: Path,
    inputs: tuple[str, ...],
    out: Path | None,
    keys: tuple[Path, ...],
    variables: tuple[str, ...],
    backend: str | None,
    config: Path | None,
    data_dir: Path | None,
) -> None:
    """Run the cells of NOTEBOOK again in a new sandbox, and compare. It may also be a bundle.

    Inputs come from --input, from the bundle, or from the data folder.
    Exits with 0 only when all cells match.
    """
    settings = load_settings(config, {"backend": backend, "data_dir": data_dir})
    trusted = [public_key(path) for path in keys]
    if unset := [name for name in variables if name not in os.environ]:
        raise Invalid("variable_not_set", f"--env names {unset[0]!r}, which is not set here.")
    environment = {name: os.environ[name] for name in variables}
    with contextlib.ExitStack() as opened:
        scratch = Path(opened.enter_context(tempfile.TemporaryDirectory(prefix="kernelgateway-")))
        bundle = opened.enter_context(open_bundle(notebook)) if _is_bundle(notebook) else None
        try:
            verified = verify(bundle.notebook if bundle else read_notebook(notebook), keys=trusted)
        except VerificationError as error:
            message = f"Nothing ran, because the notebook does not verify. {one_line(error)}"
            raise Invalid("not_verified", message) from None
        if bundle:
            bundle.check()
        steps = steps_of(verified.entries)
        check_seeds(steps)
        files = Files(steps, bundle, settings.data_dir, scratch)
        files.take(inputs)
        given = [notebook, *files.given.values(), *keys, settings.data_dir]
        spared = [*given, *filter(None, (config, settings.signing_key))]
        replay = _Replay(verified, steps, files, settings, out, spared, environment)
        files.check(settings.profiles[replay.profile].limits)
        raise SystemExit(asyncio.run(replay.run(scratch)))


def _is_bundle(path: Path) -> bool:
    """A pipe can be read only once."""
    return path.is_file() and is_bundle(path)


def no_tool() -> NoReturn:
    """A kernel has `tools` only if its profile has one, and so this stands in. Nothing calls it."""
    raise RuntimeError("a replay calls no tool")


@dataclass
class _Replay:
    verified: Verified
    steps: Sequence[Step]
    files: Files
    settings: Settings
    out: Path | None
    spared: Sequence[Path]
    environment: dict[str, str] = field(repr=False)

    @property
    def opening(self) -> ConversationStarted:
        event = self.verified.entries[0].event
        assert isinstance(event, ConversationStarted)
        return event

    @property
    def profile(self) -> str:
        return self.opening.profile if self.opening.profile in self.settings.profiles else "default"

    async def run(self, scratch: Path) -> int:
        """Gives the exit code."""
        verified, opening = self.verified, self.opening
        ours = (self.settings.data_dir / "public-keys" / f"{verified.key_fingerprint}.pem").exists()
        trusted = ours or verified.trusted
        # The replay holds the same data as its parent, so it is for the same eyes.
        caller = Caller("embedded", opening.tenant if ours else "default", frozenset(Role))
        parent = parent_of(verified.entries, self.steps, verified.conversation, "replay")
        settings = self._with_one_profile()
        async with started(open_gateway, settings, spare=scratch / "record") as gateway:
            given = gateway.encrypt_environment(caller, self.environment)
            recorded_values = ours and given is None
            conversation = await gateway.create(
                caller,
                profile=self.profile,
                model=opening.model,
                metadata=opening.metadata,
                environment=passed_on(opening.environment, recorded_values, given),
                parent=parent,
            )
            report = Report(self.steps, self.files, conversation.reader.locate)
            folder = None
            try:
                folder = Folder(self.out or Path(f"replay-{conversation.id[:8]}"), self.spared)
                async for remark in self._remarks(gateway, trusted):
                    report.line(one_line(remark), "yellow")
                if not recorded_values and (lacking := self._lacking_variables()):
                    wanted = " ".join(f"--env {name}" for name in lacking)
                    remark = f"Cells had environment variables. Set them, and add: {wanted}"
                    report.line(one_line(remark), "yellow")
                player = Player(
                    gateway,
                    caller,
                    conversation,
                    self.files.locate,
                    trusted=trusted,
                    with_environment=recorded_values,
                )
                whole = await self._play(player, conversation, report)
                report.conclude()
                for artifact in conversation.artifacts():
                    await conversation.record_download(caller, artifact)
            finally:
                report.flush()
                await conversation.end(caller)
                # Also after a failure, since this may be the only record of what ran.
                if folder:
                    await _save(conversation, folder)
        if not whole:
            say("Interrupted: the replay is not complete.", color="red", err=True)
            return INTERRUPTED
        return FAILED if report.verdicts["different"] else 0

    async def _play(self, player: Player, conversation: Conversation, report: Report) -> bool:
        stopping = asyncio.Event()

        def stop() -> None:
            stopping.set()
            conversation.interrupt()

        on_stop(stop)
        async for outcome in player.play(self.steps, self.files.replacements):
            await asyncio.to_thread(report.add, outcome)
            if stopping.is_set():
                break
        return not stopping.is_set()

    def _lacking_variables(self) -> list[str]:
        recorded = [self.opening.environment]
        recorded += (cell.submitted.environment for cell in cells_of(self.steps))
        names = {name for each in recorded if each for name in each.names}
        return sorted(names - self.environment.keys())

    def _with_one_profile(self) -> Settings:
        """The others would have their images built and their pools filled for nothing."""
        profile = self.settings.profiles[self.profile]
        calls = (e.event for e in self.verified.entries if isinstance(e.event, CallStarted))
        tools = profile.tools
        if not tools and any(call.kind == "tool" for call in calls):
            tools = {"none": Tool(entry_point=f"{__name__}:{no_tool.__name__}")}
        profile = profile.model_copy(update={"tools": tools})
        return for_one_command(self.settings, dict.fromkeys(("default", self.profile), profile))

    async def _remarks(self, gateway: Gateway, trusted: bool) -> AsyncIterator[str]:
        for remark in self._on_the_record(trusted):
            yield remark
        if self.profile != self.opening.profile:
            yield (
                f"The settings have no profile {self.opening.profile!r}, so the default one is "
                "used. Give the gateway's settings with --config."
            )
        if limits := other_limits(self.opening.limits, gateway.settings.profiles["default"].limits):
            yield f"The limits differ: {', '.join(limits)}."
        image = await gateway.image(self.profile)
        sandboxes = (e.event for e in self.verified.entries if isinstance(e.event, SandboxStarted))
        for recorded in {each.image.digest: each.image for each in sandboxes}.values():
            if recorded.digest != image.digest:
                yield other_image(recorded, image)
        if gateway.settings.data_dir != self.settings.data_dir.absolute():
            yield (
                f"A gateway is using {self.settings.data_dir}, so the replay is not added to it: "
                "the saved notebook is its only record."
            )

    def _on_the_record(self, trusted: bool) -> Iterator[str]:
        if not trusted:
            yield (
                f"The notebook is consistent, but its key {self.verified.key_fingerprint} is not "
                "known here, so anyone could have made it. Give the gateway's key with --key."
            )
            if any(cell.approved for cell in cells_of(self.steps)):
                yield "Until then its approvals do not count."
        if not self.verified.ended:
            yield "The conversation had not ended: more may have happened since."


async def _save(conversation: Conversation, folder: Folder) -> None:
    # First, so that no file of a cell's can pose as the notebook.
    content = b"".join([chunk async for chunk in conversation.reader.notebook()])
    saved = [await asyncio.to_thread(folder.save, NOTEBOOK, content)]
    for artifact in conversation.artifacts():
        if (stored := await asyncio.to_thread(conversation.reader.locate, artifact.sha256)) is None:
            raise Unavailable("file_damaged", f"The stored file of {artifact.name!r} is damaged.")
        saved.append(await asyncio.to_thread(folder.save, artifact.name, stored))
    for path in saved:
        say(one_line(f"Saved {path}"))
