"""Approvals and interrupts that meet an end, a restart or each other."""

import asyncio
import hashlib
from datetime import UTC, datetime, timedelta

import pytest

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cell import TRANSITIONS, Cell, CellState, Phase
from kernelgateway.errors import Conflict, NotFound
from kernelgateway.events import CellFinished, CellStarted, SandboxEnded, SandboxStarted
from kernelgateway.gateway.gateway import Gateway, open_gateway
from kernelgateway.settings import Limits
from tests.talks import CALLER, Talk, eventually, notices, settings_for

APPROVER = Caller("approver", CALLER.tenant, CALLER.roles)
GUARDED = "import shutil; shutil and 'ran'"
ENDLESS = "import time; print('go'); time.sleep(99)"


@pytest.fixture(scope="module")
async def careful(tmp_path_factory):
    profiles = {"default": {"policy": {"names": {"shutil": "approve"}}}}
    folder = tmp_path_factory.mktemp("data")
    settings = settings_for("local", folder, profiles)
    async with open_gateway(settings) as gateway:
        yield gateway


async def approve(conversation, id):
    code = (await conversation.cell(id)).submitted.code
    await conversation.decide(APPROVER, id, True, hashlib.sha256(code.encode()).hexdigest())


def test_no_event_follows_a_result_and_every_phase_can_reach_one():
    cell = CellState.new(CALLER, Cell("1"), Limits())
    finished = CellFinished(cell=cell.id, status="ok")
    cell.advance(cell.to_record(CellStarted(cell=cell.id), finished))
    assert CellState.from_record([cell.submitted, cell.started, finished]) == cell
    with pytest.raises(RuntimeError, match="cell_finished cannot happen to a cell that is finish"):
        cell.to_record(finished)
    assert {phase for phase in Phase if CellFinished not in TRANSITIONS[phase]} == {
        Phase.new,
        Phase.finished,
    }


async def test_an_approval_that_meets_the_end_gives_a_result_and_takes_no_sandbox(
    careful, monkeypatch
):
    talk = await Talk.start(careful)
    waiting, append = await talk.run(GUARDED), careful.record.append
    ending = []

    async def end_meanwhile(conversation, *events, **lease):
        if any(event.type == "approval_decided" for event in events):
            ending.append(asyncio.create_task(talk.conversation.end(CALLER)))
            await eventually(lambda: not talk.conversation._workspace.has_sandbox)
        await append(conversation, *events, **lease)

    monkeypatch.setattr(careful.record, "append", end_meanwhile)
    await approve(talk.conversation, waiting.id)
    await ending[0]
    result = await talk.conversation.result(waiting.id)
    assert result.status == "interrupted" and result.text.startswith("The cell did not run.")
    assert await talk.events(CellStarted) == []
    assert len(await talk.events(SandboxStarted)) == len(await talk.events(SandboxEnded)) == 1


async def test_an_approved_cell_that_is_queued_at_the_end_never_runs(careful):
    talk = await Talk.start(careful)
    waiting = await talk.run(GUARDED)
    running = await talk.running(ENDLESS)
    await approve(talk.conversation, waiting.id)
    await talk.conversation.end(CALLER)
    assert (await running).status == "interrupted"
    assert (await talk.conversation.result(waiting.id)).status == "interrupted"
    assert len(await talk.events(CellStarted)) == 1


async def test_an_approved_cell_keeps_recover_and_its_notices_even_across_a_restart(careful):
    talk = await Talk.start(careful)
    await talk.ok("x = 41")
    code = "import shutil; shutil and x + 1  # \ud800"
    waiting = await talk.conversation.execute(CALLER, Cell(code, recover=True))
    await talk.run("import os; os._exit(1)")
    talk.conversation._workspace.release("its gateway was killed")
    await talk.conversation.journal.write()

    later = await Gateway(careful.services, careful.backend).find(CALLER, talk.conversation.id)
    await approve(later, waiting.id)
    result = await later.result(waiting.id, wait=60)
    await later.end(CALLER)
    assert (result.value, result.variables) == ("42", "replayed")
    assert "code_escaped" in notices(result)


async def test_an_interrupt_that_names_a_cell_stops_no_other(careful):
    async with await Talk.start(careful) as talk:
        conversation, printed = talk.conversation, asyncio.Event()

        def send(code, key):
            cell = Cell(code, idempotency_key=key)
            return asyncio.create_task(conversation.execute(CALLER, cell, lambda _: printed.set()))

        waiting = await talk.run(GUARDED)
        running, queued, last = send(ENDLESS, "a"), send("b = 1", "b"), send("'b' in dir()", "c")
        await printed.wait()
        await conversation.interrupt_cell(idempotency_key="b")
        await conversation.interrupt_cell(waiting.id)
        assert (await conversation.result(waiting.id)).status == "interrupted"
        assert not conversation._turns.interrupted

        await conversation.interrupt_cell(idempotency_key="a")
        assert [(await each).status for each in (running, queued)] == ["interrupted"] * 2
        assert (await queued).text == "The cell did not run. It was interrupted on request."
        assert (await last).value == "False"
        await conversation.interrupt_cell(idempotency_key="a")  # too late is no error
        with pytest.raises(Conflict, match="was withdrawn"):
            await approve(conversation, waiting.id)
        for unknown in ({"cell": "none"}, {"idempotency_key": "none"}):
            with pytest.raises(NotFound):
                await conversation.interrupt_cell(**unknown)


async def test_a_secret_that_one_cell_was_given_stays_masked_after_a_restart(careful):
    talk = await Talk.start(careful)
    given = careful.encrypt_environment(CALLER, {"API_KEY": "plain-looking-words"})
    cell = Cell("import os; kept = os.environ['API_KEY']", environment=given)
    await talk.conversation.execute(CALLER, cell)
    await talk.conversation.suspend()
    restarted = Gateway(careful.services, careful.backend)
    async with await Talk.resume(restarted, talk.conversation.id) as later:
        result = await later.ok("print(kept, len(kept))")
    assert result.stdout.endswith(" 19\n") and "plain-looking" not in result.text


async def test_of_two_extensions_at_once_the_later_deadline_stands(core):
    async with await Talk.start(core) as talk:
        soon, late, latest = (datetime.now(UTC) + timedelta(days=days) for days in (1, 2, 3))
        set_deadline = talk.conversation.set_deadline
        await set_deadline(CALLER, soon)
        await asyncio.gather(*(set_deadline(CALLER, at, only_later=True) for at in (latest, late)))
        assert talk.conversation.deadline == latest


async def test_an_uploaded_module_that_the_working_folder_shows_is_checked_too(careful):
    async with await Talk.start(careful) as talk:
        upload = careful.new_upload()
        await upload.write(b"import shutil")
        await talk.conversation.add_input(CALLER, "home/user/tidy.py", upload)
        assert (await talk.run("import tidy")).status == "pending_approval"
