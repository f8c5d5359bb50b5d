"""The summary and the fixed operations on large tables, beside an engine in the same sandbox."""

import io
import json
import random
from datetime import datetime, timedelta
from decimal import Decimal

import pandas as pd

from tests.benchmarks.measures import MIB, row, table, timed
from tests.end_to_end.chats import Chat
from tests.served import Served
from tests.server.calls import conversation_on

ROUNDS = 7
CSV = "'/inputs/t.csv'"
# What DuckDB does beside each step. It neither checks the file nor keeps its amounts exact.
QUERIES = {
    "upload": f"SUMMARIZE FROM {CSV}",
    "describe": f"SUMMARIZE FROM {CSV}",
    "total": f"SELECT code, sum(qty * price::DECIMAL(18, 2)) FROM {CSV} GROUP BY code",
    "duplicates": f"COPY (SELECT *, count(*) n FROM {CSV} GROUP BY ALL HAVING n > 1) TO 'o.csv'",
    "filter": f"COPY (FROM {CSV} WHERE qty < 0) TO 'o.csv'",
    "convert": f"COPY (FROM {CSV}) TO 'o.parquet'",
}
SUMMARY = "summarize('/inputs/t.xlsx')"
CALAMINE = "pd.read_excel('/inputs/t.xlsx', engine='calamine')"


def invoices(rows):
    """A CSV file whose last hundredth repeats its first, its net amount, and its refunds."""
    chance, start = random.Random(1), datetime(2020, 1, 1)
    distinct = []
    for n in range(rows - rows // 100):
        item, when = chance.randrange(4000), start + timedelta(minutes=n // 20)
        quantity, price = chance.randrange(-1, 99), Decimal(chance.randrange(10_000)) / 100
        line = (
            f"I{n // 20},{n % 20},S{item},ARTICLE NUMBER {item},{quantity},{when},{price},France\n"
        )
        distinct.append((line, quantity * price, quantity < 0))
    lines, amounts, refunds = zip(*distinct, *distinct[: rows // 100], strict=True)
    header = "invoice,position,code,description,qty,date,price,country\n"
    return header + "".join(lines), sum(amounts), sum(refunds)


def steps(chat, rows, text, net, refunds):
    """Checks every figure. Gives each step's name, seconds and usage."""
    seconds, summary = timed(chat.upload, "t.csv", text)
    assert summary.get("rows") == rows, summary
    yield "upload", seconds, None
    refund = {"column": "qty", "test": "<", "value": 0}
    for operation, arguments, figure, expected in [
        ("describe", {}, "rows", rows),
        ("total", {"columns": ["qty", "price"], "group_by": ["code"]}, "total", str(net)),
        ("duplicates", {"output": "twins.csv"}, "extra_copies", rows // 100),
        ("filter", {"where": [refund], "output": "refunds.csv"}, "matched_rows", refunds),
        ("convert", {"output": "t.parquet"}, "unparseable", []),
    ]:
        result = chat.operate(operation, input="t.csv", **arguments)
        assert result.status == "ok", result.text
        assert json.loads(result.stdout)[figure] == expected
        yield operation, result.usage.wall_seconds, result.usage


def work_through(http, rows):
    with conversation_on(http) as path:
        return list(steps(Chat(http, path), rows, *invoices(rows)))


def cell(chat, expression):
    """An upload's CPU time is not reported, so its summary is also timed as a cell."""
    imports = "import duckdb, pandas as pd; from kernelgateway_ipython.tables import summarize"
    chat.ok(imports)
    return chat.ok(f"len({expression})").usage


def pairs(chat):
    """Each step's seconds and CPU seconds, and then the engine's."""
    job = invoices(1_000_000)
    frame = pd.read_csv(io.StringIO(job[0]), nrows=100_000, parse_dates=["date"])
    frame.to_excel(book := io.BytesIO(), index=False, engine="xlsxwriter")
    for _ in range(ROUNDS):
        for step, seconds, usage in steps(chat, 1_000_000, *job):
            usage = usage or cell(chat, f"summarize({CSV})")
            engine = cell(chat, f'duckdb.execute("{QUERIES[step]}").fetchall()')
            yield step, seconds, usage.cpu_seconds, engine.wall_seconds, engine.cpu_seconds
        seconds, summary = timed(chat.upload, "t.xlsx", book.getvalue())
        assert summary["rows"] == 100_000
        # The engine runs before and after, since a cell's time depends on the one before it.
        for step, code in (("upload, a workbook", SUMMARY), ("its `read` call", summary["read"])):
            before, usage, after = (cell(chat, each) for each in (CALAMINE, code, CALAMINE))
            own = seconds if code == SUMMARY else usage.wall_seconds
            for engine in (before, after):
                yield step, own, usage.cpu_seconds, engine.wall_seconds, engine.cpu_seconds


def main(_, new_folder):
    with Served("local", new_folder()) as server, server.client() as http:
        with conversation_on(http) as path:
            timings = pd.DataFrame(pairs(Chat(http, path)))
        peaks = {step: usage for step, _, usage in work_through(http, 2_950_000)}
    table("", "time", "CPU", "the engine's time", "its CPU", "speed by CPU", "memory for 200 MiB")
    for step, *seconds in timings.groupby(0, sort=False).median().itertuples():
        peak = f"{peaks[step].peak_memory_bytes / MIB:.0f} MiB" if peaks.get(step) else ""
        row(step, *(f"{s:.2f} s" for s in seconds), f"{seconds[3] / seconds[1]:.2f}", peak)
