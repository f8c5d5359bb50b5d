"""Malware scanning through clamd's INSTREAM command. Only a plain "OK" counts as clean."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path

from kernelgateway.events import Scan
from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.settings.files import Scanner
from kernelgateway.wording.characters import spell_out

_REPLY_BYTES = 1024


async def scan(settings: Scanner | None, path: Path) -> Scan:
    if settings is None:
        return Scan(verdict="not scanned")
    try:
        async with asyncio.timeout(settings.timeout_seconds):
            if (await asyncio.to_thread(path.stat)).st_size > settings.max_bytes:
                return _failed(f"the file is over the scanner's {int(settings.max_bytes)} bytes")
            with await _connect(settings.address) as connection:
                # At its size limit clamd answers and hangs up. A bare socket can still read that
                # answer after a failed write, which a stream cannot.
                with suppress(BrokenPipeError, ConnectionResetError):
                    await _send(connection, path)
                    return _verdict(await _reply(connection), sent_whole=True)
                return _verdict(await _reply(connection), sent_whole=False)
    except TimeoutError:
        return _failed(f"the scanner did not answer within {settings.timeout_seconds:g} s")
    except OSError as error:
        return _failed(f"the scanner could not be reached ({type(error).__name__})")


async def _connect(address: str) -> socket.socket:
    loop = asyncio.get_running_loop()
    places: list[tuple[socket.AddressFamily, str | tuple[object, ...]]]
    if address.startswith("/"):
        places = [(socket.AF_UNIX, address)]
    else:
        host, _, port = address.rpartition(":")
        found = await loop.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)
        places = [(family, place) for family, _, _, _, place in found]
    for other in places[:-1]:
        with suppress(OSError):
            return await _open(*other)
    return await _open(*places[-1])


async def _open(family: socket.AddressFamily, place: str | tuple[object, ...]) -> socket.socket:
    connection = socket.socket(family)
    try:
        connection.setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, place)
    except BaseException:
        connection.close()
        raise
    return connection


async def _send(connection: socket.socket, path: Path) -> None:
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(connection, b"zINSTREAM\0")
    with await asyncio.to_thread(path.open, "rb") as file:
        while chunk := await asyncio.to_thread(file.read, CHUNK_BYTES):
            await loop.sock_sendall(connection, len(chunk).to_bytes(4) + chunk)
    await loop.sock_sendall(connection, bytes(4))


async def _reply(connection: socket.socket) -> str:
    reply = b""
    while b"\0" not in reply and len(reply) < _REPLY_BYTES:
        part = await asyncio.get_running_loop().sock_recv(connection, _REPLY_BYTES)
        if not part:
            break
        reply += part
    line = reply.partition(b"\0")[0][:200].decode("ascii", "replace")
    return spell_out(line.rstrip())


def _verdict(reply: str, *, sent_whole: bool) -> Scan:
    if reply == "stream: OK" and sent_whole:
        return Scan(verdict="clean")
    finding = reply.removeprefix("stream: ").removesuffix(" FOUND")
    if finding.startswith(("Heuristics.Limits.Exceeded", "INSTREAM size limit exceeded")):
        return _failed(f"the file is beyond the scanner's limits ({finding})")
    if reply.endswith(" FOUND"):
        return Scan(verdict="infected", detail=finding)
    return _failed(f"the scanner gave no verdict ({reply or 'it hung up'})")


def _failed(detail: str) -> Scan:
    return Scan(verdict="failed", detail=detail)
