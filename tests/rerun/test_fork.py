import asyncio
import time

import pytest

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.rerun.loop import read_recording
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.errors import Conflict, Forbidden, NotFound, Unavailable
from kernelgateway.events import CellCompared, KernelRestarted
from kernelgateway.evidence.verify import verify
from kernelgateway.gateway.open_conversations import clear_up_after_a_kill
from kernelgateway.record.folder.backup import backup
from kernelgateway.record.record import Record
from kernelgateway.rerun.fork import fork
from kernelgateway.rerun.replayer import Replayer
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
    _, recording = await read_recording(core.record, talk.conversation.id)
    empty = {"a.txt": await core.record.blobs.put(b"", "none")}
    async with await Talk.start(core, "tools") as again:
        replayer = Replayer(core, CALLER, again.conversation, recording, replacements=empty)
        cut, _, silent = [each async for each in replayer.play()]
    assert verdicts([cut.comparison, silent.comparison]) == ["equivalent", "different"]
    assert silent.comparison.detail == "It left out a call to the broker that it had made before."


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


async def test_a_fork_reads_no_input_again_and_ends_when_its_caller_has_left(core, monkeypatch):
    async with await Talk.start(core) as talk:
        added = await talk.upload("a.csv", b"n\n1\n")
    monkeypatch.setattr(Workspace, "summarize", None)
    child, _ = await forked(talk, inputs_only=True)
    async with child:
        assert child.conversation.inputs() == [added]
        assert await child.value("open('/inputs/a.csv').read()") == repr("n\n1\n")
    before = await open_ids(core.record, "tests")
    with pytest.raises(Unavailable, match="caller left"):
        await fork(core, CALLER, talk.conversation, None, True, has_caller_left=lambda: True)
    assert await open_ids(core.record, "tests") == before


async def test_a_fork_reads_the_outputs_of_one_cell_at_a_time(core):
    async with await Talk.start(core) as talk:
        await talk.ok("print('an output')")
    _, recording = await read_recording(core.record, talk.conversation.id)
    [cell] = recording.steps
    assert "an output" not in repr(recording.steps)
    whole = await recording.load(cell)
    assert (whole.submitted.code, whole.finished.text) == ("print('an output')", "an output")


async def test_the_clock_and_unseeded_generators_repeat_but_secrets_do_not(core):
    async with await Talk.start(core) as talk:
        for code in (
            "import datetime, secrets, time, numpy as np, pandas as pd\n"
            "from time import time as now\n"
            "print(now(), datetime.datetime.now(), datetime.date.today(), pd.Timestamp.now())\n"
            "time.strftime('%T'), time.localtime(), time.ctime(), datetime.datetime.utcnow()",
            "draws = [np.random.default_rng().random() for _ in range(2)]; draws",
            "secrets.token_hex()",
        ):
            await talk.ok(code)
        await talk.conversation.suspend()
        await talk.ok("draws.append(np.random.default_rng().random()); draws")
        assert await talk.value("len(set(draws))") == "3"
        child, compared = await forked(talk)
    async with child:
        assert verdicts(compared) == ["same", "same", "different", "same", "same"]
        begun = time.time()
        assert begun <= float(await child.value("now()")) <= time.time()


async def test_the_clocks_functions_still_work_as_class_attributes_and_pickle(core):
    async with await Talk.start(core) as talk:
        await talk.ok(
            "import datetime, logging, pickle, time\n"
            "class InUtc(logging.Formatter): converter, timer = time.gmtime, time.time\n"
            "assert InUtc().converter(0).tm_year == 1970 and InUtc().timer() > 0\n"
            "for reader in (time.time, datetime.datetime.now):\n"
            "    assert pickle.loads(pickle.dumps(reader)) == reader"
        )
        assert (await talk.run("time.gmtime(datetime.date.today())")).error.name == "TypeError"


@pytest.mark.slow
async def test_seaborns_error_bars_and_statsmodels_summary_are_the_same_again(core):
    async with await Talk.start(core) as talk:
        await talk.ok(
            "import pandas as pd, seaborn as sns, statsmodels.formula.api as smf\n"
            "frame = pd.DataFrame({'k': list('ab') * 15, 'y': [n * n % 17 for n in range(30)]})\n"
            "sns.barplot(frame, x='k', y='y');"
        )
        assert "Time:" in (await talk.ok("print(smf.ols('y ~ k', frame).fit().summary())")).stdout
        await talk.ok("import time; time.sleep(1)")
        child, compared = await forked(talk)
    async with child:
        assert verdicts(compared) == ["same"] * 3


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
            monkeypatch.setattr(Replayer, "_upload", killed)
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
