import os
import subprocess
import sys
import threading

import pytest

import kernelgateway
from kernelgateway.client import Invalid, Unavailable
from kernelgateway.evidence.verify import verify

# It starts two gateways at once, inside a running loop, and forgets to close one.
PROGRAM = """
import asyncio, sys, threading, kernelgateway

async def main():
    # The port and the token are those of a `serve` that shares these settings.
    second = kernelgateway.AsyncClient(config={"port": 1, "token": "for-serve"})
    starting = asyncio.create_task(second.start())
    await asyncio.sleep(0.01)
    first = kernelgateway.connect(data_dir=sys.argv[1])
    async with second, await starting as other:
        assert first.run("x = 1").ok
        assert (await other.run("'x' in dir()")).value == "False"
    names = [thread.name for thread in threading.enumerate()]
    assert names.count("kernelgateway-embedded") == 1, names
    print(first.id, other.id, second.data_dir)

asyncio.run(main())
"""


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("kernelgateway")}


def test_two_start_at_once_beside_serve_and_end_their_records_closed_or_not(gateway, no_gateway):
    command = [sys.executable, "-W", "error", "-c", PROGRAM, gateway.data_dir]
    environment = {**os.environ, "KERNELGATEWAY_DATA_DIR": str(gateway.data_dir)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    *ids, folder = done.stdout.split()
    notebooks = [next(gateway.data_dir.glob(f"embedded/*/notebooks/*/{id}.ipynb")) for id in ids]
    assert sorted(path.parts[-4] for path in notebooks) == ["1", "2"]
    assert notebooks[1].is_relative_to(folder)
    key = gateway.http.get("/v1/signing-key").content
    assert all(verify(path.read_bytes(), keys=[key]).ended for path in notebooks)


def test_a_start_that_fails_says_why_and_leaves_no_thread(no_gateway, tmp_path):
    before = our_threads()
    with pytest.raises(Invalid, match="colour: no such setting"):
        kernelgateway.connect(config={"colour": "red"})
    with pytest.raises(Invalid, match=r"missing\.toml"):
        kernelgateway.connect(config=tmp_path / "missing.toml")
    no_gateway.write_text("a file")
    with pytest.raises(Unavailable, match="data folder"):
        kernelgateway.connect()
    assert our_threads() == before
