"""The cap on connections. Neither strangers nor one tenant can use them all up.

A connection is in use while it carries a request with a valid token, or a WebSocket. At the cap a
new connection takes the place of the one that has been out of use for longest.

A connection also stays in use while the body of a refused request is discarded at length.
"""

from collections import Counter
from collections.abc import Callable

from tornado.iostream import IOStream

from kernelgateway import metrics
from kernelgateway.errors import TooMany
from kernelgateway.pool.shares import LARGEST_PART


class OpenConnections:
    def __init__(self, most: int) -> None:
        self._most = most
        self._share = max(1, int(most * LARGEST_PART))
        self._lingering = 0
        self._unused: dict[IOStream, None] = {}  # the oldest first
        self._tenants: dict[IOStream, str] = {}
        self._in_use: Counter[str] = Counter()

    def accept(self, stream: IOStream) -> bool:
        """False if all connections are in use. The caller then closes this one."""
        if len(self._unused) + len(self._tenants) + self._lingering >= self._most:
            metrics.QUOTAS.labels("max_connections").inc()
            if not self._unused:
                return False
            next(iter(self._unused)).close()

        # The stream's one close callback belongs to whoever serves it.
        def close_fd() -> None:
            self.mark_idle(stream)
            del self._unused[stream], stream.close_fd
            stream.close_fd()

        stream.close_fd = close_fd  # type: ignore[method-assign]
        self._unused[stream] = None
        return True

    def mark_in_use(self, stream: IOStream, tenant: str) -> None:
        self.mark_idle(stream)
        if self._in_use[tenant] >= self._share:
            metrics.QUOTAS.labels("too_many_connections").inc()
            message = (
                f"The tenant {tenant!r} has {self._share} requests and WebSockets open, which is"
                " its share of max_connections."
            )
            raise TooMany("too_many_connections", message)
        if stream in self._unused:
            del self._unused[stream]
            self._tenants[stream] = tenant
            self._in_use[tenant] += 1

    def keep_place(self, stream: IOStream, tenant: str) -> Callable[[], None] | None:
        """Count the connection as in use, even once `stream` is closed, until the result is called.

        None if the tenant has no place for it. A connection that was in use always has one.
        """
        self.mark_idle(stream)
        if self._in_use[tenant] >= self._share:
            return None

        def count(change: int) -> None:
            self._in_use[tenant] += change
            self._lingering += change

        count(1)
        return lambda: count(-1)

    def mark_idle(self, stream: IOStream) -> None:
        if (tenant := self._tenants.pop(stream, None)) is not None:
            self._in_use[tenant] -= 1
            self._unused[stream] = None
