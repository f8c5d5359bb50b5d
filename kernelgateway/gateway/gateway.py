"""A gateway without its front ends: it opens the record and a backend, and holds conversations."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from kernelgateway import __version__
from kernelgateway.access.tokens import Caller, Role
from kernelgateway.background import Chore
from kernelgateway.broker.broker import Broker
from kernelgateway.conversation.cell import check_label
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.workspace.environment import encrypt
from kernelgateway.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from kernelgateway.events import ConversationStarted, Environment, Image, Parent
from kernelgateway.evidence import canonical
from kernelgateway.evidence.chain import timestamp
from kernelgateway.files.blobs import Writer
from kernelgateway.gateway.locks import Locks
from kernelgateway.gateway.open_conversations import OpenConversations, clear_up_after_a_kill
from kernelgateway.gateway.replica import Elsewhere, Listening, Replica
from kernelgateway.pool.pool import Pool
from kernelgateway.record.answers import KEY_IN_USE, History, UsageRow
from kernelgateway.record.record import Record
from kernelgateway.reply_models import Activity, ConversationInfo, ConversationPage, PendingApproval
from kernelgateway.sandbox.backend import Backend
from kernelgateway.sandbox.choice import choose_backend
from kernelgateway.sandbox.image import Progress
from kernelgateway.settings import Settings
from kernelgateway.wording.characters import spell_out_surrogates

log = logging.getLogger(__name__)

_METADATA_BYTES = 16 << 10
_METADATA_DEPTH = 16
_NOT_ON_WINDOWS = (
    "A gateway cannot run on Windows, because its link to a kernel needs Unix sockets. Run it in "
    "WSL or on another host. The SDK and --url work from Windows with that gateway's URL."
)
_UPKEEP_SECONDS = 60


class Gateway:
    def __init__(self, services: Services, backend: str) -> None:
        self.settings = services.settings
        self.record = services.record
        self.public_key_pem = services.record.public_key_pem
        self.backend = backend
        self.services = services
        leases = services.record.leases
        # Set if this is one of several gateways.
        self.replica = Replica(services, leases) if leases else None
        self.in_memory = self.replica or OpenConversations(services)
        self._opening = Locks()

    @property
    def problem(self) -> str | None:
        """Why conversations cannot start now, if they cannot."""
        return (
            "The gateway is shutting down."
            if self.stopping
            else self.services.pool.problems.get("default")
        )

    @property
    def storage_problem(self) -> Unavailable | None:
        """Why nothing can be recorded now, or None. It is safe to show without a token."""
        return self.record.problem

    @property
    def stopping(self) -> bool:
        return self.services.stopping or bool(self.replica and self.replica.leaving)

    async def image(self, profile: str) -> Image:
        return await self.services.pool.image(profile)

    async def shared_files(self, profile: str) -> dict[str, str]:
        """The SHA-256 of each file in the profile's /shared."""
        await self.image(profile)
        return self.services.pool.shared[profile]

    def tool_signatures(self, profile: str) -> list[str]:
        return self.services.brokers[profile].signatures()

    def new_upload(self) -> Writer:
        """For `Conversation.add_input`. If it never gets there, the caller discards it."""
        return self.record.blobs.writer()

    async def pending_approvals(self, caller: Caller) -> list[PendingApproval]:
        """Without those that have expired, which the upkeep has yet to record."""
        pending, now = await self.record.pending_approvals(caller.tenant), timestamp()
        return [each for each in pending if caller.has_profile(each.profile) and each.expires > now]

    def profiles(self, caller: Caller) -> list[str]:
        return [name for name in self.settings.profiles if caller.has_profile(name)]

    async def find_or_create(
        self, caller: Caller, *, key: str | None, user: str | None, **details: Any
    ) -> tuple[Conversation, bool]:
        """Find the open conversation of this application, user and key, or `create` one.

        Also gives whether it is new. One that is found keeps its model and metadata.
        """
        user = caller.user_for(user)

        async def create() -> Conversation:
            if self.replica:
                self.replica.check_takes_more()
            return await self.create(caller, key=key, user=user, **details)

        if key is None:
            return await create(), True
        # A reviewer may run code in a conversation that it started. With a key, it could start
        # one that an application would then find and take for its own.
        if Role.agent not in caller.roles:
            raise Forbidden("forbidden", "A key needs a token with the role agent.")
        _check_claims(key, user)
        chat = caller.tenant, caller.application, user, key
        async with self._opening.holding(chat):
            while (found := await self._open_with_key(*chat)) is None:
                try:
                    return await create(), True
                except Conflict as conflict:
                    if conflict.code != KEY_IN_USE:  # then another gateway was quicker
                        raise
        _check_profile(caller, found.profile_name)
        if details.get("profile") not in (None, found.profile_name):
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
        _check_profile(caller, profile)
        if profile not in self.settings.profiles:
            known = ", ".join(self.profiles(caller))
            raise Invalid(
                "unknown_profile", f"There is no such profile. The profiles are: {known}."
            )
        check_label("model", model)
        _check_claims(key, user)
        _check_metadata(metadata or {})
        started = ConversationStarted(
            tenant=caller.tenant,
            application=caller.application,
            caller=caller.name,
            model=model,
            metadata=metadata or {},
            profile=profile,
            limits=self.settings.profiles[profile].limits.model_dump(),
            gateway_version=__version__,
            parent=parent,
            environment=environment,
            key=key,
            user=caller.user_for(user),
            user_verified=caller.user is not None,
        )
        history = History(started=started, inputs={}, files={}, cells=0, ended=False)
        conversation = await self.in_memory.new(history)
        await conversation.begin(started)
        log.info("Conversation started", extra={"conversation": conversation.id})
        return conversation

    def encrypt_environment(
        self, caller: Caller, values: Mapping[str, str] | None
    ) -> Environment | None:
        """Environment variables in the form that `create` and `Cell` take."""
        return encrypt(values, self.record, caller.tenant) if values else None

    async def find(self, caller: Caller, id: str) -> Conversation:
        """A conversation that is out of the caller's reach looks missing."""
        with contextlib.suppress(NotFound):
            found = await self.in_memory.load(spell_out_surrogates(id))
            if caller.sees(found.tenant, found.application, found.profile_name):
                return found
        raise NotFound("conversation_not_found", "There is no such conversation.")

    async def conversations(
        self, asker: Caller, own_application: bool = False, **filters: Any
    ) -> ConversationPage[ConversationInfo]:
        """Takes the filters of `Record.conversations`.

        An agent sees only those that it started, and those of its application whose key it gives.
        """
        is_only_agent = asker.roles.isdisjoint((Role.reviewer, Role.admin))
        if is_only_agent and filters.get("key") is not None:
            own_application = True
        elif is_only_agent:
            if filters.get("caller") not in (None, asker.name):
                return ConversationPage(conversations=[], next=None)
            filters["caller"] = asker.name
        application = asker.application if own_application else None
        return await self.record.conversations(
            asker.tenant, application=application, profiles=asker.profiles, **filters
        )

    def activities(self, caller: Caller, tenant: str | None) -> list[Activity]:
        """What this gateway runs now. See `_tenant_to_show`."""
        tenant = _tenant_to_show(caller, tenant)
        own = (each for each in self.in_memory if tenant in (None, each.tenant))
        seen = (each for each in own if caller.has_profile(each.profile_name))
        return [activity for each in seen if (activity := each.activity())]

    async def usage(self, caller: Caller, tenant: str | None, **asked: Any) -> list[UsageRow]:
        """Takes the grouping and the other filters of `Record.usage`."""
        return await self.record.usage(tenant=_tenant_to_show(caller, tenant), **asked)

    def share_with(self, has_other_tenants: Callable[[str], Awaitable[bool]]) -> None:
        """Tells the gateway how to learn whether a tenant must leave room for others."""
        self.services.shares.has_other_tenants = has_other_tenants

    def is_busy(self, info: ConversationInfo) -> bool:
        """Of one that another gateway holds, only recorded cells are known."""
        conversation = self.in_memory.get(info.id)
        return conversation.busy if conversation else info.running > 0

    async def purge(self, caller: Caller, id: str) -> None:
        """End a conversation, and delete its record with the files that nothing else uses."""
        conversation = await self.find(caller, id)
        # An altered record cannot end here, nor can another gateway's. Both can be deleted.
        with contextlib.suppress(Unavailable, Conflict):
            await conversation.end(caller)
        await self.record.log_read(id, caller.name, "purge")
        await self.record.purge(id)
        self.in_memory.release(id)

    async def upkeep(self) -> None:
        """Apply expiry of approvals, deadlines and retention. No failure stops the other steps."""
        with _step("expire approvals"):
            for pending in await self.record.pending_approvals(None):
                with _step("expire an approval"):
                    conversation = await self.in_memory.load(pending.conversation)
                    await conversation.expire_approval(pending.cell)
        with _step("watch deadlines"):
            soon = datetime.now(UTC) + timedelta(seconds=2 * _UPKEEP_SECONDS)
            for id in await self.record.due_before(soon):
                with _step("watch a deadline"):
                    (await self.in_memory.load(id)).watch_deadline()
        ages = self.settings.retention_days, self.settings.end_after_idle_days
        if days := min(filter(None, ages), default=None):
            with _step("end old conversations"):
                for id in await self.record.idle_since(days):
                    with _step("end an old conversation"):
                        await (await self.in_memory.load(id)).end_if_idle(days * 86400)
        if days := self.settings.retention_days:
            with _step("delete old records"):
                for id in await self.record.expire(days):
                    self.in_memory.release(id)

    async def _open_with_key(
        self, tenant: str, application: str, user: str | None, key: str
    ) -> Conversation | None:
        if id := await self.record.open_with_key(tenant, application, user, key):
            with contextlib.suppress(NotFound):  # it was purged meanwhile
                if await (found := await self.in_memory.load(id)).stays_open():
                    found.reopened_at = time.monotonic()
                    return found
        return None


