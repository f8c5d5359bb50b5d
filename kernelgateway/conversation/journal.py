"""Appends one conversation's events to the record."""

from kernelgateway.audit.record import Record
from kernelgateway.conversation.cell import CellState
from kernelgateway.errors import Unavailable
from kernelgateway.events import Event


class Journal:
    """An event that announces an action is written first, so a failed write stops the action.

    An event about what has already happened is deferred: it goes with the next write that succeeds.
    """

    def __init__(self, record: Record, conversation: str) -> None:
        self._record = record
        self._conversation = conversation
        self._deferred: list[Event] = []

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def defer(self, event: Event) -> None:
        self._deferred.append(event)

    async def write(self, *events: Event) -> None:
        deferred, self._deferred = self._deferred, []
        try:
            await self._record.append(self._conversation, *deferred, *events)
        except Unavailable:
            self._deferred[:0] = deferred
            raise

    async def advance(self, cell: CellState, *events: Event) -> None:
        """Write a cell's next events. It moves to its next phase only once they are stored."""
        whole = cell.to_record(*events)
        await self.write(*whole)
        cell.advance(whole)
