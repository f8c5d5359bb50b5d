"""A gateway, remote or embedded, seen from a client. The blocking `Client` is made from this."""

import asyncio
import contextlib
import math
import os
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from datetime import date, datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from kernelgateway.client import replies
from kernelgateway.client.conversation import AsyncConversation
from kernelgateway.client.replies import Approval, ConversationInfo, Model, ProfileInfo
from kernelgateway.client.wire import Wire, body_of, closed, json_of, segment
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.reply_models import ConversationPage

if TYPE_CHECKING:
    from kernelgateway.client.embedded import Embedded

_PAGE = 100


class Options(TypedDict, total=False):
    """The keyword arguments of a client."""

    timeout: float
    retries: int
    config: str | PathLike[str] | Mapping[str, Any] | None
    data_dir: str | PathLike[str] | None
    backend: str | None
    progress: Callable[[str], None] | None


class Filters(TypedDict, total=False):
    """Those of `GET /v1/conversations`. One that is None keeps every conversation."""

    since: datetime | None
    until: datetime | None
    active_since: datetime | None
    model: str | None
    status: str | None
    sha256: str | None
    user: str | None
    key: str | None
    caller: str | None
    metadata: Mapping[str, Any] | None
    search: str | None
    own_application: bool
    with_forks: bool


def _to_stderr(step: str) -> None:
    print(f"kernelgateway: {step}", file=sys.stderr)


