from kernelgateway.conversation.cell import Cell
from kernelgateway.events import RecoveryStarted
from kernelgateway.rerun.fork import fork
from tests.talks import CALLER, Talk, notices, pickled_by

KILL = "import os; os._exit(1)"


def recovering(talk, code):
    return talk.conversation.execute(CALLER, Cell(code, recover=True))


async def verdicts(core, talk):
    child, compared = await fork(core, CALLER, talk.conversation, None, False)
    await child.end(CALLER)
    return [each.verdict for each in compared]


async def test_a_replay_gives_the_same_verdicts_across_every_kind_of_restore(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import random; rows = [random.random()]")
        await talk.conversation.suspend()
        assert (await talk.ok("rows, random.random()")).variables == "restored"
        await talk.ok("numbers = (n for n in rows)")
        await talk.conversation.suspend()
        assert (await talk.run("numbers")).error.name == "NameError"
        await talk.ok("rows.append(random.random()); late = 1")
        await talk.run(KILL)
        assert (await talk.value("len(rows), 'late' in dir(), random.random()")).startswith("(1, F")
        assert await verdicts(core, talk) == [*["same"] * 5, "skipped", "same"]


async def test_recovery_outlives_files_with_stamps_and_gives_the_recorded_time(core):
    async with await Talk.start(core, "off") as talk:
        await talk.ok(
            "import matplotlib.pyplot as plt; rows = [1]\n"
            "plt.figure(figsize=(1, 1)).savefig('a.pdf')"
        )
        await talk.ok(
            "import zipfile\nwith zipfile.ZipFile('a.zip', 'w') as pack: pack.write('a.pdf')"
        )
        await talk.ok("import datetime, time; begun = time.time(); print(datetime.datetime.now())")
        before = await talk.value("rows, begun")
        files = talk.conversation.artifacts()
        await talk.conversation.suspend()
        result = await recovering(talk, "rows, begun")
        assert (result.value, result.variables, result.notices) == (before, "replayed", [])
        assert talk.conversation.artifacts() == files


async def test_another_figure_ends_a_recovery_even_if_the_code_speaks_of_time(core):
    async with await Talk.start(core, "off") as talk:
        await talk.ok("import secrets; x = sum({'time': [secrets.randbits(64)]}['time']); x")
        await talk.run(KILL)
        result = await recovering(talk, "x")
        assert (result.variables, notices(result)) == ("lost", ["not_recovered"])
        # It is not tried again, and yet the reason is given again.
        assert "Cell 1 did not do the same again" in (await recovering(talk, "x")).text
        assert len(await talk.events(RecoveryStarted)) == 1


async def test_a_cell_that_kills_a_recovered_kernel_still_names_what_was_not_rebuilt(core):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.run(KILL)
        assert (await talk.run("import json; rows.append(2)")).error.name == "NameError"
        result = await recovering(talk, KILL)
        assert result.variables == "lost"
        assert "rows (cell 1)" in result.text and "json (cell 3)" in result.text


async def test_recovery_works_some_cells_after_the_loss(core):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.run(KILL)
        assert (await talk.run("import json; rows.append(2)")).error.name == "NameError"
        await talk.ok("rate = 2")
        result = await recovering(talk, "rows, rate")
        assert (result.value, result.variables) == ("([1], 2)", "replayed")
        assert notices(result) == ["failed_cells_skipped", "variables_not_rebuilt"]
        assert "json (cell 3)" in result.text
        assert (await recovering(talk, "rows")).variables == "kept"
        assert await verdicts(core, talk) == ["same", "skipped", *["same"] * 4]


async def test_recovery_rebuilds_what_could_not_be_saved(core):
    async with await Talk.start(core) as talk:
        await talk.ok("numbers = (n for n in [1, 2]); next(numbers)")
        await talk.conversation.suspend()
        result = await recovering(talk, "next(numbers)")
        assert (result.value, result.variables, result.notices) == ("2", "replayed", [])
        assert await verdicts(core, talk) == ["same", "same"]


async def test_a_late_recovery_that_fails_costs_nothing(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import secrets; x = secrets.randbits(64); x")
        await talk.run(KILL)
        await talk.ok("rate = 2")
        result = await recovering(talk, "rate")
        assert (result.value, result.variables) == ("2", "restored")
        assert notices(result) == ["not_recovered"]


async def test_a_late_recovery_whose_save_kills_the_kernel_falls_back_on_the_last_state(core):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.run(KILL)
        await talk.ok("rate = 2")
        await talk.conversation._saved_states.save(may_give_way=False)
        await talk.ok(pickled_by("os._exit(1)"))
        result = await recovering(talk, "rate")
        assert (result.value, result.variables) == ("2", "lost")
        assert "odd, os, time (cell 4)" in result.text


async def test_a_late_recovery_says_why_it_does_not_risk_the_present_variables(core):
    async with await Talk.start(core, "off") as talk:
        await talk.ok("rows = [1]")
        await talk.run(KILL)
        await talk.ok("rate = 2")
        result = await recovering(talk, "rate, rows")
        assert (result.error.message, result.variables) == ("name 'rows' is not defined", "kept")
        assert "cannot all be saved" in result.text
