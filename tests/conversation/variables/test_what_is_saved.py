"""Files, settings, the parts of a large state, and states of the first format."""

from pathlib import Path

from kernelgateway.events import SaveFinished
from kernelgateway.rerun.fork import fork
from tests.talks import CALLER, Talk, eventually, notices

MIB = 1 << 20


async def test_a_setting_inside_a_library_is_named_once_with_its_cell_and_line(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import calendar, os")
        await talk.ok("os.makedirs('a')\ncalendar.setfirstweekday(6)\ncalendar.mine = 1")
        await talk.conversation.suspend()
        result = await talk.ok("calendar.firstweekday()")
        assert (result.variables, notices(result)) == ("restored", ["settings_lost"])
        assert result.notices[0].message.endswith(
            ": cell 2, line 2: `calendar.setfirstweekday(6)`; cell 2, line 3: `calendar.mine = 1`."
        )
        await talk.conversation.suspend()
        assert notices(await talk.ok("1")) == []


async def test_a_fork_is_the_same_across_a_sleep_with_files_and_a_lost_setting(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import calendar, os; open('/tmp/part', 'w').write('44'); os.mkdir('empty')")
        await talk.conversation.suspend()
        result = await talk.ok("open('/tmp/part').read(), os.listdir()")
        assert (result.value, result.variables) == ("('44', ['empty'])", "restored")
        assert "/tmp" not in result.text
        await talk.ok("calendar.setfirstweekday(6)")
        await talk.conversation.suspend()
        await talk.ok("calendar.firstweekday(), open('/tmp/part').read()")
        child, compared = await fork(core, CALLER, talk.conversation, None, False)
        await child.end(CALLER)
        assert [each.verdict for each in compared] == ["same"] * 4
        assert b"/tmp starts empty" not in await core.record.notebook(talk.conversation.id)


async def test_a_file_in_tmp_that_does_not_fit_is_named(core):
    async with await Talk.start(core, "small") as talk:
        await talk.ok("for n in (1, 2 << 20): open(f'/tmp/{n}', 'wb').write(bytes(n))")
        await talk.conversation.suspend()
        result = await talk.ok("import os; os.listdir('/tmp'), n")
        assert (result.value, result.variables) == ("(['1'], 2097152)", "lost")
        assert "Lost: /tmp/2097152: it does not fit in a saved state" in result.text


async def test_a_save_writes_only_the_parts_that_changed(core):
    def stored():
        files = core.record.blobs.path("0" * 64).parent.parent.glob("??/*")
        return {(file.name, file.stat().st_mtime_ns): file.stat().st_size for file in files}

    async def written_after(code):
        await talk.ok(code)
        before = stored()
        await talk.conversation.suspend()
        return sum(size for file, size in stored().items() if file not in before)

    async with await Talk.start(core) as talk:
        first = await written_after(
            "import numpy as np; a = np.random.rand(3_000_000)\n"
            "rows = [{'name': f'{n:0500}'} for n in range(12_000)]"
        )
        assert first > 28 * MIB
        assert await written_after("print(a.shape)") < MIB
        assert await written_after("import json; title = 'new'\ndef f(): pass") < MIB
        assert MIB < await written_after("a[2_000_000] = 7") < 5 * MIB
        assert await talk.value("int(a[2_000_000]), int(rows[-1]['name'])") == "(7, 11999)"
        saves = await talk.events(SaveFinished)
        old, new = ({part.sha256 for part in save.parts} for save in (saves[0], saves[-1]))
        await eventually(lambda: not any(core.record.blobs.path(one).exists() for one in old - new))
    await core.purge(CALLER, talk.conversation.id)
    assert not any(core.record.blobs.path(one).exists() for one in new)


async def test_a_state_of_the_first_format_loads_and_what_is_in_doubt_is_named(core):
    """The last release saved it, with the variables that the last cell here looks at."""
    data = Path(__file__).with_name("first-format.state").read_bytes()
    async with await Talk.start(core) as talk:
        await talk.ok("1")
        await talk.conversation.suspend()
        sha256 = await core.record.blobs.put(data, talk.conversation.id)
        await talk.conversation.journal.write(SaveFinished(sha256=sha256, size=len(data)))
        result = await talk.ok(
            "view[0] = 9; df.loc[0, 'a'] = 5\n"
            "print(df.name, column[0], array[1], counts['a'], rate, tally, soup.h1)"
        )
        assert result.stdout == "sales 1.0 9 2 2 {'a': 1} <h1>a</h1>\n"
        assert result.variables == "lost"
        doubted, settings = (notice.message for notice in result.notices)
        assert "Lost: WIDTH, labels, sizes, soup: it is defined, but an earlier version" in doubted
        assert "without /tmp" in settings
