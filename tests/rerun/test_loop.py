"""The loop that runs recorded cells again, without a sandbox."""

import contextlib

from kernelgateway import events as e
from kernelgateway.conversation.rerun.loop import Recording, run_again
from kernelgateway.conversation.rerun.steps import RecordedCell
from tests.evidence import sample as s


async def test_a_querys_result_stays_in_the_cache_while_its_cell_runs_again():
    cell, result = s.cell_id(1), e.QueryResult(sha256=s.sha(b"rows"), size=4, rows=1)
    asked = e.CallStarted(cell=cell, kind="sql", target="a", request_sha256="", request_bytes=0)
    answered = e.CallFinished(
        cell=cell, outcome="ok", detail={}, reply_sha256="", reply_bytes=0, reply="", result=result
    )
    recorded = RecordedCell(
        1, s.submitted(1), kernel=1, calls=[(asked, answered)], finished=s.finished(1)
    )
    pins, pins_in_the_run = [], []

    @contextlib.contextmanager
    def pinned(*hashes):
        pins[:] = hashes
        yield
        pins.clear()

    async def run(cell, rerun):
        pins_in_the_run.extend(pins)
        return cell

    recording = Recording([recorded], lambda _: None, pinned=pinned)
    assert len([step async for step in run_again(recording, run, lambda _: None)]) == 1
    assert result.sha256 in pins_in_the_run
