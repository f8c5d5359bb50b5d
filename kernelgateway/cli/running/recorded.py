"""What `replay` and `extract` share: a verified record, its files, and a gateway to run it on."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.cli import options
from kernelgateway.cli.embedded import started
from kernelgateway.cli.running.replay_report import other_image, other_limits
from kernelgateway.cli.terminal import one_line
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.rerun.loop import Load, Recording, set_outputs_aside
from kernelgateway.conversation.rerun.steps import Step, cells_of, check_seeds, steps_of
from kernelgateway.conversation.workspace.environment import passed_on
from kernelgateway.errors import Invalid
from kernelgateway.events import CallStarted, ConversationStarted, Parent, SandboxStarted
from kernelgateway.evidence.verify import VerificationError, Verified
from kernelgateway.evidence.verify_file import is_own_key, open_verified, read_public_key
from kernelgateway.gateway.embedded import for_one_command
from kernelgateway.gateway.gateway import Gateway, open_gateway
from kernelgateway.rerun.replay_inputs import RecordedFiles
from kernelgateway.rerun.replayer import Replayer
from kernelgateway.settings import Profile, Settings, load_settings
from kernelgateway.settings.broker import RECORDED_SOURCE, Tool
from kernelgateway.wording.shared_files import changed_shared

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    options.inputs(
        help="A file or a folder in place of the recorded one of its name, or of NAME. Repeatable."
    ),
    options.keys,
    click.option(
        "--env",
        "variables",
        metavar="NAME",
        multiple=True,
        help="Give cells this environment variable of yours, and no recorded value. Repeatable.",
    ),
    options.backend,
    options.config,
    options.data_dir,
)


def shared_options(command: F) -> F:
    """Their values are the keywords of `opened`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def no_tool() -> NoReturn:
    """A placeholder, since a kernel gets `tools` only if its profile has a tool. Never called."""
    raise RuntimeError("a replay calls no tool")


