"""One of several gateways: it holds a conversation only under a lease, and can hand it over.

What keeps a chain from forking is the check of the lease in each append. All here only decides who
tries, and frees what a lost lease leaves behind.
"""

import asyncio
import contextlib
import logging
import math
import random
import time
from collections import Counter
from collections.abc import AsyncIterator
from dataclasses import dataclass

from kernelgateway.background import Chore
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.turns import State
from kernelgateway.errors import Refusal, Unavailable
from kernelgateway.gateway.open_conversations import OpenConversations, close_loose_ends, new_id
from kernelgateway.record.answers import History
from kernelgateway.record.shared.leases import Leases, Peer

log = logging.getLogger(__name__)

_RENEWALS_IN_A_LEASE = 8
_HAND_OVERS_AT_ONCE = 4
_POLL_SECONDS = 0.02


class Elsewhere(Unavailable):
    """Another gateway must answer. A server forwards the request to it."""

    def __init__(self, peer: Peer) -> None:
        message = "The gateway that holds this conversation does not answer. Try again soon."
        super().__init__("holder_unreachable", message)
        self.peer = peer


@dataclass(frozen=True)
class Listening:
    """Where this gateway's server listens. With TLS, `certificate` is its own, in DER."""

    host: str
    port: int
    certificate: bytes | None


