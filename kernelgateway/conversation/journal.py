"""Appends one conversation's events to the record, and applies each to its `KernelState`."""

import asyncio
import contextlib
from collections.abc import Callable

from kernelgateway.conversation.cell import CellState
from kernelgateway.conversation.kernel_state import KernelState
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
        kernel_state: KernelState,
        lease: str | None = None,
        on_lease_lost: Callable[[], None] = lambda: None,
    ) -> None:
        self.kernel_state = kernel_state
        self.lease = lease
        self._record = record
        self.conversation = conversation
        self._on_lease_lost = on_lease_lost
        self._loss: OutcomeUnknown | None = None
        self._deferred: list[Event] = []
        self._writing = asyncio.Lock()

    @property
    def has_unwritten(self) -> bool:
        return bool(self._deferred) or self._writing.locked()

    def defer(self, event: Event) -> None:
        self._deferred.append(event)
        self.kernel_state.apply(event)

    async def write(self, *events: Event) -> None:
        """Returns once these events and all earlier ones are stored. With none, it is a barrier.

        Cancelling the caller does not stop the write.
        """
        await asyncio.shield(self._write_in_order(events))

    async def advance(self, cell: CellState, *events: Event) -> None:
        """Write a cell's next events. It moves to its next phase only once they are stored."""
        whole = cell.to_record(*events)
        await self.write(*whole)
        cell.advance(whole)

    async def release_files(self) -> None:
        """Files that the conversation has stored, and that no event names by now, are deleted."""
        async with self._writing:
            self._record.release_files(self.conversation, self._deferred)

    async def _write_in_order(self, events: tuple[Event, ...]) -> None:
        async with self._writing:
            await self._append(*events)
            for event in events:
                self.kernel_state.apply(event)

    async def _append(self, *events: Event) -> None:
        if self._loss:
            raise self._loss
        deferred, self._deferred = self._deferred, []
        try:
            await self._record.append(self.conversation, *deferred, *events, lease=self.lease)
        except OutcomeUnknown as loss:
            self._loss = loss
            self._on_lease_lost()
            raise
        except Unavailable:
            self._deferred[:0] = deferred
            raise
        except Refusal:
            # `events` may be at fault. Then the deferred ones can still be stored by themselves.
            if events and deferred:
                self._deferred[:0] = deferred
                with contextlib.suppress(Refusal):
                    await self._append()
            raise
