"""The invoice job on a profile that runs no code. Usage: python invoice_operations.py [TABLE]"""

import sys

import kernelgateway

table = sys.argv[1] if len(sys.argv) > 1 else "invoices.csv"
settings = {"profiles": {"default": {"operations_only": True}}}

with kernelgateway.connect(config=settings) as conversation:
    name = conversation.upload(table).name
    net = conversation.operate("total", input=name, columns=["Quantity", "UnitPrice"]).answer
    quantity = conversation.operate("total", input=name, columns=["Quantity"]).answer
    invoices = conversation.operate("duplicates", input=name, columns=["InvoiceNo"]).answer
    twins = conversation.operate("duplicates", input=name, output="duplicates.csv").answer
    conversation.download("duplicates.csv", "out")
    conversation.notebook("out/audit.ipynb")

print(f"Rows: {net['rows']}, of which unreadable: {net['unparseable_rows']}")
print(f"Net amount: {net['total']}")
print(f"Quantity: {quantity['total']}")
print(f"Invoices: {invoices['distinct_keys']}, on more than one row: {invoices['repeated_keys']}")
print(f"Rows with an identical twin: {twins['rows_with_twin']}, extra: {twins['extra_copies']}")
