"""What all conversations of a gateway share."""

from collections.abc import Mapping
from dataclasses import dataclass

from kernelgateway.broker.broker import Broker
from kernelgateway.policy.queues import CheckQueues, FairQueue
from kernelgateway.pool.memory import Memory
from kernelgateway.pool.pool import Pool
from kernelgateway.pool.quotas import Quotas
from kernelgateway.pool.shares import SandboxSlot, Shares
from kernelgateway.record.record import Record
from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.settings import Settings


@dataclass
class Services:
    settings: Settings
    record: Record
    pool: Pool
    brokers: Mapping[str, Broker]
    stopping: bool = False

    def __post_init__(self) -> None:
        leases = self.record.leases
        self.shares = Shares(self.settings, leases.slots if leases else None)
        self.memory = Memory(self.pool, self.shares)
        self.quotas = Quotas(self.settings, self.record, self.shares)
        self.checks = CheckQueues(self.settings.max_queued_checks)
        # Hundreds of saves at once, as at a stop, would all run out of time. Two places are kept
        # for tenants that have no save running, so that another's slow saves do not shut them out.
        self.saves = FairQueue(6, open_places=4)

    async def take_sandbox(
        self, slot: SandboxSlot, profile: str, is_new: bool = False
    ) -> SupervisorClient:
        """The taker removes the sandbox, and then releases the slot."""
        await self.shares.take(slot, is_new=is_new)
        try:
            slot.supervisor = await self.pool.take(profile)
        except BaseException:
            self.shares.release(slot)
            raise
        return slot.supervisor
