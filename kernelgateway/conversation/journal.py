"""Appends one conversation's events to the record."""

from kernelgateway.audit.record import Record
from kernelgateway.errors import Unavailable
from kernelgateway.events import Event


class Journal:
    """An event that asks for something is written first, and its failure stops the action. One
    that tells what has already happened is `owed`: it goes with the next write that succeeds.
    """

    def __init__(self, record: Record, conversation: str) -> None:
        self._record = record
        self._conversation = conversation
        self._owed: list[Event] = []

    def defer(self, event: Event) -> None:
        self._owed.append(event)

    async def write(self, *events: Event) -> None:
        owed, self._owed = self._owed, []
        try:
            await self._record.append(self._conversation, *owed, *events)
        except Unavailable:
            self._owed[:0] = owed
            raise
