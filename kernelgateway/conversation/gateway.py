"""A gateway without its front ends: it opens the record and a backend, and holds conversations."""

import asyncio
import contextlib
import functools
import logging
import sys
import uuid
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

import rfc8785

from kernelgateway import __version__
from kernelgateway.access.tokens import Caller, Role
from kernelgateway.audit.queries import ConversationPage
from kernelgateway.audit.record import History, PendingApproval, Record
from kernelgateway.broker.broker import Broker
from kernelgateway.characters import spell_out_surrogates
from kernelgateway.conversation import stops, variables
from kernelgateway.conversation.activity import Activity
from kernelgateway.conversation.cell import check_label
from kernelgateway.conversation.conversation import Conversation, State
from kernelgateway.conversation.environment import encrypt
from kernelgateway.conversation.services import Services
from kernelgateway.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NotFound,
    Refusal,
    Unavailable,
)
from kernelgateway.events import (
    CellStarted,
    ConversationEnded,
    ConversationStarted,
    Environment,
    Image,
    Parent,
)
from kernelgateway.files.blobs import Writer
from kernelgateway.outputs.result import add_text
from kernelgateway.pool.pool import Pool
from kernelgateway.sandbox.backend import Backend
from kernelgateway.sandbox.choice import choose_backend
from kernelgateway.sandbox.image import Progress
from kernelgateway.settings import Settings

log = logging.getLogger(__name__)

_METADATA_BYTES = 16 << 10
_METADATA_DEPTH = 16
_UPKEEP_SECONDS = 60