class AsyncClient:
    """Talks to `url` or KERNELGATEWAY_URL. With neither, it starts a gateway in this process.

    `timeout` is the longest silence, in seconds, and does not limit a cell. `config`, `data_dir`
    and `backend` set up the embedded gateway, and `progress` hears of its image being built.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        timeout: float = 120,
        retries: int = 3,
        config: str | PathLike[str] | Mapping[str, Any] | None = None,
        data_dir: str | PathLike[str] | None = None,
        backend: str | None = None,
        progress: Callable[[str], None] | None = _to_stderr,
    ) -> None:
        if not 0 < timeout < math.inf or retries < 0:
            raise Invalid("bad_settings", "`timeout` must be above 0, and `retries` at least 0.")
        embeds = (config, data_dir, backend) != (None, None, None)
        if url is None and not embeds:
            url = os.environ.get("KERNELGATEWAY_URL") or None
        if url is not None and embeds:
            message = "config, data_dir and backend set up an embedded gateway: give no URL."
            raise Invalid("bad_settings", message)
        if url is None and token is not None:
            raise Invalid("bad_settings", "A token needs a URL: pass it, or set KERNELGATEWAY_URL.")
        self._patience = timeout, retries
        self._setup = config, data_dir, backend, progress
        self._embedded: Embedded | None = None
        self._wire: Wire | None = None
        self._opening = asyncio.Lock()
        self._closed = False
        if url is not None:
            token = os.environ.get("KERNELGATEWAY_TOKEN", "") if token is None else token
            self._wire = Wire(url, token.strip(), timeout, retries)

    @property
    def data_dir(self) -> Path | None:
        """The folder that the embedded gateway took for its record, once it has started."""
        return self._embedded.data_dir if self._embedded else None

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Stops an embedded gateway. Conversations that were not ended can be attached again."""
        self._closed = True
        async with self._opening:
            try:
                if self._wire:
                    await self._wire.close()
            finally:
                if self._embedded:
                    await asyncio.to_thread(self._embedded.close)

    async def start(
        self,
        *,
        profile: str | None = None,
        model: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        key: str | None = None,
        user: str | None = None,
    ) -> AsyncConversation:
        """The open conversation of this `key` and `user`, or else a new one."""
        wire = await self._open()
        if key is not None and self._embedded:
            self._embedded.check_keys()
        fields = {"profile": profile, "model": model, "metadata": dict(metadata or {})}
        fields |= {"key": key, "user": user}
        info = await wire.fetch(
            ConversationInfo, "POST", "/v1/conversations", fields=fields, repeatable=key is not None
        )
        return AsyncConversation(wire, info)

    async def attach(self, id: str) -> AsyncConversation:
        """A conversation that was started before, also one that has ended."""
        info = await self._get(ConversationInfo, f"conversations/{segment(id)}")
        return AsyncConversation(await self._open(), info)

    async def conversations(
        self, *, limit: int | None = None, **filters: Unpack[Filters]
    ) -> list[ConversationInfo]:
        """Newest first. `status` is open, ended or any cell's, and `sha256` is any file's.

        Each field of `metadata` must equal the conversation's field of that name. Each word of
        `search` must occur in its id, caller, model, user, key, metadata or a file's name.
        `own_application` leaves out the other applications' that a reviewer or an admin sees.
        `with_forks` adds every fork and replay that descends from the `user`'s.
        """
        query = {name: _as_parameter(value) for name, value in filters.items()}
        found: list[ConversationInfo] = []
        while limit is None or len(found) < limit:
            query["limit"] = _PAGE if limit is None else min(_PAGE, limit - len(found))
            page = await self._get(ConversationPage[ConversationInfo], "conversations", query)
            found += page.conversations
            if page.next is None:
                break
            query["cursor"] = page.next
        return found

    async def purge(
        self,
        conversation: str | None = None,
        *,
        user: str | None = None,
        own_application: bool = False,
        dry_run: bool = False,
    ) -> list[ConversationInfo]:
        """Delete one conversation, or all of a user's with their forks. Needs the admin role.

        Gives what was deleted, or with `dry_run` what would be. Without `own_application`, it
        takes the user of that name in every application of the tenant.
        """
        if conversation and user is None:
            found = [await (await self.attach(conversation)).info()]
        elif user and conversation is None:
            found = await self.conversations(
                user=user, own_application=own_application, with_forks=True
            )
        else:
            raise Invalid("invalid_request", "Name either a conversation or a user to purge.")
        # Newest first, so forks go before their parents, and a second try still finds the rest.
        for info in [] if dry_run else found:
            with contextlib.suppress(NotFound):  # it was purged meanwhile
                await AsyncConversation(await self._open(), info).purge()
        return found

    async def profile(self, name: str = "default") -> ProfileInfo:
        return await self._get(ProfileInfo, f"profiles/{segment(name)}")

    async def activities(
        self, *, tenant: str | None = None, user: str | None = None
    ) -> replies.Activities:
        """The conversations that have a sandbox or work now. Needs the admin or operator role."""
        return await self._get(replies.Activities, "ps", {"tenant": tenant, "user": user})

    async def usage(
        self,
        by: Sequence[str] | None = None,
        *,
        since: date | None = None,
        until: date | None = None,
        tenant: str | None = None,
        user: str | None = None,
    ) -> list[dict[str, Any]]:
        """Sums `by` tenant, user, model and day, or some of those. Needs the same roles."""
        query = {"by": by and ",".join(by), "since": since, "until": until}
        query |= {"tenant": tenant, "user": user}
        return (await self._get(replies.Usage, "usage", query)).usage

    async def signing_key(self) -> bytes:
        """The public key, as PEM, that the gateway's notebooks verify with."""
        return await (await self._open()).send("GET", "/v1/signing-key", body_of)

    async def approvals(self) -> list[Approval]:
        """The cells that wait for a decision. Needs the approver role."""
        return (await self._get(replies.Approvals, "approvals")).approvals

    async def decide(self, approval: Approval, *, approve: bool, reason: str = "") -> None:
        """The decision holds only for `approval.code`, which is what the approver has seen."""
        cell = f"{segment(approval.conversation)}/cells/{segment(approval.cell)}"
        fields = {"approve": approve, "code_sha256": approval.computed_sha256, "reason": reason}
        wire = await self._open()
        await wire.send("POST", f"/v1/conversations/{cell}/approval", body_of, fields=fields)

    async def _get(self, model: type[Model], route: str, query: object = None) -> Model:
        return await (await self._open()).fetch(model, "GET", f"/v1/{route}", query=query)

    async def _open(self) -> Wire:
        async with self._opening:
            if self._closed:
                raise closed()
            if self._wire is None:
                embedded = await asyncio.to_thread(_new_embedded)
                await embedded.start(*self._setup)
                self._embedded = embedded
                self._wire = Wire(embedded.url, embedded.token, *self._patience)
            return self._wire


def _as_parameter(value: object) -> object:
    if isinstance(value, datetime):
        return value.astimezone().isoformat()
    return json_of(dict(value)) if isinstance(value, Mapping) else value


def _new_embedded() -> "Embedded":
    """Only now is the whole gateway imported, which takes too long for a running loop."""
    from kernelgateway.client.embedded import Embedded

    return Embedded()


@contextlib.asynccontextmanager
async def connect_async(
    url: str | None = None,
    token: str | None = None,
    *,
    profile: str | None = None,
    model: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    key: str | None = None,
    user: str | None = None,
    **options: Unpack[Options],
) -> AsyncIterator[AsyncConversation]:
    """One conversation on a client of its own, for `async with`. See `connect`."""
    async with (
        AsyncClient(url, token, **options) as client,
        await client.start(
            profile=profile, model=model, metadata=metadata, key=key, user=user
        ) as conversation,
    ):
        yield conversation
