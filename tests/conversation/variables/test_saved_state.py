import asyncio
import hashlib
import io
import zipfile

import pytest

from kernelgateway.conversation.services import Services
from kernelgateway.events import RestoreFinished, SaveFinished, SaveStarted
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.sandbox.backend import Sandbox
from tests.talks import CALLER, Talk, eventually, notices, pickled_by

KILL = "import os; os._exit(1)"


async def saves(talk, count):
    async with asyncio.timeout(60):
        while len(found := await talk.events(SaveFinished)) < count:
            await asyncio.sleep(0.02)
    return found


def another_gateway(core, **changes):
    """On the same record, and with nothing in memory."""
    settings = core.settings.model_copy(update=changes)
    services = Services(settings, core.record, core.services.pool, core.services.brokers)
    return Gateway(services, core.backend)


async def test_an_idle_conversation_sleeps_and_each_wake_is_told_once(core):
    async with await Talk.start(core, "restless") as talk:
        await talk.ok("rows = []")
        for number in range(2):
            await eventually(lambda: talk.supervisor is None)
            assert (await talk.run("!ls")).variables == "kept"
            result = await talk.ok(f"rows.append({number}); rows")
            assert (result.variables, result.value) == ("restored", str([0, 1][: number + 1]))
            assert result.text.startswith("Variables and imports were restored")