class Gateway:
    def __init__(self, services: Services, backend: str) -> None:
        self.settings = services.settings
        self.record = services.record
        self.backend = backend
        self.services = services
        # Weak references: its idle timer keeps a conversation with a sandbox in memory, and any
        # other can be loaded from the record again.
        self._conversations: weakref.WeakValueDictionary[str, Conversation]
        self._conversations = weakref.WeakValueDictionary()
        self._loading: weakref.WeakValueDictionary[str, asyncio.Lock]
        self._loading = weakref.WeakValueDictionary()
        self._opening: weakref.WeakValueDictionary[tuple[str, str | None, str], asyncio.Lock]
        self._opening = weakref.WeakValueDictionary()

    @property
    def problem(self) -> str | None:
        """Why conversations cannot start now, if they cannot."""
        return (
            "The gateway is shutting down."
            if self.services.stopping
            else self.services.pool.problems.get("default")
        )

    @property
    def storage_problem(self) -> Unavailable | None:
        """Why nothing can be recorded now, or None. It is safe to show without a token."""
        return self.record.problem

    @property
    def stopping(self) -> bool:
        return self.services.stopping

    @property
    def public_key_pem(self) -> bytes:
        return self.record.public_key_pem

    async def image(self, profile: str) -> Image:
        return await self.services.pool.image(profile)

    def tool_signatures(self, profile: str) -> list[str]:
        return self.services.brokers[profile].signatures()

    def new_upload(self) -> Writer:
        """For `Conversation.add_input`. If it never gets there, the caller discards it."""
        return self.record.blobs.writer()

    async def pending_approvals(self, caller: Caller) -> list[PendingApproval]:
        return await self.record.pending_approvals(caller.tenant)

    async def find_or_create(
        self,
        caller: Caller,
        *,
        key: str | None,
        user: str | None,
        profile: str | None = None,
        model: str | None = None,
        metadata: dict[str, Any] | None = None,
        environment: Environment | None = None,
    ) -> tuple[Conversation, bool]:
        """Find the open conversation of this tenant, user and key, or start one.

        Also gives whether it is new. One that is found keeps its model and metadata.
        """
        create = functools.partial(
            self.create,
            caller,
            key=key,
            user=user,
            profile=profile,
            model=model,
            metadata=metadata,
            environment=environment,
        )
        if key is None:
            return await create(), True
        # A reviewer may run code in a conversation that it started. With a key, it could start
        # one that an application would then find and take for its own.
        if Role.agent not in caller.roles:
            raise Forbidden("forbidden", "A key needs a token with the role agent.")
        _check_claims(key, user)
        async with self._opening.setdefault((caller.tenant, user, key), asyncio.Lock()):
            found = None
            if id := await self.record.open_with_key(caller.tenant, user, key):
                with contextlib.suppress(NotFound):  # it was purged meanwhile
                    found = await self._load(id)
            if found is None or not await found.stays_open():
                return await create(), True
        if profile not in (None, found.profile_name):
            message = (
                f"The conversation with this key has the profile {found.profile_name!r}. Ask for "
                "that profile, use another key, or end that conversation first."
            )
            raise Conflict("other_profile", message)
        return found, False

    async def create(
        self,
        caller: Caller,
        *,
        profile: str | None = None,
        model: str | None = None,
        metadata: dict[str, Any] | None = None,
        environment: Environment | None = None,
        parent: Parent | None = None,
        key: str | None = None,
        user: str | None = None,
    ) -> Conversation:
        profile = "default" if profile is None else profile
        if profile not in self.settings.profiles:
            known = ", ".join(self.settings.profiles)
            raise Invalid(
                "unknown_profile", f"There is no such profile. The profiles are: {known}."
            )
        check_label("model", model)
        _check_claims(key, user)
        _check_metadata(metadata or {})
        started = ConversationStarted(
            tenant=caller.tenant,
            caller=caller.name,
            model=model,
            metadata=metadata or {},
            profile=profile,
            limits=self.settings.profiles[profile].limits.model_dump(),
            gateway_version=__version__,
            parent=parent,
            environment=environment,
            key=key,
            user=user,
        )
        history = History(started=started, inputs={}, files={}, cells=0, ended=False)
        # Jupyter's server routes only kernel ids that look like a UUID.
        conversation = Conversation(self.services, str(uuid.uuid4()), history, State.starting)
        self._conversations[conversation.id] = conversation
        await conversation.begin(started)
        log.info("Conversation started", extra={"conversation": conversation.id})
        return conversation

    def encrypt_environment(
        self, caller: Caller, values: Mapping[str, str] | None
    ) -> Environment | None:
        """Environment variables in the form that `create` and `Cell` take."""
        return encrypt(values, self.record, caller.tenant) if values else None

    async def find(self, caller: Caller, id: str) -> Conversation:
        """Another tenant's conversation looks missing."""
        with contextlib.suppress(NotFound):
            if (conversation := await self._load(spell_out_surrogates(id))).tenant == caller.tenant:
                return conversation
        raise NotFound("conversation_not_found", "There is no such conversation.")

    async def conversations(self, asker: Caller, **filters: Any) -> ConversationPage:
        """Takes the filters of `Record.conversations`. An agent sees only those that it started."""
        if asker.roles.isdisjoint((Role.reviewer, Role.admin)):
            if filters.get("caller") not in (None, asker.name):
                return ConversationPage(conversations=[], next=None)
            filters["caller"] = asker.name
        return await self.record.conversations(asker.tenant, **filters)

    def activities(self, tenant: str | None) -> list[Activity]:
        """What this gateway runs now, for one tenant or for all."""
        own = (each for each in self._conversations.values() if tenant in (None, each.tenant))
        return [activity for each in own if (activity := each.activity())]

    def is_busy(self, id: str) -> bool:
        """A conversation that is not in memory has no work."""
        return (conversation := self._conversations.get(id)) is not None and conversation.busy

    async def purge(self, caller: Caller, id: str) -> None:
        """End a conversation, and delete its record with the files that nothing else uses."""
        conversation = await self.find(caller, id)
        with contextlib.suppress(Unavailable):  # an altered record cannot end, but can be deleted
            await conversation.end(caller)
        await self.record.log_read(id, caller.name, "purge")
        await self.record.purge(id)
        self._conversations.pop(id, None)

    async def upkeep(self) -> None:
        """Apply expiry of approvals, deadlines and retention. No failure stops the other steps."""
        with _logging_failure("expire approvals"):
            for pending in await self.record.pending_approvals(None):
                with _logging_failure("expire an approval"):
                    await (await self._load(pending.conversation)).expire_approval(pending.cell)
        with _logging_failure("watch deadlines"):
            soon = datetime.now(UTC) + timedelta(seconds=2 * _UPKEEP_SECONDS)
            for id in await self.record.due_before(soon):
                with _logging_failure("watch a deadline"):
                    (await self._load(id)).watch_deadline()
        ages = self.settings.retention_days, self.settings.end_after_idle_days
        if days := min(filter(None, ages), default=None):
            with _logging_failure("end old conversations"):
                for id in await self.record.idle_since(days):
                    with _logging_failure("end an old conversation"):
                        await (await self._load(id)).end(None)
        if days := self.settings.retention_days:
            with _logging_failure("delete old records"):
                for id in await self.record.expire(days):
                    self._conversations.pop(id, None)

    async def drain(self) -> None:
        """Refuse new work, give running cells `shutdown_seconds`, then interrupt them."""
        self.services.stopping = True
        conversations = list(self._conversations.values())
        suspending = asyncio.gather(*(conversation.suspend() for conversation in conversations))
        await asyncio.wait([suspending], timeout=self.settings.shutdown_seconds)
        self.services.pool.stop_starting()
        while not suspending.done():
            for conversation in conversations:
                conversation.interrupt()
            await asyncio.wait([suspending], timeout=0.5)

    async def _load(self, id: str) -> Conversation:
        # One load at a time, or a slow one could bring back a state that has changed since.
        async with self._loading.setdefault(id, asyncio.Lock()):
            if (conversation := self._conversations.get(id)) is None:
                conversation = Conversation(self.services, id, await self.record.history(id))
                self._conversations[id] = conversation
            return conversation


