"""Hands a pipe to an event loop, so that its descriptor is closed exactly once.

asyncio closes a pipe by calling its `close`. uvloop first closes the descriptor itself, and then
calls `close` too. In between, another thread may have opened a file under the same number.
"""

import contextlib
import os
from typing import IO


class LoopPipe:
    """Takes over from `pipe`, which it closes."""

    def __init__(self, pipe: IO[bytes]) -> None:
        with pipe:
            self._descriptor = os.dup(pipe.fileno())
        self._identity = os.fstat(self._descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(self._descriptor), self._identity):
                os.close(self._descriptor)
