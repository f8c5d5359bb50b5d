"""A pipe that an event loop owns is closed once, whichever loop it is."""

import asyncio
import io
import os
from contextlib import ExitStack

import pytest
import uvloop

from kernelgateway.sandbox.gvisor.loop_pipe import LoopPipe


@pytest.mark.parametrize("new_loop", [asyncio.SelectorEventLoop, uvloop.new_event_loop])
def test_the_pipe_is_closed_and_a_file_that_takes_its_number_is_not(new_loop, tmp_path):
    readable, writable = os.pipe()
    closed, files = asyncio.Event(), []

    class Overtaken(LoopPipe):
        def close(self):
            """As if another thread had opened files just before, until no lower number is free."""
            while not files or files[-1].fileno() < self.fileno():
                files.append(stack.enter_context((tmp_path / "file").open("ab", buffering=0)))
            super().close()
            closed.set()

    async def use():
        pipe = Overtaken(io.FileIO(readable))
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(asyncio.Protocol, pipe)
        transport.close()
        async with asyncio.timeout(60):
            await closed.wait()

    with ExitStack() as stack, asyncio.Runner(loop_factory=new_loop) as runner:
        stack.callback(os.close, writable)
        runner.run(use())
        assert all(file.write(b"x") for file in files)
        with pytest.raises(BrokenPipeError):
            os.write(writable, b"x")
