import asyncio

import pytest

import kernelgateway
from kernelgateway.client import Conflict


async def test_clients_share_a_keyed_conversation_and_cancel_only_their_own_cells(remote, client):
    chat = {"key": "sdk-shared", "user": "u", "metadata": {"test": "sdk-shared"}}
    async with kernelgateway.connect_async(**chat) as first:
        begun = asyncio.Event()
        code = "import time; print(flush=True); time.sleep(50)"
        running = asyncio.create_task(first.run(code, on_output=lambda _: begun.set()))
        await begun.wait()
        async with kernelgateway.connect_async(**chat) as second:
            waiting = asyncio.create_task(second.run("ran = True", idempotency_key="waits"))
            await until_queued(remote, first.id, "waits")
            waiting.cancel()
            await asyncio.wait([waiting])
        assert second.id == first.id and (await first.info()).state == "busy"
        assert not running.done()
        await first.interrupt()
        await running
        assert (await first.run("'ran' in dir()")).value == "False"
    [info] = client.conversations(caller="environment", **chat)
    assert (info.key, info.user, info.ended) == ("sdk-shared", "u", None)
    assert client.conversations(metadata={"test": "sdk-shared", "other": None}) == []
    client.attach(info.id).end()


async def until_queued(gateway, id, key):
    """Nothing public shows a cell that waits for its turn."""
    while not gateway.server.gateway.in_memory.get(id)._cells.in_flight(key):
        await asyncio.sleep(0.01)


@pytest.mark.slow
def test_an_embedded_gateway_finds_a_key_again_or_refuses_it(no_gateway):
    with kernelgateway.connect(key="chat") as first:
        first.upload(b"a", "a.txt")
        with pytest.raises(Conflict, match="another gateway is using"):
            kernelgateway.connect(key="chat")
    with kernelgateway.connect(key="chat") as again:
        assert (again.id, again.run("open('/inputs/a.txt').read()").value) == (first.id, "'a'")
