"""The gateway's routes that only a reviewer's screens use, and that the SDK therefore lacks."""

import asyncio
import contextlib
import functools
import tempfile
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal

from kernelgateway.client import AsyncClient
from kernelgateway.client.replies import ConversationInfo, Model, Reply
from kernelgateway.client.transfers import check_hash, receive
from kernelgateway.client.wire import Wire, segment
from kernelgateway.reply_models import ApprovalOutcome, ConversationPage

# Gives a file to read, which lasts until the block ends.
Download = contextlib.AbstractAsyncContextManager[IO[bytes]]


class _Damage(Reply):
    damaged: list[str]


class Remote:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def page(self, **filters: object) -> ConversationPage[ConversationInfo]:
        return await self._get(ConversationPage[ConversationInfo], "/v1/conversations", filters)

    async def info(self, id: str) -> ConversationInfo:
        return await self._get(ConversationInfo, _path(id))

    def export(self, id: str, kind: Literal["notebook", "bundle"]) -> Download:
        return self._download(id, kind)

    async def outcome(self, id: str, cell: str) -> ApprovalOutcome:
        return await self._get(ApprovalOutcome, f"{_path(id)}/cells/{segment(cell)}/approval")

    async def authorize(self, token: str) -> None:
        (await self._wire()).authorize(token)

    async def damage(self, id: str) -> list[str]:
        return (await self._get(_Damage, _path(id, "damage"))).damaged

    def file(self, id: str, path: str, sha256: str) -> Download:
        """`path` is as in outputs/chart.png. Raises unless the bytes have this hash."""
        return self._download(id, f"files/{path}", sha256)

    async def preview(self, id: str, path: str, sha256: str, sheet: str | None) -> dict[str, Any]:
        query = {"sha256": sha256, "sheet": sheet}
        return (await self._get(Reply, _path(id, f"previews/{path}"), query)).model_dump()

    async def _get(
        self, model: type[Model], path: str, query: Mapping[str, object] | None = None
    ) -> Model:
        return await (await self._wire()).fetch(model, "GET", path, query=query)

    @contextlib.asynccontextmanager
    async def _download(
        self, id: str, route: str, sha256: str | None = None
    ) -> AsyncIterator[IO[bytes]]:
        wire, query = await self._wire(), {"sha256": sha256}
        folder = tempfile.TemporaryDirectory(prefix="kernelgateway-review-")
        try:
            with await asyncio.to_thread(Path(folder.name, "file").open, "w+b") as file:
                read = functools.partial(receive, file=file)
                found = await wire.send("GET", _path(id, route), read, query=query)
                if sha256 is not None:
                    check_hash(route.removeprefix("files/"), found, sha256)
                file.seek(0)
                yield file
        finally:
            await asyncio.to_thread(folder.cleanup)

    async def _wire(self) -> Wire:
        return await self._client._open()


def _path(id: str, rest: str = "") -> str:
    parts = [id, *rest.split("/")] if rest else [id]
    return "/".join(["/v1/conversations", *map(segment, parts)])
