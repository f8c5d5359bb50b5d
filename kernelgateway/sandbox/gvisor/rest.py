"""Stops an idle sandbox, since gVisor's kernel uses the processor even when it has no work."""

import asyncio
from collections.abc import Callable

from kernelgateway.sandbox.gvisor.runsc import Container

# gVisor corrects its clocks once a second while it runs. Between rests it runs long enough for them
# to settle, and no rest is so long that they drift far.
_AWAKE_SECONDS = 2.5
_RESTING_SECONDS = 300


async def rest_while_idle(container: Container, is_busy: Callable[[], bool]) -> None:
    """Runs until it is cancelled. Start it anew at each write to the link, which ends a rest."""
    while True:
        await asyncio.sleep(_AWAKE_SECONDS)
        if not is_busy():
            container.set_resting(True)
            await asyncio.sleep(_RESTING_SECONDS)
            container.set_resting(False)
