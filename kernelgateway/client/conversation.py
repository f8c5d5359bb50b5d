"""One conversation, seen from a client. The blocking `Conversation` is made from this class."""

import asyncio
import contextlib
import inspect
import io
import logging
import math
import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import IO, Any, Literal, Self

import httpx

from kernelgateway.client import replies
from kernelgateway.client.errors import BadReply, Unreachable, refusal_in_stream
from kernelgateway.client.replies import ConversationInfo, Model, Output, Result, parse
from kernelgateway.client.transfers import Upload, check_hash, place_in, receive, whole_file
from kernelgateway.client.wire import Wire, body_of, events_of, segment
from kernelgateway.errors import Conflict, Invalid, NotFound, Refusal
from kernelgateway.files.folders import files_in, sizes_of
from kernelgateway.files.room import check_room
from kernelgateway.reply_models import ArtifactList, InputList
from kernelgateway.results import Artifact, CheckedMessage, Input
from kernelgateway.wording.description import describe_tool

log = logging.getLogger(__name__)

_POLL_SECONDS = 30
_INTERRUPT_SECONDS = 5
# A refusal is read only once the whole body has been sent. Above this size, it pays to ask first.
_ASK_FIRST_BYTES = 32 << 20


class AsyncConversation:
    """Get one from a client. Leaving its `with` block ends it, unless it has a key."""

    def __init__(
        self, wire: Wire, info: ConversationInfo, comparisons: Sequence[replies.Comparison] = ()
    ) -> None:
        self.id = info.id
        self.key = info.key
        self.comparisons = list(comparisons)
        self._wire = wire
        self._profile = info.profile
        self._path = f"/v1/conversations/{segment(info.id)}"
        # Work queues here rather than at the gateway. So a retry keeps its place, waiting does
        # not count as the gateway's silence, and what is cancelled while it waits is never sent.
        self._turn = asyncio.Lock()
        self._interrupting: asyncio.Task[None] | None = None

    def __repr__(self) -> str:
        return f"<AsyncConversation {self.id}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            await self.close()
        except Refusal as refusal:
            if error is None:
                raise
            error.add_note(f"The conversation {self.id} was not ended: {refusal}")

    async def close(self) -> None:
        """What leaving the `with` block does. One with a key stays open for the next turn."""
        if self.key is None:
            with contextlib.suppress(NotFound):  # it was purged
                await self.end()
        elif self._interrupting:  # the client may be closed next, and the cell would run on
            await asyncio.wait([self._interrupting])

    async def upload(
        self, source: str | PathLike[str] | bytes | IO[bytes], name: str | None = None
    ) -> Input | Any:
        """Put a file under /inputs. Bytes and streams need a `name`.

        A folder goes with all that is in it but hidden names, and gives a list of `Input`.
        """
        if isinstance(source, str | PathLike) and await asyncio.to_thread(Path(source).is_dir):
            return await self._upload_folder(Path(source), name)
        with contextlib.ExitStack() as opened:
            if isinstance(source, str | PathLike):
                name = Path(source).name if name is None else name
                source = opened.enter_context(await asyncio.to_thread(open, source, "rb"))
            elif isinstance(source, bytes | bytearray | memoryview):
                source = io.BytesIO(source)
            if name is None:
                raise Invalid("invalid_name", "Bytes and streams need a name, such as 'sales.csv'.")
            upload = await asyncio.to_thread(Upload, source)
            async with self._turn:
                if upload.size and upload.size > _ASK_FIRST_BYTES:
                    await self._check_room({name: upload.size})
                added = await self._wire.fetch(
                    Input,
                    "PUT",
                    f"{self._path}/inputs/{segment(name)}",
                    content=upload.chunks,
                    headers={} if upload.size is None else {"Content-Length": str(upload.size)},
                    once=upload.size is None,
                )
        check_hash(name, added.sha256, upload.digest.hexdigest())
        return added

    async def _upload_folder(self, folder: Path, name: str | None) -> list[Input]:
        found = await asyncio.to_thread(files_in, folder, name)
        await self._check_room(await asyncio.to_thread(sizes_of, found.files))
        if found.left_out:
            log.warning("%s", found.left_out)
        return [await self.upload(path, name) for name, path in found.files.items()]

    async def _check_room(self, new: Mapping[str, int]) -> None:
        sizes = {added.name: added.size for added in await self.inputs()}
        limits = (await self._profile_info()).limits
        await asyncio.to_thread(check_room, new, sizes, limits)

    async def run(
        self,
        code: str,
        *,
        timeout: float | None = None,
        on_output: Callable[[Output], object] | None = None,
        model: str | None = None,
        recover: bool | None = None,
        idempotency_key: str | None = None,
    ) -> Result:
        """Run a cell, exactly once. Cancelling the call interrupts the cell."""
        fields = {"code": code, "timeout": timeout, "model": model, "recover": recover}
        return await self._cell(Result, "cells", fields, on_output, idempotency_key)

    async def operate(self, operation: str, /, **arguments: object) -> replies.OperationResult:
        """Run a fixed operation on an uploaded table. Its figures are the result's `answer`."""
        fields = {**arguments, "operation": operation}
        return await self._cell(replies.OperationResult, "operations", fields, None, None)

    async def add_message(self, role: Literal["user", "assistant"], text: str) -> CheckedMessage:
        """Record a question or an answer. Each figure of an answer gets a verdict."""
        path, fields = f"{self._path}/messages", {"role": role, "text": text}
        async with self._turn:
            return await self._wire.fetch(CheckedMessage, "POST", path, fields=fields)

    async def result(self, cell: str, *, wait: float = 0) -> Result:
        """A cell's result, waiting up to `wait` seconds while it runs or awaits approval."""
        if math.isnan(wait) or wait < 0:
            raise Invalid("invalid_request", "`wait` is a number of seconds, from 0.")
        deadline = time.monotonic() + wait
        while True:
            began = time.monotonic()
            seconds = min(max(0, deadline - began), _POLL_SECONDS, self._wire.timeout / 2)
            path, query = f"{self._path}/cells/{segment(cell)}", {"wait": f"{seconds:.3f}"}
            try:
                result = await self._wire.fetch(Result, "GET", path, query=query)
                if result.status != "pending_approval" or time.monotonic() >= deadline:
                    return result
            except Conflict as conflict:
                if conflict.code != "cell_running" or time.monotonic() >= deadline:
                    raise
            # A gateway that is shutting down answers at once.
            await asyncio.sleep(min(1, began + seconds - time.monotonic()))

    async def interrupt(self, cell: str | None = None) -> None:
        """Stop the cell that runs now, or only this `cell`. Its status becomes `interrupted`."""
        await self._wire.send("POST", f"{self._path}/interrupt", body_of, query={"cell": cell})

    async def restart(self) -> None:
        """Start a new kernel. Variables go, and files stay."""
        await self._wire.send("POST", f"{self._path}/restart", body_of)

    async def end(self) -> None:
        """Remove the sandbox. The notebook and the artifacts can still be fetched."""
        await self._wire.send("DELETE", self._path, body_of)

    async def purge(self) -> None:
        """End it, and delete its record and its files for good. Needs the admin role."""
        # A second try would find no record, and hide that a file could not be deleted.
        await self._wire.send("DELETE", f"{self._path}/record", body_of, once=True)

    async def info(self) -> ConversationInfo:
        return await self._wire.fetch(ConversationInfo, "GET", self._path)

    async def inputs(self) -> list[Input]:
        return (await self._wire.fetch(InputList, "GET", f"{self._path}/inputs")).inputs

    async def artifacts(self) -> list[Artifact]:
        listed = await self._wire.fetch(ArtifactList, "GET", f"{self._path}/artifacts")
        return listed.artifacts

    async def read(self, artifact: str | Artifact) -> bytes:
        """An artifact's checked bytes: exactly that version, or for a name the newest."""
        file = io.BytesIO()
        await self._receive(artifact, file)
        return file.getvalue()

    async def download(
        self, artifact: str | Artifact, folder: str | PathLike[str], *, replace: bool = True
    ) -> Path:
        """Save an artifact under its name inside `folder`: whole and checked, or not at all."""
        target = await asyncio.to_thread(place_in, Path(folder), _name_of(artifact))
        async with whole_file(target, Path(folder), replace) as file:
            await self._receive(artifact, file)
        return target

    async def notebook(self, path: str | PathLike[str]) -> Path:
        """Save the audit notebook as it stands. Needs the reviewer role."""
        return await self._save("notebook", Path(path))

    async def bundle(self, path: str | PathLike[str]) -> Path:
        """Save a zip of the notebook with its inputs and artifacts. Needs the reviewer role."""
        return await self._save("bundle", Path(path))

    async def fork(
        self, cell: str | None = None, *, inputs_only: bool = False, keep_model: bool = True
    ) -> "AsyncConversation":
        """A new conversation that has run this one's cells again, up to `cell`."""
        # The gateway is silent meanwhile. Each cell may take the profile's limit, and each other
        # event, such as an upload, gets a second.
        info, limits = await self.info(), (await self._profile_info()).limits
        seconds = info.events + (0 if inputs_only else info.cells * limits["wall_seconds"])
        fields = {"cell": cell, "inputs_only": inputs_only, "keep_model": keep_model}
        fork = await self._wire.fetch(
            replies.Fork, "POST", f"{self._path}/fork", fields=fields, patience=seconds
        )
        return AsyncConversation(self._wire, fork, fork.comparisons)

    async def tool_description(self) -> str:
        """What a model should know: the real packages, limits, paths, tools and inputs."""
        return describe_tool(await self._profile_info(), await self.inputs())

    async def _profile_info(self) -> replies.ProfileInfo:
        return await self._wire.fetch(
            replies.ProfileInfo, "GET", f"/v1/profiles/{segment(self._profile)}"
        )

    async def _cell(
        self,
        kind: type[Model],
        route: str,
        fields: Mapping[str, object],
        on_output: Callable[[Output], object] | None,
        key: str | None,
    ) -> Model:
        async def read(response: httpx.Response) -> Model:
            if not response.headers.get("Content-Type", "").startswith("text/event-stream"):
                return parse(kind, await body_of(response))
            result = None
            async for event, data in events_of(response):
                if event == b"output" and on_output:
                    await _tell(on_output, parse(Output, data))
                elif event == b"result":
                    result = parse(kind, data)
                elif event == b"error":
                    raise refusal_in_stream(data)
            if result is None:
                raise Unreachable("connection_lost", "The stream ended before the cell's result.")
            return result

        if key is not None and not re.fullmatch("[!-~]+", key):
            raise Invalid("invalid_request", "An idempotency key is ASCII text without spaces.")
        key = key or secrets.token_hex(16)
        # Always a stream: its keep-alives tell a long cell from a dead gateway.
        headers = {"Accept": "text/event-stream", "Idempotency-Key": key}
        path = f"{self._path}/{route}"
        async with self._turn:
            if self._interrupting:  # an earlier cell's interrupt must not stop this one
                await asyncio.wait([self._interrupting])
                self._interrupting = None
            try:
                return await self._wire.send("POST", path, read, fields=fields, headers=headers)
            except Refusal:
                raise
            except BaseException as error:
                # A task of its own, since this one may be cancelled again at its next await.
                self._interrupting = asyncio.create_task(self._abandon(key))
                if isinstance(error, _ListenerFailed):
                    raise error.args[0] from error.args[0].__cause__
                raise

    async def _abandon(self, key: str) -> None:
        """Stop only that cell: the one that runs now may be another client's."""
        path, query = f"{self._path}/interrupt", {"idempotency_key": key}
        with contextlib.suppress(Refusal, TimeoutError):
            async with asyncio.timeout(_INTERRUPT_SECONDS):
                await self._wire.send("POST", path, body_of, query=query)

    async def _receive(self, artifact: str | Artifact, file: IO[bytes]) -> None:
        name = _name_of(artifact)
        wanted = None if isinstance(artifact, str) else artifact.sha256

        async def read(response: httpx.Response) -> None:
            # A proxy that compresses may have added to the tag.
            tag = re.search("[0-9a-f]{64}", response.headers.get("ETag", ""))
            if not (expected := wanted or (tag and tag[0])):
                raise BadReply("hash_missing", f"{name!r} came without its SHA-256.")
            check_hash(name, await receive(response, file), expected)

        path = "/".join([self._path, "artifacts", *map(segment, name.split("/"))])
        await self._wire.send("GET", path, read, query={"sha256": wanted})

    async def _save(self, what: str, target: Path) -> Path:
        async with whole_file(target, target.parent, replace=True) as file:
            await self._wire.send("GET", f"{self._path}/{what}", lambda got: receive(got, file))
        return target


class _ListenerFailed(Exception):
    """Keeps a listener's own httpx error or refusal from being taken for the request's."""


async def _tell(listener: Callable[[Output], object], output: Output) -> None:
    try:
        if inspect.isawaitable(handling := listener(output)):
            await handling
    except Exception as error:
        raise _ListenerFailed(error) from None


def _name_of(artifact: str | Artifact) -> str:
    """A model speaks of an artifact by its path."""
    return artifact.removeprefix("/outputs/") if isinstance(artifact, str) else artifact.name
