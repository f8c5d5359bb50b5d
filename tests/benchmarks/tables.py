"""The summary and the fixed operations on large tables, under the default limits."""

import json
import random
from datetime import datetime, timedelta
from decimal import Decimal

from tests.benchmarks.measures import MIB, row, table, timed
from tests.end_to_end.chats import Chat
from tests.served import Served
from tests.server.calls import conversation_on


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


def work_through(http, rows):
    """Checks every figure. Gives each step's seconds and peak memory."""
    text, net, refunds = invoices(rows)
    refund = {"column": "qty", "test": "<", "value": 0}
    with conversation_on(http) as path:
        chat = Chat(http, path)
        seconds, summary = timed(chat.upload, "t.csv", text)
        assert summary.get("rows") == rows
        steps = {"upload": (seconds, None)}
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
            steps[operation] = result.usage.wall_seconds, result.usage.peak_memory_bytes
    return steps


def main(_, new_folder):
    table("", "10,000 rows", "1,000,000 rows", "peak memory")
    with Served("local", new_folder()) as server, server.client() as http:
        small, large = work_through(http, 10_000), work_through(http, 1_000_000)
    for step, (seconds, peak) in large.items():
        row(
            step,
            f"{small[step][0]:.2f} s",
            f"{seconds:.0f} s",
            f"{peak / MIB:.0f} MiB" if peak else "",
        )
