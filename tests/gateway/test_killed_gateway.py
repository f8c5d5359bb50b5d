import json
import signal

import pytest

from kernelgateway.evidence.verify import verify
from tests.served import Served, survivors
from tests.talks import engine, require_gvisor

IN_FLIGHT = "open('out.txt', 'w').write('partial'); print('go'); import time; time.sleep(99)"


@pytest.mark.parametrize(
    ("backend", "ending", "status"),
    [
        ("local", signal.SIGKILL, "crashed"),
        ("local", signal.SIGTERM, "interrupted"),
        pytest.param("docker", signal.SIGKILL, "crashed", marks=pytest.mark.slow),
        pytest.param("gvisor", signal.SIGKILL, "crashed", marks=pytest.mark.slow),
    ],
)
def test_a_conversation_outlives_its_gateway_and_no_sandbox_does(tmp_path, backend, ending, status):
    if backend == "docker":
        engine().thing.close()
    elif backend == "gvisor":
        require_gvisor()
    profile = {"pool": 0, "preload": [], "limits.quiet_seconds": 3600}
    with Served(backend, tmp_path, profile, shutdown_seconds=0) as gateway:
        http = gateway.client()
        at = "/v1/conversations/" + http.post("/v1/conversations", json={}).json()["id"]
        http.put(f"{at}/inputs/in.txt", content=b"in").raise_for_status()
        http.post(f"{at}/cells", json={"code": "x = open('out.txt', 'w').write('out')"})

        request = {"json": {"code": IN_FLIGHT}, "headers": {"Idempotency-Key": "once"}}
        streaming = {"Accept": "text/event-stream", **request["headers"]}
        with http.stream("POST", f"{at}/cells", json=request["json"], headers=streaming) as reply:
            lines = reply.iter_lines()
            assert next(line for line in lines if '"go' in line)
            running = gateway.processes()
            gateway.process.send_signal(ending)
            gateway.process.communicate(timeout=60)
        assert len(running) > 3
        assert survivors(running) == []

        gateway.start()
        in_flight = http.post(f"{at}/cells", **request).json()
        code = "open('/inputs/in.txt').read(), open('out.txt').read(), 'x' in globals()"
        following = http.post(f"{at}/cells", json={"code": code}).json()
        notebook = http.get(f"{at}/notebook").content

    assert in_flight["status"] == status
    saved = status != "crashed"
    assert following["value"] == f"('in', 'out', {saved})"
    assert following["variables"] == ("restored" if saved else "lost")
    assert saved or all("x (cell 1)" in each["text"] for each in (in_flight, following))
    assert verify(notebook, keys=[]).entries
    cells = [cell for cell in json.loads(notebook)["cells"] if cell["cell_type"] == "code"]
    assert [cell["id"] for cell in cells[1:]] == [in_flight["id"], following["id"]]
    assert gateway.leftovers() == []
