"""A model hears of inputs that changed, and of a table that is too large."""

import re

import pytest

from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.cells.input_notices import large_table
from kernelgateway.errors import Conflict
from kernelgateway.events import CellFinished, InputAdded
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.policy.operations import Describe, code_for
from tests.talks import CALLER, Talk, notices, settings_for


async def describe(talk, name):
    operation = Describe(operation="describe", input=name)
    return await talk.conversation.execute(CALLER, Cell(code_for(operation), operation=operation))


async def test_a_corrected_file_is_named_once_beside_the_old_sum(core):
    async with await Talk.start(core) as talk:
        first = await talk.upload("jan.csv", b"a\n1\n")
        await talk.upload("other.txt", b"")
        read = await talk.ok("import pandas as pd; df = pd.read_csv('/inputs/jan.csv')")
        assert (first.replaced, read.notices) == (None, [])

        for _ in range(2):  # as a client does that lost the first reply
            assert (await talk.upload("jan.csv", b"a\n5\n")).replaced == first.sha256
        for name in ("2024/feb.txt", "2024/mar.txt"):
            await talk.upload(name, b"")
        assert (await describe(talk, "jan.csv")).notices == []
        assert (await talk.run("def")).notices == []
        result = await talk.ok("open('/inputs/2024/mar.txt').close(); int(df.a.sum())")
        assert (result.value, notices(result)) == ("1", ["inputs_changed", "inputs_added"])
        assert "Replaced since the last cell: '/inputs/jan.csv'." in result.text
        assert result.text.endswith("Uploaded since the last cell: '/inputs/2024/feb.txt'.")

        await talk.upload("jan.csv", b"a\n5\n")
        assert (await talk.ok("1")).notices == []
        notebook = await core.record.notebook(talk.conversation.id)
        assert f"in place of an earlier version, SHA-256 `{first.sha256}`" in notebook.decode()


async def test_a_name_is_a_file_or_a_folder_and_a_refusal_changes_nothing(core):
    async with await Talk.start(core) as talk:
        await talk.upload("q1/a.txt", b"kept")
        for name in ("q1", "q1/a.txt/b", "Q1/b.txt"):
            with pytest.raises(Conflict, match="cannot stand beside the input 'q1/a"):
                await talk.upload(name, b"")
        assert "open it as '/inputs/q1/a.txt'" in (await talk.run("open('a.txt')")).text
        assert await talk.value("open('/inputs/q1/a.txt').read()") == "'kept'"


@pytest.mark.slow
async def test_a_change_is_told_once_across_restarts_of_the_gateway(tmp_path):
    settings = settings_for("local", tmp_path)
    async with open_gateway(settings) as gateway:
        talk = await Talk.start(gateway)
        first = await talk.upload("jan.csv", b"a\n1\n")
        await talk.ok("x = 1")
        await talk.upload("jan.csv", b"a\n5\n")
        await describe(talk, "jan.csv")
    for times in (1, 0):
        async with open_gateway(settings) as gateway:
            talk = await Talk.resume(gateway, talk.conversation.id)
            assert talk.conversation.inputs()[0].replaced == first.sha256
            assert (await talk.ok("1")).text.count("Replaced since the last cell") == times


@pytest.mark.slow
async def test_after_a_memory_kill_the_advice_for_a_large_table_works(tmp_path):
    profiles = {"default": {"limits": {"memory_bytes": 256 << 20}}}
    async with open_gateway(settings_for("local", tmp_path, profiles)) as gateway:
        talk = await Talk.start(gateway)
        await talk.upload("small.csv", b"a\n1\n")
        killed = await talk.run("b'x' * (400 << 20)")
        assert killed.status == "out_of_memory" and "large_table" not in notices(killed)

        await talk.upload("2024/big.csv", b"n,text\n" + (b"1," + b"x" * 998 + b"\n") * 150_000)
        killed = await talk.run(
            "import pandas as pd; [pd.read_csv('/inputs/2024/big.csv') for _ in range(3)]"
        )
        assert killed.status == "out_of_memory" and "chunksize" in killed.text
        advice = re.search("DuckDB .*: `(.*)`", killed.text)[1]
        assert "150000" in await talk.value(advice)


def test_a_masked_count_of_rows_does_not_break_the_advice():
    summary = {"format": "csv", "rows": "[redacted]", "columns": [{"name": "n"}]}
    added = InputAdded.model_construct(name="big.csv", size=100 << 20, summary=summary)
    killed = CellFinished.model_construct(status="out_of_memory", error=None)
    assert [told.code for told in large_table("", killed, [added], 256 << 20, ())] == [
        "large_table"
    ]
