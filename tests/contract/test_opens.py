"""The supervisor sees which inputs a cell opens, whatever library does it."""

import contextlib
import io
import sqlite3

import pandas as pd
import pytest

from kernelgateway.events import CellFinished
from tests.talks import Talk

READERS = {
    "pandas.parquet": "import pandas as pd; pd.read_parquet('/inputs/pandas.parquet')",
    "deep/er/arrow.parquet": "import pyarrow.parquet as pq\n"
    "pq.read_table('/inputs/deep/er/arrow.parquet', memory_map=True)",
    "duck.parquet": "import duckdb; duckdb.sql(\"from '/inputs/d*.parquet'\").fetchall()",
    "lite.db": "import sqlite3\n"
    "sqlite3.connect('file:/inputs/lite.db?immutable=1', uri=True).execute('select * from t')",
}
HIDING = """
import contextlib
open('/inputs/lite.db').close()
for number in range(64):
    with contextlib.suppress(OSError):
        if 'inotify' in os.readlink(f'/proc/1/fd/{number}'):
            print(os.read(os.open(f'/proc/1/fd/{number}', os.O_NONBLOCK), 4096))
"""


async def last(talk):
    finished = (await talk.events(CellFinished))[-1]
    return finished.opened, finished.saw_all_opens


async def test_an_open_by_native_code_is_seen_and_the_kernels_word_does_not_count(core):
    parquet = io.BytesIO()
    pd.DataFrame({"n": [1]}).to_parquet(parquet)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table t (n)")
        lite = database.serialize()
    async with await Talk.start(core) as talk:
        for name, code in READERS.items():
            await talk.upload(name, lite if name.endswith(".db") else parquet.getvalue())
            await talk.ok(code)
            assert await last(talk) == ([name], True)

        await talk.upload("lite.db", b"another version")
        await talk.ok(
            "import os, sys; os.listdir('/inputs'); os.stat('/inputs/lite.db')\n"
            "sys.audit('open', '/inputs/lite.db', 'r', 0)"
        )
        assert await last(talk) == ([], True)
        assert (await talk.ok(HIDING)).stdout == ""
        assert await last(talk) == (["lite.db"], True)
        killed = await talk.run("import ctypes; open('/inputs/lite.db'); ctypes.string_at(0)")
        assert killed.status == "crashed"
        assert await last(talk) == (["lite.db"], True)


async def test_a_cell_cannot_take_an_inotify_instance(talk):
    assert await talk.value("ctypes.CDLL(None).inotify_init1(0)") == "-1"


@pytest.mark.slow
async def test_the_list_of_opened_inputs_is_never_cut(core, backend):
    if backend != "local":
        pytest.skip("the list is made alike on every backend, and here uploads are slow")
    names = [f"many/{number:03}" for number in range(130)]
    async with await Talk.start(core) as talk:
        for name in names:
            await talk.upload(name, b"\0")
        await talk.ok(f"for name in {names}: open('/inputs/' + name).close()")
        assert await last(talk) == (names, True)
