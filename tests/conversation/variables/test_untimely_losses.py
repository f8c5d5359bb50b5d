"""A kernel that goes at an awkward moment: no result may claim more than there is."""

import hashlib

import pytest

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cells import artifacts
from kernelgateway.conversation.variables.saved_state import SavedStates
from kernelgateway.errors import Unavailable
from kernelgateway.events import CellFinished, RestoreFinished
from kernelgateway.gateway.gateway import Gateway
from tests.talks import CALLER, Talk, notices, pickled_by

APPROVER = Caller("approver", CALLER.tenant, CALLER.roles)
KILL = "import os; os._exit(1)"


async def decide(conversation, id, approve):
    code = (await conversation.cell(id)).submitted.code
    await conversation.decide(APPROVER, id, approve, hashlib.sha256(code.encode()).hexdigest())
    return await conversation.result(id, wait=60)


async def test_a_kernel_that_dies_while_its_first_result_is_recorded_is_missed(core, monkeypatch):
    async with await Talk.start(core) as talk:
        append = core.record.append

        async def die_meanwhile(conversation, *events, **lease):
            if any(isinstance(event, CellFinished) for event in events):
                talk.supervisor.remove()
            await append(conversation, *events, **lease)

        with monkeypatch.context() as patch:
            patch.setattr(core.record, "append", die_meanwhile)
            await talk.ok("rate = 1")
        result = await talk.ok("'rate' in dir()")
        assert (result.value, result.variables) == ("False", "lost")
        assert "rate (cell 1)" in result.text


async def test_a_finished_cell_whose_sandbox_then_dies_is_not_called_restored(core, monkeypatch):
    async with await Talk.start(core) as talk:
        await talk.ok("rate = 1")
        await talk.conversation.suspend()
        collect = artifacts.collect

        async def die_afterwards(*arguments):
            files = await collect(*arguments)
            talk.supervisor.remove()
            return files

        with monkeypatch.context() as patch:
            patch.setattr(artifacts, "collect", die_afterwards)
            result = await talk.ok("rate = 2; open('a.txt', 'w').write('made')")
        assert (result.variables, notices(result)) == ("lost", ["variables_not_yet_restored"])
        result = await talk.ok("'rate' in dir(), open('a.txt').read()")
        assert (result.value, result.variables) == ("(False, 'made')", "lost")
        assert "rate (cell 2): it was set after the last save" in result.text


@pytest.mark.parametrize("fault", [Unavailable("no_sandbox", "No sandbox."), OSError("unforeseen")])
async def test_an_older_state_stays_older_until_a_result_has_said_so(core, monkeypatch, fault):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.conversation.suspend()
        await talk.ok("rows.append(2)")
        talk.supervisor.remove()

        async def fail(_):
            raise fault

        # This cell gets the older state, and then loses its sandbox with no other to be had.
        running = await talk.running("import time; print('go'); time.sleep(99)")
        with monkeypatch.context() as patch:
            patch.setattr(core.services.pool, "take", fail)
            talk.supervisor.remove()
            result = await running
        assert notices(result) == ["variables_partly_lost", "variables_not_yet_restored"]
        assert "without the work of cell 2" in result.text
        result = await talk.ok("rows")
        assert (result.value, result.variables) == ("[1]", "lost")
        assert "without the work of cell 2" in result.text


async def test_a_load_that_keeps_a_changed_file_open_is_not_called_restored(core):
    async with await Talk.start(core) as talk:
        await talk.ok(pickled_by("return open, ('log.txt', 'w')"))
        await talk.conversation.suspend()
        result = await talk.ok("'odd' in dir()")
        assert (result.value, result.variables) == ("False", "lost")
        assert "keeps open a file" in result.text and "odd, os, time (cell 1)" in result.text
        assert [event.outcome for event in await talk.events(RestoreFinished)][-1] == "failed"


async def test_a_sandbox_that_dies_just_after_a_load_costs_no_variable(core, monkeypatch):
    async with await Talk.start(core) as talk:
        await talk.ok("rate = 1")
        await talk.conversation.suspend()
        restore = SavedStates.restore

        async def die_afterwards(*arguments):
            finished = await restore(*arguments)
            talk.supervisor.remove()
            return finished

        with monkeypatch.context() as patch:
            patch.setattr(SavedStates, "restore", die_afterwards)
            assert (await talk.run("rate = 2")).status == "unavailable"
        result = await talk.ok("rate")
        assert (result.value, result.variables) == ("1", "restored")


async def test_a_killed_cells_threads_are_rolled_back_with_it(core):
    async with await Talk.start(core, "rollback") as talk:
        await talk.ok("import threading, time; rate = 1")
        result = await talk.out_of_time(
            "threading.Thread(target=time.sleep, args=(99,)).start(); print('go'); time.sleep(99)"
        )
        assert result.variables == "rolled_back"
        await talk.conversation.suspend()
        result = await talk.ok("rate")
        assert (result.value, result.variables) == ("1", "restored")


async def test_a_cell_that_waited_through_a_save_keeps_its_number(core):
    async with await Talk.start(core, "careful") as talk:
        await talk.ok("rate = 1")
        waiting = await talk.run("import shutil; rate = shutil and 2")
        await talk.ok("other = 1")
        await talk.conversation.suspend()
        assert (await decide(talk.conversation, waiting.id, True)).status == "ok"
        await talk.ok("other = 2")
        result = await talk.run(KILL)
        assert "without the work of cells 2" in result.text
        assert "rate, shutil (cell 2); other (cell 4)" in result.text


async def test_a_cell_that_is_refused_after_a_killed_gateway_does_not_say_kept(core):
    talk = await Talk.start(core, "careful")
    await talk.ok("rate = 1")
    waiting = await talk.run("import shutil; shutil.which")
    talk.conversation._workspace.release("its gateway was killed")
    await talk.conversation.journal.write()

    later = await Gateway(core.services, core.backend).find(CALLER, talk.conversation.id)
    for result in (await later.result(waiting.id), await decide(later, waiting.id, False)):
        assert result.variables == "lost" and "rate (cell 1)" in result.text
    await later.end(CALLER)
