"""The cell of the invoice job. It runs in the sandbox, and stands for what a model would write."""

from decimal import Decimal

import pandas as pd

lines = pd.read_csv("/inputs/invoices.csv", converters={"UnitPrice": Decimal})
net = (lines["Quantity"] * lines["UnitPrice"]).sum()
twins = lines[lines.duplicated(keep=False)]
twins.to_csv("duplicates.csv", index=False)
print(f"Net amount: {net}. Lines with an identical twin: {len(twins)}.")
