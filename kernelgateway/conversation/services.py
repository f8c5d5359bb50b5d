"""What all conversations of a gateway share."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field

from kernelgateway.audit.record import Record
from kernelgateway.broker.broker import Broker
from kernelgateway.pool.pool import Pool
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
