"""Whether a request that failed is sent again, and after how long."""

import random
import time
from dataclasses import dataclass

from kernelgateway.client.errors import BadReply, Unreachable
from kernelgateway.errors import Refusal

_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60
# How long a restarting gateway may be unreachable.
_RESTART_SECONDS = 30


@dataclass
class Retries:
    """The tries of one request. Those made while the gateway restarts are not counted.

    `known` says that a gateway has answered at this address, so a wrong URL fails quickly.
    """

    retries: int
    timeout: float
    repeatable: bool
    known: bool
    _counted: int = 0
    _first_failure: float = 0
    _last_answer: float = 0

    def pause_after(self, error: Refusal) -> float | None:
        """The seconds to wait before the next try, or None to give up."""
        if self._counted >= self.retries or not self._is_safe_after(error):
            return None
        if self._may_be_restarting(error):
            pause = 1.0
        else:
            pause = _FIRST_PAUSE_SECONDS * 2 ** min(self._counted, 6)
            self._counted += 1
        pause = error.retry_after + pause * random.uniform(0.5, 1)
        return pause if pause <= _LONGEST_PAUSE_SECONDS else None

    def _is_safe_after(self, error: Refusal) -> bool:
        if isinstance(error, Unreachable):
            return self.repeatable or error.code == "cannot_connect"
        # With these two statuses the gateway says that it did nothing.
        return error.status in (429, 503) and not isinstance(error, BadReply)

    def _may_be_restarting(self, error: Refusal) -> bool:
        now = time.monotonic()
        if not self._first_failure:
            self._first_failure = self._last_answer = now
        if error.code in ("shutting_down", "starting"):
            self.known, self._last_answer = True, now
        elif not (self.known and error.code in ("cannot_connect", "bad_gateway")):
            return False
        lately = now - self._last_answer < _RESTART_SECONDS
        return lately and now - self._first_failure < self.timeout
