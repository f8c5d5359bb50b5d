"""The gateway's routes that only a reviewer's screens use, and that the SDK therefore lacks."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import httpx

from kernelgateway.client import AsyncClient
from kernelgateway.client.replies import ConversationInfo, Model, Reply
from kernelgateway.client.transfers import check_hash, receive
from kernelgateway.client.wire import Wire, segment
from kernelgateway.reply_models import ApprovalOutcome, ConversationPage


class _Damage(Reply):
    damaged: list[str]


class Remote:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client

    async def page(self, **filters: object) -> ConversationPage[ConversationInfo]:
        return await self._get(ConversationPage[ConversationInfo], "/v1/conversations", filters)

    async def info(self, id: str) -> ConversationInfo:
        return await self._get(ConversationInfo, _path(id))

    async def export(self, id: str, kind: Literal["notebook", "bundle"], target: Path) -> None:
        await self._save(_path(id, kind), {}, target)

    async def outcome(self, id: str, cell: str) -> ApprovalOutcome:
        return await self._get(ApprovalOutcome, f"{_path(id)}/cells/{segment(cell)}/approval")

    async def authorize(self, token: str) -> None:
        (await self._wire()).authorize(token)

    async def damage(self, id: str) -> list[str]:
        return (await self._get(_Damage, _path(id, "damage"))).damaged

    async def file(self, id: str, path: str, sha256: str, target: Path) -> None:
        """`path` is as in outputs/chart.png. Raises unless the bytes have this hash."""
        found = await self._save(_path(id, f"files/{path}"), {"sha256": sha256}, target)
        check_hash(path, found, sha256)

    async def preview(self, id: str, path: str, sha256: str, sheet: str | None) -> dict[str, Any]:
        query = {"sha256": sha256, "sheet": sheet}
        return (await self._get(Reply, _path(id, f"previews/{path}"), query)).model_dump()

    async def _get(
        self, model: type[Model], path: str, query: Mapping[str, object] | None = None
    ) -> Model:
        return await (await self._wire()).fetch(model, "GET", path, query=query)

    async def _save(self, path: str, query: Mapping[str, object], target: Path) -> str:
        """Gives the SHA-256 of what came."""

        async def read(response: httpx.Response) -> str:
            with await asyncio.to_thread(target.open, "wb") as file:
                return await receive(response, file)

        return await (await self._wire()).send("GET", path, read, query=query)

    async def _wire(self) -> Wire:
        return await self._client._open()


def _path(id: str, rest: str = "") -> str:
    parts = [id, *rest.split("/")] if rest else [id]
    return "/".join(["/v1/conversations", *map(segment, parts)])
