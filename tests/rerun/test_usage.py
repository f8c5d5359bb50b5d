"""What the kernel reports of each cell's variables and files."""

import pytest

from kernelgateway.events import CellFinished
from tests.talks import Talk

START = """
import functools, os, sqlite3, sys
import numpy as np, pandas as pd
frame = pd.DataFrame({'n': [1, 2]}); alias = frame; copy = frame.copy()
box = {'frames': [frame]}
array = np.zeros(4); view = array[1:]
rows, limit = [], 1
connection = sqlite3.connect(':memory:'); cursor = connection.cursor()
def double(table): table['n'] *= 2
def doubled(table):
    table = table.copy(); table['n'] *= 2
    return table
def clip(table): table.loc[table.n > 99, 'n'] = 99
def log(): rows.append(limit)
@functools.cache
def cached(): return limit
class Counter:
    def add(self): self.total = limit
counter = Counter()
"""
FRAME = "alias box frame"


@pytest.fixture(scope="module")
async def talk(core):
    async with await Talk.start(core) as talk:
        yield talk


async def finished(talk, code):
    await talk.run(code)
    return (await talk.events(CellFinished))[-1]


@pytest.mark.parametrize(
    ("code", "read", "changed", "defined"),
    [
        ("frame.n.sum(); frame.describe()", "frame", "", ""),
        ("alias['m'] = limit", "alias limit", FRAME, ""),
        ("box['frames'][0].iloc[0, 0] = 7", "box", FRAME, ""),
        ("double(alias)", "alias double", FRAME, ""),
        ("more = doubled(frame); more['m'] = frame.n", "doubled frame", "", "more"),
        # These change nothing in this data, and would in next week's.
        ("frame.loc[frame.n < 0, 'n'] = copy.n", "copy frame", FRAME, ""),
        ("frame.fillna(0, inplace=True)", "frame", FRAME, ""),
        ("clip(frame)", "clip frame", FRAME, ""),
        ("np.add(view, 1, out=view)", "np view", "array view", ""),
        ("log()", "limit log rows", "rows", ""),
        ("cached()", "cached limit", "", ""),
        ("counter.add()", "counter limit", "counter", ""),
        ("cursor.execute('create table t (n)')", "cursor", "connection cursor", ""),
        ("def later(): return frame", "", "", "later"),
        ("import pandas as pd; limit = 1; pd.Series(limit)", "", "", "limit pd"),
        ("for limit in [5]: print(limit)", "", "", "limit"),
        ("frame.query('n > @limit')", "frame limit", "", ""),
        ("%time rows += [limit]", "limit rows", "rows", ""),
        ("eval('limit')", "limit", "", ""),
    ],
)
async def test_reads_and_changes_are_found_through_aliases_and_functions(
    talk, code, read, changed, defined
):
    await talk.ok(START)
    cell = await finished(talk, code)
    assert cell.status == "ok" and cell.used.complete
    found = cell.used.read, cell.used.changed, sorted(cell.defined)
    assert found == (read.split(), changed.split(), defined.split())


@pytest.mark.parametrize("ending", ["1 / 0", "import sys\nsys.exit(0)"])
async def test_only_the_statements_that_ran_count(talk, ending):
    await talk.ok(START)
    cell = await finished(talk, f"first = limit\n{ending}\nsecond = frame")
    assert (cell.used.read, cell.used.statements) == (["limit"], len(ending.split("\n")))


async def test_files_between_cells_are_reported_also_when_native_code_opens_them(talk):
    await talk.ok(START)
    cell = await finished(talk, "frame.to_parquet('/tmp/a.parquet'); frame.to_csv('b.csv')")
    assert (cell.used.files_read, cell.used.files_written) == ([], ["/tmp/a.parquet"])
    cell = await finished(talk, "pd.read_parquet('/tmp/a.parquet'), pd.read_csv('b.csv')")
    assert cell.used.files_read == ["/outputs/b.csv", "/tmp/a.parquet"]
    cell = await finished(talk, "copy.to_csv('b.csv'); pd.read_csv('b.csv')")
    assert cell.used.files_read == []


async def test_a_report_that_is_cut_says_so(talk):
    await talk.ok("globals().update({f'name_{n:0100}': n for n in range(200)})")
    cell = await finished(talk, ", ".join(f"name_{n:0100}" for n in range(200)) + ";")
    assert not cell.used.complete and 0 < len(cell.used.read) < 200