@contextlib.asynccontextmanager
async def open_gateway(
    settings: Settings, progress: Progress | None = None, backend: Backend | None = None
) -> AsyncIterator[Gateway]:
    """Enters once conversations can start. `progress` gets each step of an image build."""
    _allow_many_descriptors()
    async with contextlib.AsyncExitStack() as opened:
        record = await asyncio.to_thread(Record, settings.data_dir, settings.signing_key)
        opened.push_async_callback(record.close)
        await _close_unfinished_cells(record)
        await _end_half_made(record)
        brokers = {}
        for name, profile in settings.profiles.items():
            brokers[name] = await asyncio.to_thread(Broker, profile)
            opened.push_async_callback(brokers[name].close)
        backend = backend or await choose_backend(settings, record.owner, progress)
        opened.push_async_callback(backend.close)
        await backend.open()
        pool = Pool(backend, settings, brokers)
        opened.push_async_callback(pool.close)
        await pool.open()

        gateway = Gateway(Services(settings, record, pool, brokers), backend.name)
        opened.push_async_callback(gateway.drain)
        opened.callback(asyncio.create_task(_run_upkeep(gateway)).cancel)
        yield gateway


async def _run_upkeep(gateway: Gateway) -> None:
    while True:
        await gateway.upkeep()
        await asyncio.sleep(_UPKEEP_SECONDS)


@contextlib.contextmanager
def _logging_failure(step: str) -> Iterator[None]:
    try:
        yield
    except Refusal as error:
        log.warning("Upkeep could not %s, and will try again: %s", step, error)
    except Exception:
        log.exception("Upkeep could not %s, and will try again", step)


async def _close_unfinished_cells(record: Record) -> None:
    """Give a result to every cell that was in flight when a gateway was killed."""
    for conversation, cell in await record.unfinished():
        entries = await record.cell(conversation, cell)
        ran = any(isinstance(entry.event, CellStarted) for entry in entries)
        finished = stops.stopped_cell(cell, "gateway")
        told = await variables.after_a_killed_gateway(record, conversation)
        finished.variables, finished.notices = told
        add_text(finished, inputs=(), packages={}, started=ran)
        with contextlib.suppress(Unavailable):  # a full disk must not keep the record unreadable
            await record.append(conversation, finished)


async def _end_half_made(record: Record) -> None:
    """End each fork and replay that a kill cut short. No caller has its id to end it."""
    for conversation in await record.half_made():
        log.warning("A half-made fork or replay is ended", extra={"conversation": conversation})
        with contextlib.suppress(Unavailable):
            await record.append(conversation, ConversationEnded(caller=None))


def _check_claims(key: str | None, user: str | None) -> None:
    for what, claim in (("key", key), ("user", user)):
        check_label(what, claim)
        # An application that lacks a value would otherwise give all its chats one conversation.
        if claim == "":
            raise Invalid("invalid_request", f"The {what} cannot be empty. Leave it out instead.")


def _check_metadata(metadata: dict[str, Any]) -> None:
    level: list[Any] = [metadata]
    for _ in range(_METADATA_DEPTH):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = [value for values in nested for value in values]
        if len(level) > _METADATA_BYTES:
            break
    try:
        if level or len(rfc8785.dumps(metadata)) > _METADATA_BYTES:
            raise ValueError(f"it may have {_METADATA_BYTES} bytes and {_METADATA_DEPTH} levels")
    except ValueError as error:
        raise Invalid(
            "invalid_metadata", spell_out_surrogates(f"The metadata cannot be recorded: {error}.")
        ) from None


def _allow_many_descriptors() -> None:
    """A live conversation takes eight descriptors, and many hosts allow 1,024 by default."""
    if sys.platform != "win32":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = most if 0 < most < 1 << 20 else 65536
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
