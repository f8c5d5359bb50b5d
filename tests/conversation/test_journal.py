import asyncio

import pytest

from kernelgateway import events
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.kernel_state import KernelState
from kernelgateway.errors import Conflict
from kernelgateway.record.record import Record
from tests.evidence import sample


async def test_deferred_events_are_stored_when_the_event_that_carried_them_is_refused(tmp_path):
    record = Record(tmp_path)
    try:
        journal = Journal(record, "c", KernelState())
        await journal.write(sample.started())
        ended = events.SandboxEnded(sandbox="s", reason="it was idle")
        journal.defer(ended)
        with pytest.raises(Conflict, match="has started already"):
            await journal.write(sample.started())
        assert [entry.event for entry in await record.entries("c")] == [sample.started(), ended]
        assert not journal.has_unwritten
    finally:
        await record.close()


async def test_a_write_with_no_events_waits_for_a_write_that_is_under_way(tmp_path):
    record = Record(tmp_path)
    try:
        journal = Journal(record, "c", KernelState())
        earlier = asyncio.create_task(journal.write(sample.started(), sample.submitted(1)))
        await asyncio.sleep(0)
        earlier.cancel()
        await journal.write()
        assert journal.kernel_state.cells == (await record.conversation("c")).cells == 1
    finally:
        await record.close()
