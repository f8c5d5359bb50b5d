import asyncio
from dataclasses import replace

from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.turns import State
from kernelgateway.events import RecoveryFinished, RecoveryStarted
from kernelgateway.evidence.verify import verify
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.rerun.fork import fork
from kernelgateway.settings import Profile
from tests.rerun import tickets
from tests.talks import CALLER, Talk, eventually, notices

KILL = "import os; os._exit(1)"
STATE = (
    "import pathlib; {str(p): p.read_text() for folder in ('/inputs', '.')"
    " for p in sorted(pathlib.Path(folder).rglob('*')) if p.is_file()}"
)
# Quick at first, and endless when it runs again, since its call then has no recorded reply.
SLOW_AGAIN = (
    "import time, uuid; x = 1\n"
    "try: tools.ticket(other=uuid.uuid4().hex)\n"
    "except tools.ToolError as error: time.sleep(60 * ('replay' in str(error)))"
)


def recovering(talk, code):
    return talk.conversation.execute(CALLER, Cell(code, recover=True))


async def test_variables_come_back_and_files_and_inputs_are_as_recorded(core):
    async with await Talk.start(core, "tools") as talk:
        await talk.ok("open('old', 'w').write('from an earlier kernel'); earlier = 1")
        await talk.conversation.restart(CALLER)
        await talk.upload("a", b"1")
        await talk.ok(
            "import os, random; os.mkdir('d'); open('d/log', 'a').write('a')\n"
            "seen = [os.listdir('/inputs'), open('/inputs/a').read(), open('old').read()]\n"
            "os.remove('old'); luck = random.random(), tools.ticket()['number']"
        )
        await talk.upload("a", b"2")
        await talk.run("open('d/log', 'a').write('b'); seen += open('/inputs/a').read(); 1 / 0")
        await talk.upload("b", b"3")
        before = await talk.value(STATE), await talk.value("seen, luck")
        artifacts, issued = talk.conversation.artifacts(), len(tickets.issued)

        for _ in range(2):
            assert (await talk.run(KILL)).variables == "lost"
            result = await recovering(talk, STATE)
            assert (result.variables, result.notices, result.artifacts) == ("replayed", [], [])
            assert (result.value, await talk.value("seen, luck")) == before
        assert await talk.value("'earlier' in dir()") == "False"
        assert (talk.conversation.artifacts(), len(tickets.issued)) == (artifacts, issued)
        assert [len(event.cells) for event in await talk.events(RecoveryStarted)] == [4, 6]
        assert [event.recovered for event in await talk.events(RecoveryFinished)] == [True, True]
        assert verify(await core.record.notebook(talk.conversation.id), keys=[]).entries

        child, compared = await fork(core, CALLER, talk.conversation, None, False)
        await child.end(CALLER)
        assert {each.verdict for each in compared} == {"same", "skipped"}


async def test_the_first_difference_ends_it_and_leaves_no_variable_or_file(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import uuid; x = 1")
        await talk.ok("open(uuid.uuid4().hex, 'w').write('a')")
        await talk.upload("a", b"1")
        before = await talk.value(STATE)
        await talk.run(KILL)
        result = await recovering(talk, STATE)
        assert (result.variables, notices(result)) == ("lost", ["not_recovered"])
        assert "Cell 2 did not do the same again" in result.notices[0].message
        assert result.value == before
        assert await talk.value("'x' in dir()") == "False"


async def test_a_workbook_gets_its_recorded_bytes_back_and_a_stopped_cell_is_named(core):
    digest = "import hashlib; hashlib.sha256(open('a.xlsx', 'rb').read()).hexdigest()"
    async with await Talk.start(core) as talk:
        await talk.run("import time; time.sleep(60)", timeout=1)
        made = await talk.ok(
            "import uuid, zipfile\n"
            "with zipfile.ZipFile('a.xlsx', 'w') as book:\n"
            "    book.writestr('xl/workbook.xml', '')\n"
            "    book.writestr('docProps/core.xml', f'<dcterms:created>{uuid.uuid4().int:040}<')"
        )
        await talk.run(KILL)
        result = await recovering(talk, digest)
        assert (result.variables, notices(result)[:1]) == ("replayed", ["stopped_cells_skipped"])
        assert result.value == repr(made.artifacts[0].sha256)


async def test_a_purge_after_a_recovery_still_deletes_the_files(core):
    async with await Talk.start(core) as talk:
        made = await talk.ok("import random; open('a', 'w').write(str(random.random()))")
        await talk.run(KILL)
        assert (await recovering(talk, "1")).variables == "replayed"
    await core.purge(CALLER, talk.conversation.id)
    assert not core.record.blobs.path(made.artifacts[0].sha256).exists()


async def test_nothing_is_recovered_unasked_or_across_a_restart(core):
    async with await Talk.start(core) as talk:
        first = await recovering(talk, "x = 1")
        assert (first.variables, first.notices) == ("kept", [])
        await talk.run(KILL)
        assert await talk.value("y = 1; 'x' in dir()") == "False"
        await talk.conversation.restart(CALLER)
        result = await recovering(talk, "'y' in dir()")
        assert (result.value, result.variables) == ("False", "lost")
        assert "restarted on request" in result.notices[0].message
        assert await talk.events(RecoveryStarted) == []


async def test_a_profile_can_ask_for_it_and_its_budget_or_an_interrupt_ends_it(core):
    async with await Talk.start(core, "hasty") as hasty, await Talk.start(core, "tools") as talk:
        await talk.ok("open('a', 'w').write('1')")
        await asyncio.gather(hasty.ok(SLOW_AGAIN), talk.ok(SLOW_AGAIN))
        await talk.ok("open('b', 'w').write('1')")
        await asyncio.gather(hasty.run(KILL), talk.run(KILL))

        waiting = asyncio.create_task(recovering(talk, "open('c', 'w')"))
        result = await hasty.ok("'x' in dir()")
        assert (result.value, result.variables) == ("False", "lost")
        assert "limit of 1 s" in result.notices[0].message

        workspace = talk.conversation._workspace
        await eventually(lambda: list(workspace.files) == ["a"])
        assert [file.name for file in talk.conversation.artifacts()] == ["a", "b"]
        talk.conversation.interrupt()
        result = await waiting
        assert (result.status, result.variables) == ("interrupted", "lost")
        assert "was interrupted" in result.notices[0].message
        assert await talk.value(STATE) == "{'a': '1', 'b': '1'}"


async def test_a_policy_that_has_changed_since_is_obeyed(core):
    async with await Talk.start(core) as talk:
        await talk.ok("x = eval('1')")
        await talk.conversation.suspend()
        stricter = Profile(policy={"rules": {"eval": "approve"}}, save_variables=False)
        settings = core.settings.model_copy(update={"profiles": {"default": stricter}})
        services = replace(core.services, settings=settings)
        async with await Talk.resume(
            Gateway(services, core.backend), talk.conversation.id
        ) as later:
            result = await recovering(later, "'x' in dir()")
        talk.conversation._turns.state = State.ended
    assert (result.value, result.variables) == ("False", "lost")
    assert "no longer allows" in result.notices[0].message