@contextlib.asynccontextmanager
async def open_gateway(
    settings: Settings,
    progress: Progress | None = None,
    backend: Backend | None = None,
    listening: Listening | None = None,
) -> AsyncIterator[Gateway]:
    """Enters once conversations can start. `progress` gets each step of an image build.

    One of several gateways needs `listening`, to tell the others where it is.
    """
    if sys.platform == "win32":
        raise Unavailable("backend_unavailable", _NOT_ON_WINDOWS)
    _allow_many_descriptors()
    async with contextlib.AsyncExitStack() as opened:
        stores = settings.data_dir, settings.signing_key, settings.replicas
        record = await asyncio.to_thread(Record, *stores)
        opened.push_async_callback(record.close)
        if not settings.replicas:
            await clear_up_after_a_kill(record)
        brokers = {}
        for name, profile in settings.profiles.items():
            brokers[name] = await asyncio.to_thread(Broker, profile)
            opened.push_async_callback(brokers[name].close)
            await brokers[name].check_sources()
        backend = backend or await choose_backend(settings, record.owner, progress)
        opened.push_async_callback(backend.close)
        await backend.open()
        if backend.host_memory is None:
            settings = settings.with_short_idle_time()
        pool = Pool(backend, settings, brokers)
        opened.push_async_callback(pool.close)
        await pool.open()

        gateway = Gateway(Services(settings, record, pool, brokers), backend.name)
        opened.push_async_callback(gateway.in_memory.drain)
        if gateway.replica:
            assert listening
            await opened.enter_async_context(gateway.replica.joined(listening))
        opened.callback(Chore("do the upkeep").repeat(gateway.upkeep, _UPKEEP_SECONDS).cancel)
        opened.callback(gateway.in_memory.keep_releasing().cancel)
        watch = Chore("watch the memory").repeat(gateway.services.memory.keep_margin, 1)
        opened.callback(watch.cancel)
        yield gateway


