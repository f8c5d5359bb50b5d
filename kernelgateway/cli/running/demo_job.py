"""The demo's invoices, what its agent sends, and the right answers, worked out without either."""

import csv
import io
import random
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal

ROWS = 10_000
EXCEPTIONS = "exceptions.csv"
CHART = "net-by-month.png"
QUESTION = "What did we invoice, and is any invoice number used twice?"
# No cell works out the growth: the agent makes it up.
INVENTED = "12.4%"
ANSWER = f"The {{rows:,}} invoices come to {{total:,}}, which is {INVENTED} more than last year."

_SEED = 2
_CUSTOMERS = (
    *("Alder Foods", "Birch & Sons", "Cedar Labs", "Elm Logistics", "Hazel Print, Ltd"),
    *("Larch Tools", "Maple Café", "Rowan Textiles", "Spruce Dental", "Willow Books"),
)


@dataclass(frozen=True)
class Turn:
    thought: str
    code: str
    status: str = "ok"
    notice: str | None = None


TURNS = (
    Turn(
        "Load the invoices, and add up quantity times price.",
        """\
import pandas as pd

invoices = pd.read_csv("/inputs/invoices.csv", parse_dates=["date"])
(invoices["quantity"] * invoices["price"]).sum()""",
        status="error",
    ),
    Turn(
        "The column is unit_price. The table is still loaded, so only the sum needs repair.",
        """\
invoices["cents"] = invoices["quantity"] * (invoices["unit_price"] * 100).round().astype(int)
print(f"Rows read: {len(invoices):,}")
print(f"Net amount: {invoices['cents'].sum() / 100:.2f}")""",
    ),
    Turn(
        "Was any invoice number used more than once? Compare every row with every other.",
        """\
invoices = invoices[["invoice_no", "customer"]]
pairs = invoices.merge(invoices, how="cross")""",
        status="out_of_memory",
    ),
    Turn(
        "That made 100 million pairs. The table has all its columns again, so try a better way.",
        """\
exceptions = invoices[invoices.duplicated("invoice_no", keep=False)].drop(columns="cents")
exceptions = exceptions.sort_values(["invoice_no", "date"])
print(f"{exceptions['invoice_no'].nunique()} invoice numbers stand on {len(exceptions)} rows")
exceptions.head(4)""",
    ),
    Turn(
        "Draw the net amount of each month.",
        f"""\
import matplotlib.pyplot as plt

monthly = invoices.groupby(invoices["date"].dt.to_period("M"))["cents"].sum() / 100
fig, ax = plt.subplots(figsize=(8, 3.2), layout="constrained")
ax.bar(monthly.index.strftime("%b"), monthly)
ax.set_title("Net amount by month")
ax.yaxis.set_major_formatter("{{x:,.0f}}")
fig.savefig("{CHART}")""",
    ),
    Turn(
        "Add each customer's region, and sum by that.",
        """\
regions = pd.DataFrame({"customer": sorted(set(invoices["customer"]))[:-1]})
regions["region"] = ["North", "South", "West"] * 3
invoices.merge(regions, on="customer").groupby("region")["cents"].sum() / 100""",
        notice="rows_dropped",
    ),
    Turn(
        "Hand over the rows that need a person.",
        f"""exceptions.to_csv("{EXCEPTIONS}", index=False, float_format="%.2f")""",
    ),
)


def make_invoices() -> bytes:
    """Always the same. Some are credit notes, and some reuse an earlier number."""
    chance, text = random.Random(_SEED), io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(("invoice_no", "date", "customer", "quantity", "unit_price"))
    for row in range(ROWS):
        number = row - chance.randint(1, 50) if row > 50 and chance.random() < 0.004 else row
        day = date(2025, 1, 1) + timedelta(days=int(365 * (row / ROWS) ** 0.8))
        quantity = chance.randint(1, 12) * (-1 if chance.random() < 0.03 else 1)
        price = Decimal(chance.randint(150, 9000)).scaleb(-2)
        table.writerow((f"INV-{number + 1:05}", day, chance.choice(_CUSTOMERS), quantity, price))
    return text.getvalue().encode()


def rows_of(table: bytes) -> list[list[str]]:
    return sorted(list(csv.reader(io.StringIO(table.decode())))[1:])


def net_amount(invoices: bytes) -> Decimal:
    return sum((Decimal(row[3]) * Decimal(row[4]) for row in rows_of(invoices)), Decimal())


def repeated_rows(invoices: bytes) -> list[list[str]]:
    rows = rows_of(invoices)
    uses = Counter(row[0] for row in rows)
    return [row for row in rows if uses[row[0]] > 1]
