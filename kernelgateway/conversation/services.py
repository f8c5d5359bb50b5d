"""What all conversations of a gateway share."""

from collections.abc import Mapping
from dataclasses import dataclass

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
