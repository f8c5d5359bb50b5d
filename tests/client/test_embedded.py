import asyncio
import subprocess
import sys
import threading

import pytest

import kernelgateway
from kernelgateway.audit.record import Record
from kernelgateway.audit.verify import verify
from kernelgateway.client import Invalid, Unavailable


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("kernelgateway")}


async def test_two_start_at_once_in_a_running_loop_and_leave_the_data_folder_free(no_gateway):
    before = our_threads()
    # The port and the token are those of a `serve` that shares these settings.
    second = kernelgateway.AsyncClient(config={"port": 1, "token": "for-serve"})
    starting = asyncio.create_task(second.start())
    await asyncio.sleep(0.01)
    with kernelgateway.connect() as first:
        async with second, await starting as other:
            assert first.run("x = 1").ok
            assert (await other.run("'x' in dir()")).value == "False"
            serving = Record(no_gateway)
            await serving.close()
    assert our_threads() == before
    notebooks = sorted(no_gateway.glob("embedded/*/notebooks/*/*.ipynb"))
    assert [path.parts[-4] for path in notebooks] == ["1", "2"]
    assert second.data_dir in notebooks[0].parents or second.data_dir in notebooks[1].parents
    for path in notebooks:
        assert verify(path.read_bytes(), keys=[serving.public_key_pem]).ended


def test_a_program_that_forgets_to_close_still_ends_its_record_beside_serve(profiled, no_gateway):
    code = (
        "import kernelgateway, sys\n"
        "conversation = kernelgateway.connect(data_dir=sys.argv[1])\n"
        "print(conversation.id, conversation.run('6 * 7').value)"
    )
    command = [sys.executable, "-W", "error", "-c", code, profiled.data_dir]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    id, value = done.stdout.split()
    [notebook] = profiled.data_dir.glob(f"embedded/1/notebooks/*/{id}.ipynb")
    key = profiled.http.get("/v1/signing-key").content
    assert value == "42"
    assert verify(notebook.read_bytes(), keys=[key]).ended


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