class Replica(OpenConversations):
    def __init__(self, services: Services, leases: Leases) -> None:
        super().__init__(services)
        assert services.settings.replicas
        self._record, self._leases = services.record, leases
        self._settings = services.settings.replicas
        self._seconds = self._settings.lease_seconds
        self.peers: list[Peer] = []
        # When the last renewal that succeeded was sent.
        self._renewed = -math.inf
        # When a stop began. From then on, this gateway takes no more conversations.
        self._leaving_since: float | None = None
        # Tokens of leases that the next renewal gives up.
        self._unused: list[str] = []

    @property
    def id(self) -> str:
        return self._leases.gateway

    @property
    def leaving(self) -> bool:
        return self._leaving_since is not None

    @contextlib.asynccontextmanager
    async def joined(self, listening: Listening) -> AsyncIterator[None]:
        """In the block, other gateways send requests here."""
        address = self._settings.address or await self._default_address(listening)
        await self._leases.join(address, listening.certificate)
        log.info("Other gateways reach this one at %s", address)
        await self._renew()
        tasks = [
            Chore("renew the lease").repeat(self._renew, self._seconds / _RENEWALS_IN_A_LEASE),
            Chore("find orphaned conversations").repeat(self._adopt_orphans, self._seconds / 2),
            self._services.shares.keep_in_step(),
        ]
        try:
            yield
        finally:
            await self.drain()
            for task in tasks:
                task.cancel()
            with contextlib.suppress(Unavailable):  # then the lease runs out
                await self._leases.leave()

    def is_gone(self, peer: Peer, alive_at: float) -> bool:
        """Whether its lease has ended since `alive_at`, a time of the monotonic clock."""
        return self._renewed > alive_at and all(each.id != peer.id for each in self.peers)

    def check_takes_more(self) -> None:
        self._send_away_if_leaving()
        if self.leaving:
            raise Unavailable("shutting_down", "The gateway is shutting down. Try again soon.")

    async def new(self, history: History) -> Conversation:
        async with self._locks.holding(id := new_id()):
            await self._check_lease()
            token = await self._leases.take(id)
            assert token
            return self._hold(id, history, State.starting, token)

    async def load(self, id: str) -> Conversation:
        """Raises `Elsewhere` if another gateway holds it, or should."""
        await self._check_lease()
        # A gateway that shuts down hands a conversation over when it is idle. After half of
        # `shutdown_seconds`, new requests wait here so that it becomes idle.
        while self._has_been_leaving_for(0.5) and self._usable(id):
            await asyncio.sleep(_POLL_SECONDS)
        async with self._locks.holding(id):
            while (conversation := self._usable(id) or await self._take(id)) is None:
                pass
            return conversation

    async def drain(self) -> None:
        """Hand over each conversation when nothing uses it. The rest is stopped in the end."""
        if not self.leaving:
            self._leaving_since = time.monotonic()
            with contextlib.suppress(Unavailable):
                await self._renew()
        handing: dict[asyncio.Task[None], str] = {}
        begun: Counter[str] = Counter()

        def place_in_line(conversation: Conversation) -> tuple[int, int]:
            """Tenants take turns, and one whose saves are slow does not gather all the places."""
            return list(handing.values()).count(conversation.tenant), begun[conversation.tenant]

        while self._holds_or_takes_any() and not self._has_been_leaving_for(1):
            free = [c for c in self if not (c.busy or c.users or c.id in self._locks)]
            while free and len(handing) < _HAND_OVERS_AT_ONCE:
                free.remove(chosen := min(free, key=place_in_line))
                task = asyncio.create_task(self._try_to_stop(chosen, if_unused=True))
                handing[task] = chosen.tenant
                begun[chosen.tenant] += 1
            if handing:
                first = asyncio.FIRST_COMPLETED
                done, _ = await asyncio.wait(handing, timeout=_POLL_SECONDS, return_when=first)
                for task in done:
                    del handing[task]
            else:
                await asyncio.sleep(_POLL_SECONDS)
        await self._stop_all(0)

    async def _default_address(self, listening: Listening) -> str:
        host = listening.host
        if host in ("0.0.0.0", "::"):
            host = await self._leases.own_address()
        scheme = "https" if listening.certificate else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{listening.port}"

    def _send_away_if_leaving(self) -> None:
        if self.leaving and (staying := [peer for peer in self.peers if not peer.leaving]):
            raise Elsewhere(random.choice(staying))

    def _holds_or_takes_any(self) -> bool:
        return bool(self._conversations or self._locks)

    def _has_been_leaving_for(self, share: float) -> bool:
        """For that share of `shutdown_seconds`."""
        since, seconds = self._leaving_since, self._services.settings.shutdown_seconds
        return since is not None and time.monotonic() - since >= share * seconds

    async def _stop(self, conversation: Conversation, if_unused: bool) -> None:
        """Requests for it wait at the lock, and then go to the gateway that takes it."""
        async with self._locks.holding(conversation.id):
            if if_unused and (conversation.busy or conversation.users):
                return
            await conversation.hand_over()
            self.release(conversation.id)
            if token := conversation.journal.lease:
                with contextlib.suppress(Unavailable):  # then a renewal gives it up
                    await self._leases.release(token)

    def _usable(self, id: str) -> Conversation | None:
        """An ended one is read anew each time, since any gateway may purge it."""
        conversation = self.get(id)
        return None if conversation is None or conversation.is_over else conversation

    async def _take(self, id: str) -> Conversation | None:
        """None if another gateway was quicker."""
        if peer := await self._leases.holder(id):
            raise Elsewhere(peer)
        self._send_away_if_leaving()  # an ended one too: its fork or preview needs a sandbox
        if (history := await self._record.history(id)).ended:
            return Conversation(self._services, id, history)
        self.check_takes_more()
        if (token := await self._leases.take(id)) is None:
            return None
        try:
            await self._close_loose_ends(id, token)
            conversation = self._hold(id, await self._record.history(id), State.open, token)
        except BaseException:
            self._unused.append(token)
            raise
        conversation.watch_deadline()
        return conversation

    async def _close_loose_ends(self, id: str, token: str) -> None:
        try:
            await close_loose_ends(self._record, id, token)
        except Unavailable as refusal:
            if refusal.code != "record_altered":  # that one cannot grow, but can still be purged
                raise

    def _hold(self, id: str, history: History, state: State, token: str) -> Conversation:
        conversation = self._add(id, history, state, token)
        conversation.when_released.append(lambda _: self._unused.append(token))
        return conversation

    async def _check_lease(self) -> None:
        """After a pause, what is in memory may be out of date. The next renewal will tell."""
        deadline = time.monotonic() + self._seconds / 2
        while time.monotonic() - self._renewed > self._seconds:
            if self._leases.are_out_of_reach or time.monotonic() > deadline:
                message = "The database does not answer, so nothing can run. Try again soon."
                raise Unavailable("database_unavailable", message)
            await asyncio.sleep(_POLL_SECONDS)

    async def _renew(self) -> None:
        sent = time.monotonic()
        unused, self._unused = self._unused, []
        try:
            while (peers := await self._leases.renew(self.leaving, unused)) is None:
                log.warning("This gateway's lease ran out, so others have its conversations")
                for conversation in self:
                    conversation.release()
                await self._leases.join_again()
        except BaseException:
            self._unused += unused
            raise
        self.peers, self._renewed = peers, sent

    async def _adopt_orphans(self) -> None:
        """So that a dead gateway's cells get their results, though nobody asks for them."""
        for id in [] if self.leaving else await self._leases.orphans():
            with Chore(f"take over the conversation {id}").attempt(), contextlib.suppress(Refusal):
                await self.load(id)
