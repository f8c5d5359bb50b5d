"""Appends one conversation's events to the record."""

import contextlib
from collections.abc import Callable

from kernelgateway.conversation.cell import CellState
from kernelgateway.errors import OutcomeUnknown, Refusal, Unavailable
from kernelgateway.events import Event
from kernelgateway.record.record import Record


class Journal:
    """An event that announces an action is written first, so a failed write stops the action.

    An event about what has already happened is deferred: it goes with the next write that succeeds.
    """

    def __init__(
        self,
        record: Record,
        conversation: str,
        lease: str | None = None,
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        """With several gateways, `on_loss` is called when this journal can write no more."""
        self._record = record
        self._conversation = conversation
        self.lease = lease
        self._on_loss = on_loss
        self._loss: OutcomeUnknown | None = None
        self._deferred: list[Event] = []

    @property
    def has_deferred(self) -> bool:
        return bool(self._deferred)

    def defer(self, event: Event) -> None:
        self._deferred.append(event)

    async def write(self, *events: Event) -> None:
        if self._loss:
            raise self._loss
        deferred, self._deferred = self._deferred, []
        try:
            await self._record.append(self._conversation, *deferred, *events, lease=self.lease)
        except OutcomeUnknown as loss:
            self._loss = loss
            self._on_loss()
            raise
        except Unavailable:
            self._deferred[:0] = deferred
            raise
        except Refusal:
            # `events` may be at fault. Then the deferred ones can still be stored by themselves.
            if events and deferred:
                self._deferred[:0] = deferred
                with contextlib.suppress(Refusal):
                    await self.write()
            raise

    async def advance(self, cell: CellState, *events: Event) -> None:
        """Write a cell's next events. It moves to its next phase only once they are stored."""
        whole = cell.to_record(*events)
        await self.write(*whole)
        cell.advance(whole)
