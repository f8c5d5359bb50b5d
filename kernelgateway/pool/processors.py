"""Shares the processors by tenant: its running sandboxes together weigh as much as one.

A sandbox starts before its tenant is known, so it cannot be put in a cgroup of that tenant. Its own
weight is changed instead. That happens beside the cells and costs them nothing, and it stops while
only one tenant has sandboxes.
"""

import asyncio
import logging
from collections.abc import Callable, Collection

from kernelgateway.errors import Unavailable
from kernelgateway.relay.supervisor import SupervisorClient

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.05
# A weight that is off by less than this factor stays, since a change can cost a call to Docker.
_TOLERANCE = 1.25


class Processors:
    def __init__(self, by_tenant: Callable[[], Collection[list[SupervisorClient]]]) -> None:
        self._by_tenant = by_tenant
        self._task: asyncio.Task[None] | None = None

    def start_sharing(self) -> None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._share())

    async def _share(self) -> None:
        while True:
            tenants = self._by_tenant()
            changes: dict[SupervisorClient, float] = {}
            for sandboxes in tenants:
                running = sum(each.is_running for each in sandboxes) if len(tenants) > 1 else 1
                weight = 1 / max(running, 1)
                changes |= {each: weight for each in sandboxes if self._is_off(each, weight)}
            if len(tenants) <= 1 and not changes:
                return
            await asyncio.gather(*(self._set(*change) for change in changes.items()))
            await asyncio.sleep(_PAUSE_SECONDS)

    def _is_off(self, supervisor: SupervisorClient, weight: float) -> bool:
        """An idle sandbox keeps a high weight, so that many idle ones cause no changes."""
        present = supervisor.cpu_weight
        is_too_high = supervisor.is_running and present > weight * _TOLERANCE
        return is_too_high or present * _TOLERANCE < weight

    async def _set(self, supervisor: SupervisorClient, weight: float) -> None:
        supervisor.cpu_weight = weight
        try:
            await supervisor.sandbox.set_cpu_weight(weight)
        except (Unavailable, OSError) as error:
            if supervisor.alive:
                log.warning("A sandbox's share of the processors could not be set: %s", error)
