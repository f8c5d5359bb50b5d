"""The invoice job with an exchange rate. The gateway holds the provider's key, not the sandbox."""

from pathlib import Path

import kernelgateway

CONVERT = """
reply = tools.exchange_rate(base="GBP", quote="EUR")
print(reply)
print(f"Net amount in euros: {net * Decimal(reply['rate']):.2f}")
"""

with kernelgateway.connect(config="exchange_rate.toml") as conversation:
    conversation.upload("invoices.csv")
    print(conversation.run(Path("invoice_cell.py").read_text()).text)
    print(conversation.run(CONVERT).text)
    conversation.notebook("out/audit.ipynb")
