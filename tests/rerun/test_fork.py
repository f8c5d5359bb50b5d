import asyncio

import pytest

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Conflict, Forbidden, NotFound
from kernelgateway.events import CellCompared, KernelRestarted
from kernelgateway.evidence.verify import verify
from kernelgateway.gateway.open_conversations import clear_up_after_a_kill
from kernelgateway.record.folder.backup import backup
from kernelgateway.record.record import Record
from kernelgateway.rerun.replayer import Player, fork
from kernelgateway.rerun.steps import steps_of
from tests.evidence.sample import open_ids
from tests.rerun import tickets
from tests.talks import CALLER, Talk

READ = "open('/inputs/a.txt').read()"


async def forked(talk, cell=None, inputs_only=False, caller=CALLER):
    child, compared = await fork(talk.gateway, caller, talk.conversation, cell, inputs_only)
    return Talk(talk.gateway, child), compared


def verdicts(compared):
    return [each.verdict for each in compared]


async def test_a_fork_is_its_parent_as_of_any_cell_also_after_the_end(core):
    async with await Talk.start(core) as talk:
        await talk.upload("a.txt", b"first")
        early = await talk.ok(f"x = {READ}; open('out', 'w').write(x)")
        await talk.upload("a.txt", b"second")
        await talk.run(f"x += {READ}; 1 / 0")

    child, compared = await forked(talk, early.id)
    async with child:
        assert [(each.original, each.verdict) for each in compared] == [(early.id, "same")]
        assert await child.value(f"x, {READ}") == "('first', 'first')"
        assert await child.download("out") == b"first"
        assert await child.events(CellCompared) == compared
    notebook = await core.record.notebook(child.conversation.id)
    parent = verify(notebook, keys=[core.record.public_key_pem]).entries[0].event.parent
    head = (await core.record.entries(talk.conversation.id))[-1].hash
    assert (parent.relation, parent.cell, parent.head) == ("fork", early.id, head)
    assert parent.cells == 1

    child, compared = await forked(talk)
    async with child:
        assert verdicts(compared) == ["same", "same"]
        assert await child.value("x") == "'firstsecond'"

    child, compared = await forked(talk, inputs_only=True)
    async with child:
        assert compared == child.conversation.artifacts() == []
        assert await child.value(f"'x' in dir(), {READ}") == "(False, 'second')"
    with pytest.raises(NotFound):
        await forked(talk, "absent")


async def test_a_rolled_back_cell_is_skipped_and_all_others_are_the_same(core):
    draw = "import os, random; seen.append(random.random()); seen"
    async with await Talk.start(core, "rolling_back") as talk:
        await talk.run("import os; os._exit(1)")
        await talk.ok(f"seen = []; {draw}")
        killed = await talk.run(f"{draw}; os._exit(1)")
        assert killed.variables == "rolled_back"
        seen = await talk.value(draw)
        assert b"The cell was rolled back" in await core.record.notebook(talk.conversation.id)

        child, compared = await forked(talk)
        async with child:
            assert verdicts(compared) == ["skipped", "same", "skipped", "same"]
            assert "rolled back" in compared[2].detail
            assert "may have changed" not in compared[2].detail
            assert await child.value("seen") == seen
        at_the_kill, _ = await forked(talk, killed.id)
        async with at_the_kill:
            assert await at_the_kill.value(draw) == seen


async def test_kernels_begin_and_end_where_they_did_with_their_seeds(core):
    look = "import random; print('x' in dir(), random.random()); x = 1"
    async with await Talk.start(core) as talk:
        await talk.ok(look)
        await talk.conversation.restart(CALLER)
        await talk.ok(look)
        await talk.run("import os; os._exit(1)")
        await talk.run("import time; time.sleep(60)", timeout=1)  # it has the new kernel's seed
        await talk.run("def (")
        await talk.run("!ls")
        await talk.ok(look)
        child, compared = await forked(talk)
    async with child:
        expected = ["same", "same", "skipped", "skipped", "same", "skipped", "same"]
        assert verdicts(compared) == expected
        assert ["may have changed" in each.detail for each in compared[2:4]] == [False, True]
        assert len(await child.events(KernelRestarted)) == 1


