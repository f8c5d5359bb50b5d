from pathlib import Path

import kernelgateway

with kernelgateway.connect() as conversation:
    conversation.upload("invoices.csv")
    result = conversation.run(Path("invoice_cell.py").read_text())
    print(result.text)
    conversation.download("duplicates.csv", "out")
    conversation.notebook("out/audit.ipynb")
