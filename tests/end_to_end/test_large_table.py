import json
import random
import time
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from tests.end_to_end.chats import Chat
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


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("rows", [10_000, 1_000_000])
def test_a_large_table_fits_the_default_limits(gateway, rows):
    text, net, refunds = invoices(rows)
    refund = {"column": "qty", "test": "<", "value": 0}
    with conversation_on(gateway.http) as path:
        chat = Chat(gateway.http, path)
        begun = time.monotonic()
        assert chat.upload("t.csv", text).get("rows") == rows
        print(f"\n{rows} rows, {len(text) / 1e6:.1f} MB: upload {time.monotonic() - begun:.2f} s")
        for operation, arguments, figure, expected in [
            ("describe", {}, "rows", rows),
            ("total", {"columns": ["qty", "price"], "group_by": ["code"]}, "total", str(net)),
            ("duplicates", {"output": "twins.csv"}, "extra_copies", rows // 100),
            ("filter", {"where": [refund], "output": "refunds.csv"}, "matched_rows", refunds),
            ("convert", {"output": "t.parquet"}, "unparseable", []),
        ]:
            result = chat.operate(operation, input="t.csv", **arguments)
            print(operation, result.usage)
            assert result.status == "ok", result.text
            assert json.loads(result.stdout)[figure] == expected