@contextlib.contextmanager
def _step(action: str) -> Iterator[None]:
    """A failure is logged. For a conversation on another gateway, that one does the step."""
    with Chore(action).attempt(), contextlib.suppress(Elsewhere):
        yield


def _tenant_to_show(caller: Caller, asked: str | None) -> str | None:
    """Whose figures the caller gets. None is every tenant's, which only an operator may see."""
    if Role.operator in caller.roles:
        return asked
    if asked not in (None, caller.tenant):
        raise Forbidden("forbidden", "Another tenant's figures need the role operator.")
    return caller.tenant


def _check_profile(caller: Caller, profile: str) -> None:
    if not caller.has_profile(profile):
        allowed = ", ".join(caller.profiles or ())
        raise Forbidden(
            "profile_not_allowed", f"This token can use only these profiles: {allowed}."
        )


def _check_claims(key: str | None, user: str | None) -> None:
    for what, claim in (("key", key), ("user", user)):
        check_label(what, claim)
        # An application that lacks a value would otherwise give all its chats one conversation.
        if claim == "":
            raise Invalid("invalid_request", f"The {what} cannot be empty. Leave it out instead.")


def _check_metadata(metadata: dict[str, Any]) -> None:
    try:
        is_too_deep = canonical.depth_exceeds(metadata, _METADATA_DEPTH)
        if is_too_deep or len(canonical.dumps(metadata)) > _METADATA_BYTES:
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