async def test_calls_get_recorded_replies_and_a_new_call_never_leaves(core):
    async with await Talk.start(core, "tools") as talk:
        await talk.ok("[tools.ticket()['number'] for _ in range(3)]")
        await talk.ok(
            "import contextlib, uuid\n"
            "with contextlib.suppress(tools.ToolError): tools.ticket(other=uuid.uuid4().hex)"
        )
        issued = len(tickets.issued)
        child, compared = await forked(talk)
    async with child:
        assert verdicts(compared) == ["same", "different"]
        assert "no reply" in compared[1].detail
        assert len(tickets.issued) == issued
        assert await child.value("tools.ticket()['number']") == str(issued)


async def test_a_call_that_is_left_out_is_a_difference_and_cut_output_is_no_sameness(core):
    async with await Talk.start(core, "tools") as talk:
        await talk.ok("import time; print('x' * 40_000, time.time_ns(), 'x' * 40_000)")
        await talk.upload("a.txt", b"call")
        await talk.ok(f"if {READ}: ticket = tools.ticket()")
    steps = steps_of(await core.record.entries(talk.conversation.id))
    empty = {"a.txt": await core.record.blobs.put(b"", "none")}
    async with await Talk.start(core, "tools") as again:
        locate = core.record.blobs.locate
        player = Player(core, CALLER, again.conversation, locate, trusted=True)
        cut, _, silent = [each async for each in player.play(steps, empty)]
    assert verdicts([cut.event, silent.event]) == ["equivalent", "different"]
    assert silent.event.detail == "It left out a call to the broker that it had made before."


async def test_an_approved_cell_runs_where_it_ran_and_a_waiting_one_does_not(core):
    code = "eval('x'), tools.ticket()['number']"
    async with await Talk.start(core, "tools") as talk:
        pending = await talk.run(code)
        await talk.ok("x = 7")
        assert (await tickets.approve(talk, pending, code)).status == "ok"
        waiting = await talk.run("eval('1')")
        with pytest.raises(Conflict):
            await forked(talk, waiting.id)
        child, compared = await forked(talk)
    async with child:
        assert verdicts(compared) == ["same", "same", "skipped"]
        result = await child.conversation.result(compared[1].cell)
        assert [notice.code for notice in result.notices] == ["approved_before"]
        assert await core.record.pending_approvals(None) == []
        assert (await child.run(code)).status == "pending_approval"


async def test_an_agent_learns_nothing_of_the_record_from_a_fork(core):
    agent, other = (Caller(name, "tests", frozenset({Role.agent})) for name in ("agent", "other"))
    async with Talk(core, await core.create(agent)) as talk:
        own = await talk.conversation.execute(agent, Cell("import uuid; uuid.uuid4().hex"))
        foreign = await talk.conversation.execute(other, Cell("1"))
        with pytest.raises(Forbidden):
            await forked(talk, inputs_only=True, caller=other)
        child, compared = await forked(talk, caller=agent)
    async with child:
        assert verdicts(compared) == ["different", "same"]
        assert compared[0].detail == "It differs in the value."
        assert own.id in str(compared) and foreign.id not in str(compared)
        assert compared[1].cell is None
    reads = await core.record.reads(talk.conversation.id)
    assert [(read.caller, read.what) for read in reads] == [("agent", "fork")]


async def test_a_fork_that_fails_leaves_no_conversation_open(core):
    async with await Talk.start(core) as talk:
        added = await talk.upload("a.txt", b"about to be damaged")
    core.record.blobs.path(added.sha256).write_bytes(b"damaged")
    before = await open_ids(core.record, "tests")
    with pytest.raises(Conflict, match="no longer has the hash"):
        await forked(talk)
    assert await open_ids(core.record, "tests") == before


async def test_a_start_ends_the_fork_that_a_kill_cut_short_and_no_other(
    core, tmp_path, monkeypatch
):
    async def killed(*_):
        """What a kill at this moment would leave on the disk."""
        await asyncio.to_thread(backup, core.settings.data_dir, tmp_path / "killed")
        raise Conflict("killed", "Killed.")

    async with await Talk.start(core) as talk:
        await talk.upload("a.txt", b"1")
        whole, _ = await forked(talk, inputs_only=True)
        async with whole:
            monkeypatch.setattr("kernelgateway.rerun.replayer.upload_recorded", killed)
            with pytest.raises(Conflict, match="Killed"):
                await forked(talk)
    record = Record(tmp_path / "killed")
    try:
        [child] = await record.incomplete_forks()
        await clear_up_after_a_kill(record)
        ids = (child, whole.conversation.id, talk.conversation.id)
        assert [(await record.history(id)).ended for id in ids] == [True, False, False]
    finally:
        await record.close()
