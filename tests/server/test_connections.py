import asyncio
import socket

import pytest
from tornado.iostream import IOStream

from kernelgateway.server import connections


def lingering(free_place):
    """The client's end of a connection whose request has been refused."""
    client, server = socket.socketpair()
    client.setblocking(False)
    stream = IOStream(server)
    connections.linger(stream, free_place)
    stream.close()
    return client


async def test_a_refused_client_that_keeps_sending_is_cut_off(monkeypatch):
    monkeypatch.setattr(connections, "_LINGER_SECONDS", 0.01)
    # The limit may fall on any step of a read, so one round proves little.
    for _ in range(20):
        with lingering(None) as client, pytest.raises(ConnectionError):
            async with asyncio.timeout(5):
                while True:
                    await asyncio.get_running_loop().sock_sendall(client, b"more")
                    await asyncio.sleep(0)


async def test_a_refused_client_that_falls_silent_gives_up_its_place(monkeypatch):
    monkeypatch.setattr(connections, "_QUIET_SECONDS", 0.01)
    freed = asyncio.Event()
    with lingering(freed.set) as client:
        async with asyncio.timeout(5):
            await freed.wait()
        with pytest.raises(ConnectionError):
            client.send(b"more")
