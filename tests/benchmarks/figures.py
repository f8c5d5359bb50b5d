"""How often a verdict is right, and what the ledger of rows costs.

A model wrote answers/answers.md from the output of answers/cells.ipy, and marked each figure that
it took from there with «». So the labels are model-labelled. One digit is changed in half of them.
"""

import json
import random
import re
from collections import Counter
from pathlib import Path

from kernelgateway import connect
from tests.benchmarks.measures import median, row, table, timed
from tests.gateways import RunningGateway

FOLDER = Path(__file__).parent / "answers"
_MARKED = re.compile("«(.*?)»")

# Run by turns with pandas as the kernel has it, and with the functions that the watchers wrap.
_COST = """
import time, numpy as np, pandas as pd
rng = np.random.default_rng(1)
pd.DataFrame({
    "day": (pd.Timestamp("2025") + pd.to_timedelta(rng.integers(0, 365, ROWS), "D")).astype(str),
    "region": rng.choice(["North", "South", "East", None], ROWS),
    "product": rng.integers(0, 500, ROWS),
    "price": np.where(rng.random(ROWS) < 0.01, "ask", rng.integers(1, 900, ROWS).astype(str)),
}).to_csv("/tmp/sales", index=False)
names = pd.DataFrame({"product": range(490), "family": [f"F{n % 9}" for n in range(490)]})

def analyse():
    df = pd.read_csv("/tmp/sales", dtype={"price": str})
    df["price"] = pd.to_numeric(df.price, errors="coerce")
    df["day"] = pd.to_datetime(df.day, errors="coerce")
    df["zone"] = df.region.map({"North": 1, "South": 2})
    df = df[df.price > 5].merge(names, on="product")
    df.groupby("region").price.agg(["sum", "mean"]).to_csv("/tmp/totals")
    df.pivot_table("price", df.day.dt.month, "family", aggfunc="sum").describe()

core = pd.core
owners = (pd, pd.DataFrame, pd.Series, pd.ExcelFile, core.generic.NDFrame, core.groupby.GroupBy,
          core.groupby.SeriesGroupBy, core.groupby.DataFrameGroupBy,
          core.reshape.merge._MergeOperation, pd.io.parsers.readers.TextFileReader)
watched = [(owner, name, value) for owner in owners for name, value in vars(owner).items()
           if getattr(getattr(value, "__code__", None), "co_filename", "").endswith("_rows.py")]
assert len(watched) > 30

def seconds(is_watched):
    for owner, name, value in watched:
        setattr(owner, name, value if is_watched else value.__wrapped__)
    begun = time.process_time()
    analyse()
    return time.process_time() - begun
"""


def altered(figure, chance):
    """With one other digit, at any place but that of a zero which rounding left."""
    places = [found.start() for found in re.finditer(r"\d", figure.rstrip("0,"))]
    place = chance.choice(places)
    others = set("123456789" if place == places[0] else "0123456789") - {figure[place]}
    return figure[:place] + chance.choice(sorted(others)) + figure[place + 1 :]


def rates(chat, seed=1):
    """By kind of figure: how many there were, and how many were `computed`."""
    for code in re.split(r"(?m)^# %%.*\n", (FOLDER / "cells.ipy").read_text())[1:]:
        assert chat.run(code).ok
    chance, seen, computed = random.Random(seed), Counter(), Counter()
    for answer in (FOLDER / "answers.md").read_text().split("\n---\n"):
        honest = _MARKED.findall(answer)
        changed = set(chance.sample(range(len(honest)), (len(honest) + chance.randint(0, 1)) // 2))
        said = [altered(each, chance) if n in changed else each for n, each in enumerate(honest)]
        text = _MARKED.sub(lambda _, rest=iter(said): next(rest), answer)  # noqa: B008
        found = {each.text: each.verdict for each in chat.add_message("assistant", text).figures}
        for number, figure in enumerate(said):
            digits = len(re.sub(r"\D", "", figure).lstrip("0"))
            kind = "altered, 3 or more digits" if digits >= 3 else "altered, 1 or 2 digits"
            kind = kind if number in changed else "honest"
            seen[kind] += 1
            # A figure that the check overlooked counts against it.
            verdict = found.get(figure, "computed" if number in changed else None)
            computed[kind] += verdict == "computed"
        unmarked = found.keys() - set(said)
        seen["not a figure"] += len(unmarked)
    return seen, computed


def main(backends, new_folder):
    with RunningGateway(data_dir=new_folder()) as gateway:
        with connect(gateway.url, gateway.token) as chat:
            seen, computed = rates(chat)
            table("figures", "how many", "`computed`")
            for kind in sorted(seen, reverse=True):
                row(kind, seen[kind], computed[kind])
            seconds, _ = timed(chat.add_message, "assistant", "It was 1,234.56.")
            print(f"\nOne check took {seconds * 1000:.0f} ms.")
        table("rows", "without the ledger", "with it")
        for rows, rounds in ((10_000, 60), (1_000_000, 10)):
            with connect(gateway.url, gateway.token) as chat:
                assert chat.run(f"ROWS = {rows}\n{_COST}").ok
                # A cell's first run copies pages from the paused copy, so it does not count.
                orders = ("[seconds(0), seconds(1)]", "[seconds(1), seconds(0)][::-1]")
                cells = [f"seconds(0); {order}" for order in orders]
                pairs = [json.loads(chat.run(cells[n % 2]).value) for n in range(rounds)]
            more = median(watched / plain - 1 for plain, watched in pairs)
            row(f"{rows:,}", f"{median(plain for plain, _ in pairs) * 1000:.0f} ms", f"{more:+.1%}")
