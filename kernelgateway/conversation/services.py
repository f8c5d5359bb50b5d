"""What all conversations of a gateway share."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernelgateway.audit.record import Record
from kernelgateway.broker.broker import Broker
from kernelgateway.policy.queues import CheckQueues
from kernelgateway.pool.pool import Pool
from kernelgateway.pool.quotas import Quotas
from kernelgateway.pool.shares import Seat, Shares
from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.settings import Settings


@dataclass
class Services:
    settings: Settings
    record: Record
    pool: Pool
    brokers: Mapping[str, Broker]
    stopping: bool = False
    # Hundreds of saves at once, as at a stop, would all run out of time.
    saves: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(4))

    def __post_init__(self) -> None:
        leases = self.record.leases
        self.shares = Shares(self.settings, leases.seats if leases else None)
        self.quotas = Quotas(self.settings, self.record, self.shares)
        self.checks = CheckQueues(self.settings.max_queued_checks)

    async def take_sandbox(
        self, seat: Seat, profile: str, is_new: bool = False
    ) -> SupervisorClient:
        """The taker removes the sandbox, and then releases the seat."""
        await self.shares.take(seat, is_new=is_new)
        try:
            seat.supervisor = await self.pool.take(profile)
        except BaseException:
            self.shares.release(seat)
            raise
        return seat.supervisor
