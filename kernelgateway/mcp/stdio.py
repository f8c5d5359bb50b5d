"""One client on stdin and stdout. The session ends when it hangs up, or stops us."""

import asyncio
import contextlib
import signal

from mcp.server.stdio import stdio_server

from kernelgateway.mcp.server import make_server
from kernelgateway.mcp.session import Session


async def serve_stdio(session: Session) -> None:
    server = make_server(lambda _: session)
    stopping = set[asyncio.Task[None]]()

    async def stop(number: signal.Signals) -> None:
        try:
            await session.close()
        finally:
            # The thread that reads stdin cannot be cancelled, so returning would hang.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def on_signal(number: signal.Signals) -> None:
        stopping.add(asyncio.create_task(stop(number)))

    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(NotImplementedError):  # on Windows
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
    try:
        async with stdio_server() as (reading, writing):
            await server.run(reading, writing, server.create_initialization_options())
    finally:
        await session.close()