async def test_what_cannot_be_saved_is_named_with_its_cell_and_the_rest_returns(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import threading; rows = [1]")
        await talk.ok("numbers = (n for n in rows); spare = (n for n in rows)")
        await talk.ok("log = open('/tmp/log', 'w'); del spare")
        await talk.ok("threading.Thread(target=threading.Event().wait, daemon=True).start()")
        await talk.conversation.suspend()
        result = await talk.ok("rows, 'numbers' in dir()")
        assert (result.value, result.variables) == ("([1], False)", "lost")
        assert notices(result) == ["variables_partly_lost"]
        assert "numbers (cell 2): it holds a generator that has not finished" in result.text
        assert "log (cell 3)" in result.text and "running threads" in result.text
        assert "spare" not in result.text and "earlier cells are lost" not in result.text
        await talk.conversation.suspend()
        assert (await talk.ok("rows")).variables == "restored"
        notebook = (await core.record.notebook(talk.conversation.id)).decode()
        assert "The variables were saved" in notebook and "were restored, **except**" in notebook


async def test_an_older_state_is_never_passed_off_as_current(core):
    async with await Talk.start(core) as talk:
        await talk.ok("rows, rate, old = [1], 1, 1")
        await talk.conversation.suspend()
        await talk.ok("rows.append(2); rate = 2; new = 1; del old")
        killed = await talk.run(KILL)
        assert killed.variables == "lost"
        assert "older saved state, without the work of cell 2" in killed.text
        assert "Lost: new, rate (cell 2): it was set after the last save." in killed.text
        # That is the present state from now on, so a second kill loses nothing.
        assert (await talk.run(KILL)).variables == "restored"
        left = "rows, {'rate', 'old', 'new'} & set(dir())"
        assert await talk.value(left) == "([1], set())"


async def test_a_loss_that_no_result_has_told_is_told_by_the_next_gateway(core):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.conversation.suspend()
        await talk.ok("rows.append(2)")
        talk.supervisor.remove()
        _, completions = await talk.conversation.inspect(CALLER, "complete", "row", 3)
        assert completions["matches"] == ["rows"]
        await talk.conversation.suspend()
        later = await Talk.resume(another_gateway(core), talk.conversation.id)
        result = await later.ok("rows")
        await later.conversation.suspend()
        assert (result.value, result.variables) == ("[1]", "lost")
        assert "without the work of cell 2" in result.text


@pytest.mark.parametrize("how", ["sleep", "kill", "restart"])
async def test_lost_variables_are_listed_once(core, how):
    async with await Talk.start(core, "default" if how == "restart" else "off") as talk:
        await talk.ok("import json; a = b = 1")
        await talk.ok("c = 2; del b")
        await talk.conversation.suspend() if how != "kill" else None
        await talk.conversation.restart(CALLER) if how == "restart" else None
        result = await talk.run(KILL if how == "kill" else "'a' in dir()")
        assert result.variables == "lost"
        assert "Lost variables: a, json (cell 1); c (cell 2)." in result.text
        result = await talk.ok("'a' in dir()")
        assert (result.value, result.variables, result.notices) == ("False", "kept", [])
        assert len(await talk.events(SaveStarted)) == (how == "restart")


async def test_a_quiet_spell_saves_and_a_cell_does_not_wait_for_it(core):
    async with await Talk.start(core, "quick") as talk:
        await talk.ok("numbers = (n for n in [1, 2])")
        assert (await saves(talk, 1))[0].missing.keys() == {"numbers"}
        await talk.ok(pickled_by("open('stray', 'w').close(); time.sleep(999)"))
        async with asyncio.timeout(60):
            while len(await talk.events(SaveStarted)) < 2:
                await asyncio.sleep(0.02)
        assert not talk.conversation.busy
        result = await talk.ok("del odd; next(numbers), os.listdir()")
        assert (result.value, result.variables) == ("(1, [])", "kept")
        _, given_up, again = await saves(talk, 3)
        assert (given_up.sha256, "interrupted" in given_up.detail) == (None, True)
        assert again.sha256


async def test_a_save_that_kills_the_kernel_costs_nothing(core):
    async with await Talk.start(core, "quick") as talk:
        await talk.ok(pickled_by("os._exit(1)") + "numbers = (n for n in [1, 2])")
        assert "kernel was lost" in (await saves(talk, 1))[0].detail
        result = await talk.ok("del odd; next(numbers)")
        assert (result.value, result.variables) == ("1", "kept")


async def test_no_quiet_save_resumes_a_process_that_a_cell_left(core):
    async with await Talk.start(core, "processes") as talk:
        await talk.ok("import os, time\nif not (child := os.fork()): time.sleep(999)")
        assert not talk.conversation._saved_states.wants_quiet_save
        await talk.ok("os.kill(child, 9); os.waitpid(child, 0);")
        assert (await saves(talk, 1))[0].missing == {}


async def test_size_and_memory_limits_cost_only_the_variable_that_is_over(core):
    async with await Talk.start(core, "small") as talk:
        await talk.ok(pickled_by("return bytes, (b'x' * (1 << 30),)"))
        await talk.ok("large, small = 'x' * (2 << 20), 1")
        await talk.conversation.suspend()
        result = await talk.ok("small")
        assert "odd (cell 1): it needs more memory than the sandbox has left" in result.text
        assert "large (cell 2): it does not fit in the 1,048,576 bytes" in result.text


@pytest.mark.slow
async def test_a_kernel_near_its_memory_limit_survives_a_save(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import numpy as np; array = np.ones(220 << 17)")
        await talk.ok("words = [str(n) for n in range(2_200_000)]")
        await talk.conversation.save_for_replay()
        assert (await talk.ok("len(words)")).variables == "kept"
        await talk.conversation.suspend()
        result = await talk.ok("int(array.sum())")
        assert result.value == str(220 << 17)
        assert "words (cell 2): it needs more memory" in result.text


@pytest.mark.slow
async def test_time_limits_end_a_save_and_a_load(core):
    async with await Talk.start(core, "hasty") as talk:
        await talk.ok(pickled_by("time.sleep(999)") + "small = 1")
        await talk.conversation.suspend()
        assert "odd (cell 1): it takes more than 1 s" in (await talk.ok("small")).text
        await talk.ok(pickled_by("return time.sleep, (999,)"))
        await talk.conversation.suspend()
        result = await talk.ok("'small' in dir()")
        assert (result.value, result.variables) == ("False", "lost")
        assert "wall-clock limit of 3 s" in result.text and "small (cell 1)" in result.text


@pytest.mark.slow
async def test_a_load_that_runs_out_of_time_once_is_tried_again(core, monkeypatch):
    async with await Talk.start(core) as talk:
        await talk.ok("small = 1")
        await talk.conversation.suspend()
        workspace, limits = talk.conversation._workspace, [0]
        ask = workspace.ask

        def hurried(request):
            request.seconds = limits.pop() if limits else request.seconds
            return ask(request)

        monkeypatch.setattr(workspace, "ask", hurried)
        result = await talk.ok("small")
        assert (result.value, result.variables) == ("1", "restored")
        outcomes = [event.outcome for event in await talk.events(RestoreFinished)]
        assert outcomes == ["interrupted", "restored"]


async def test_an_interrupt_during_a_load_stops_the_cell_and_keeps_the_state(core):
    async with await Talk.start(core) as talk:
        wait = "exec, ('import os, time; os.path.exists(\"/inputs/go\") or time.sleep(999)',)"
        await talk.ok(pickled_by(f"return {wait}") + "small = 1")
        await talk.conversation.suspend()
        waking = asyncio.create_task(talk.run("small = 2"))
        await eventually(lambda: talk.conversation._turns._stop_running_code)
        talk.conversation.interrupt()
        assert ((await waking).status, (await waking).variables) == ("interrupted", "kept")
        await talk.upload("go", b"")
        result = await talk.ok("small")
        assert (result.value, result.variables) == ("1", "restored")


async def test_a_state_that_is_damaged_or_kills_its_kernel_is_given_up(core):
    for code, cause in [("", "is damaged"), (pickled_by("return os._exit, (1,)"), "was lost")]:
        async with await Talk.start(core) as talk:
            await talk.ok(code + "small = 1")
            await talk.conversation.suspend()
            path = core.record.blobs.path((await saves(talk, 1))[0].sha256)
            if not code:
                path.write_bytes(path.read_bytes().replace(b"small", b"other"))
            result = await talk.ok("'small' in dir() or 'other' in dir()")
            assert (result.value, result.variables) == ("False", "lost")
            assert cause in result.text and "Lost variables:" in result.text
            await eventually(lambda path=path: not path.exists())


async def test_a_state_in_several_parts_loads_over_the_link_unless_it_is_damaged(core, monkeypatch):
    async with await Talk.start(core) as talk:
        monkeypatch.setattr(type(talk.supervisor.sandbox), "offer", Sandbox.offer)
        digest = await talk.value("import os, zlib; big = os.urandom(12 << 20); zlib.crc32(big)")
        await talk.conversation.suspend()
        result = await talk.ok("zlib.crc32(big)")
        assert (result.value, result.variables) == (digest, "restored")
        await talk.conversation.suspend()
        parts = (await saves(talk, 2))[-1].parts
        path = core.record.blobs.path(max(parts, key=lambda part: part.size).sha256)
        path.write_bytes(path.read_bytes()[::-1])
        result = await talk.ok("'big' in dir()")
        assert (result.value, result.variables) == ("False", "lost")


async def test_what_no_longer_loads_is_named_and_the_rest_returns(core):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.ok(pickled_by("return __import__, ('gone',)") + "both = [rows, odd]")
        await talk.conversation.suspend()
        result = await talk.ok("rows")
        assert result.variables == "lost"
        assert "Lost: both, odd (cell 2): it could not be loaded (No module named" in result.text


async def test_only_the_newest_state_is_kept_and_none_is_exported(core):
    async with await Talk.start(core) as talk:
        for code in ("import uuid; x = uuid.uuid4()", "x = uuid.uuid4()"):
            await talk.ok(code)
            await talk.conversation.suspend()
        old, new = (core.record.blobs.path(each.sha256) for each in await saves(talk, 2))
        await eventually(lambda: not old.exists())
        assert hashlib.sha256(new.read_bytes()).hexdigest() == new.name
        await core.record.write_bundle(talk.conversation.id, written := io.BytesIO())
        with zipfile.ZipFile(written) as bundle:
            assert not any(new.name in name for name in bundle.namelist())
    await core.purge(CALLER, talk.conversation.id)
    assert not new.exists()


async def test_sleeping_conversations_do_not_count_and_a_setting_ends_them(core):
    gateway = another_gateway(core, max_conversations=1, end_after_idle_days=1e-9)
    first = await Talk.start(gateway)
    await first.ok("x = 1")
    second = await Talk.start(gateway)
    state = core.record.blobs.path((await saves(first, 1))[0].sha256)
    await gateway.upkeep()
    assert first.conversation.ended and second.conversation.ended
    assert (await core.record.conversation(first.conversation.id)).cells == 1
    await eventually(lambda: not state.exists())


async def test_a_kernel_that_dies_just_before_its_cell_is_not_called_rolled_back(core, monkeypatch):
    async with await Talk.start(core, "off") as talk:
        await talk.ok("x = 1")
        workspace = talk.conversation._workspace
        send = workspace.send

        async def too_late(*arguments, **options):
            await talk.supervisor.kill()
            return await send(*arguments, **options)

        monkeypatch.setattr(workspace, "send", too_late)
        result = await talk.run("x")
        assert (result.variables, "x (cell 1)" in result.text) == ("lost", True)