@dataclass
class Recorded:
    """`spared` are the paths that the command reads, and so must not write to."""

    verified: Verified
    steps: Sequence[Step]
    # The steps and the entries lack their outputs, which this brings back for one cell.
    load: Load
    files: RecordedFiles
    settings: Settings
    spared: Sequence[Path]
    scratch: Path
    environment: dict[str, str] = field(repr=False)
    profile: Profile = field(init=False)
    # The data folder knows the key that signed.
    is_ours: bool = field(init=False)
    # Cells are to make real calls.
    is_live: bool = False
    is_interrupted: bool = False
    _gateway: Gateway = field(init=False, repr=False)
    _latest: Conversation | None = None

    def __post_init__(self) -> None:
        self.profile = self.settings.profiles[self.profile_name]
        self.is_ours = is_own_key(self.verified.key_fingerprint, self.settings)

    @property
    def opening(self) -> ConversationStarted:
        event = self.verified.entries[0].event
        assert isinstance(event, ConversationStarted)
        return event

    @property
    def profile_name(self) -> str:
        return self.opening.profile if self.opening.profile in self.settings.profiles else "default"

    @property
    def is_trusted(self) -> bool:
        return self.is_ours or self.verified.trusted

    @property
    def has_recorded_values(self) -> bool:
        """Whether cells get the recorded values of their environment variables."""
        return self.is_ours and not self.environment

    @property
    def caller(self) -> Caller:
        """The new conversation holds the original's data, so it goes to the same tenant."""
        tenant = self.opening.tenant if self.is_ours else "default"
        return Caller("embedded", tenant, frozenset(Role))

    @property
    def has_data_folder(self) -> bool:
        """If another gateway has the data folder, this one's record ends with the command."""
        return self._gateway.settings.data_dir == self.settings.data_dir.absolute()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """`has_data_folder`, `replayer` and `remarks` need the gateway that runs in this block."""
        spare = self.scratch / "record"
        async with started(open_gateway, self._with_one_profile(), spare=spare) as self._gateway:
            yield

    async def replayer(
        self, recording: Recording, metadata: dict[str, Any], parent: Parent | None = None
    ) -> Replayer:
        """With a new conversation, which the caller must end."""
        given = self._gateway.encrypt_environment(self.caller, self.environment)
        conversation = self._latest = await self._gateway.create(
            self.caller,
            profile=self.profile_name,
            model=self.opening.model,
            metadata=metadata,
            environment=passed_on(self.opening.environment, self.has_recorded_values, given),
            parent=parent,
        )
        conversation.users.add(object())  # so that it stays in memory until the command ends
        return Replayer(
            self._gateway,
            self.caller,
            conversation,
            recording,
            is_trusted=self.is_trusted,
            with_environment=self.has_recorded_values,
            replacements=self.files.replacements,
        )

    def interrupt(self) -> None:
        self.is_interrupted = True
        if self._latest:
            self._latest.interrupt()

    def _with_one_profile(self) -> Settings:
        """Settings with only the profile in use, so that no other profile's image is built."""
        kinds = {e.event.kind for e in self.verified.entries if isinstance(e.event, CallStarted)}
        tools, sources = self.profile.tools, self.profile.sources
        if not tools and "tool" in kinds:
            tools = {"none": Tool(entry_point=f"{__name__}:{no_tool.__name__}")}
        if not self.is_live:
            sources = {"none": RECORDED_SOURCE} if sources or "sql" in kinds else {}
        profile = self.profile.model_copy(update={"tools": tools, "sources": sources})
        names = "default", self.profile_name
        return for_one_command(self.settings, dict.fromkeys(names, profile))

    async def remarks(self) -> AsyncIterator[str]:
        """What may make the cells do something else here."""
        if not self.is_trusted:
            yield (
                f"The notebook is consistent, but its key {self.verified.key_fingerprint} is not "
                "known here, so anyone could have made it. Give the gateway's key with --key."
            )
            if any(cell.approved for cell in cells_of(self.steps)):
                yield "Until then its approvals do not count."
        if not self.verified.ended:
            yield "The conversation had not ended: more may have happened since."
        if self.profile_name != self.opening.profile:
            yield (
                f"The settings have no profile {self.opening.profile!r}, so the default one is "
                "used. Give the gateway's settings with --config."
            )
        if limits := other_limits(self.opening.limits, self.profile.limits):
            yield f"The limits differ: {', '.join(limits)}."
        image = await self._gateway.image(self.profile_name)
        sandboxes = [e.event for e in self.verified.entries if isinstance(e.event, SandboxStarted)]
        for recorded in {each.image.digest: each.image for each in sandboxes}.values():
            if recorded.digest != image.digest:
                yield other_image(recorded, image)
        shared = await self._gateway.shared_files(self.profile_name)
        for names in dict.fromkeys(changed_shared(s.enforced.shared, shared) for s in sandboxes):
            if names:
                yield f"These shared files are not as recorded: {names}."
        if not self.has_recorded_values and (lacking := self._lacking_variables()):
            wanted = " ".join(f"--env {name}" for name in lacking)
            yield f"Cells had environment variables. Set them, and add: {wanted}"

    def _lacking_variables(self) -> list[str]:
        recorded = [self.opening.environment]
        recorded += (cell.submitted.environment for cell in cells_of(self.steps))
        names = {name for each in recorded if each for name in each.names}
        return sorted(names - self.environment.keys())


@contextlib.contextmanager
def opened(
    notebook: Path,
    *,
    inputs: Sequence[str],
    keys: Sequence[Path],
    variables: Sequence[str],
    backend: str | None,
    config: Path | None,
    data_dir: Path | None,
) -> Iterator[Recorded]:
    settings = load_settings(config, {"backend": backend, "data_dir": data_dir})
    trusted = [read_public_key(path) for path in keys]
    if unset := [name for name in variables if name not in os.environ]:
        raise Invalid("variable_not_set", f"--env names {unset[0]!r}, which is not set here.")
    environment = {name: os.environ[name] for name in variables}
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelgateway-")))
        try:
            verified, bundle = stack.enter_context(open_verified(notebook, trusted))
        except VerificationError as error:
            message = f"Nothing ran, because the notebook does not verify. {one_line(error)}"
            raise Invalid("not_verified", message) from None
        steps = steps_of(verified.entries)
        check_seeds(steps)
        load = set_outputs_aside(steps, scratch)
        files = RecordedFiles(steps, bundle, settings.data_dir, scratch)
        files.take(inputs)
        given = [notebook, *files.given.values(), *keys, settings.data_dir]
        spared = [*given, *filter(None, (config, settings.signing_key))]
        yield Recorded(verified, steps, load, files, settings, spared, scratch, environment)
