"""Writes the fixtures of the present format: `python -m tests.evidence.make_fixtures [FOLDER]`.

Run it once, when the format is released. It overwrites nothing, since fixtures never change.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import nbformat

from kernelgateway.evidence.chain import FORMAT
from kernelgateway.record.folder.backup import backup
from tests.evidence import sample as s
from tests.gateways import RunningGateway

JOB = """
import pandas as pd
total = float(pd.read_csv('/inputs/invoices.csv')['amount'].sum())
open('total.txt', 'w').write(str(total))
"""


def converse(gateway):
    """Gives the route of each conversation, by the name of its notebook."""
    http = gateway.client(token := gateway.make_token("agent", ["agent", "reviewer"], "acme"))

    def post(path, **body):
        return http.post(path, json=body).raise_for_status().json()

    gateway.call(s.record_everything(gateway.server.gateway.record))
    at = "/v1/conversations/" + post("/v1/conversations", key="chat-1", user="user-1")["id"]
    http.put(f"{at}/inputs/invoices.csv", content=s.INVOICES).raise_for_status()
    assert post(f"{at}/cells", code=JOB)["status"] == "ok"
    fork = "/v1/conversations/" + post(f"{at}/fork")["id"]
    http.delete(fork).raise_for_status()
    return token, {"sample": "/v1/conversations/sample", "open": at, "fork": fork}


def make(target):
    if target.exists():
        sys.exit(f"{target} exists.")
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made")
        with RunningGateway(profiles={"default": {"pool": 0}}) as gateway:
            token, routes = converse(gateway)
            gateway.stop()  # which is the open conversation's last event
            backup(gateway.data_dir, made / "data")
            http = gateway.start().client(token)
            for name, route in routes.items():
                notebook = http.get(f"{route}/notebook").raise_for_status().content
                (made / f"{name}.ipynb").write_bytes(notebook)
        nbformat.write(nbformat.read(made / "sample.ipynb", 4), made / "saved-by-nbformat.ipynb")
        (made / "token.txt").write_text(f"{token}\n")
        (made / "data/signing-key.pem").unlink()
        shutil.move(made, target)


if __name__ == "__main__":
    make(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / f"format-{FORMAT}")
