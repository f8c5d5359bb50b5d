"""Real clients, unmodified. Each shows kept state, an error, a chart and a timeout."""

import base64
import functools
import os
import re
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from autogen_core import CancellationToken
from autogen_core.code_executor import CodeBlock
from autogen_ext.code_executors.docker_jupyter import DockerJupyterCodeExecutor
from autogen_ext.code_executors.docker_jupyter._jupyter_server import JupyterConnectionInfo
from jupyter_kernel_client import JupyterKernelClient

from kernelgateway.conversation.cell import CellState
from tests.server.jupyter.sockets import CHART, ENDLESS, PNG, Socket

MANUAL = Path(__file__).parents[3] / "docs" / "jupyter.md"
# On closing, it often waits this long for a thread of its own.
KernelClient = functools.partial(JupyterKernelClient, client_kwargs={"timeout": 2})


@pytest.fixture
def hasty(jupyter, request, monkeypatch):
    """Only the endless cell has a short limit. On a busy machine, a first chart takes seconds."""
    new, token = CellState.new, jupyter.make_token(request.node.originalname, ["agent"])

    def new_cell(caller, asked, limits):
        return new(caller, replace(asked, timeout=1) if ENDLESS in asked.code else asked, limits)

    monkeypatch.setattr(CellState, "new", new_cell)
    return SimpleNamespace(url=jupyter.url, token=token, http=jupyter.client(token))


async def test_autogen(hasty, tmp_path):
    url = httpx.URL(hasty.url)
    connection = JupyterConnectionInfo(url.host, False, url.port, hasty.token)
    async with DockerJupyterCodeExecutor(connection, output_dir=tmp_path) as executor:

        async def run(code):
            blocks = [CodeBlock(code, "python")]
            return await executor.execute_code_blocks(blocks, CancellationToken())

        await run("x = 41")
        assert (await run("print(x + 1)")).output == "42\n"
        failed = await run("1 / 0")
        assert failed.exit_code == 1 and "ZeroDivisionError" in failed.output
        assert (await run(CHART)).output_files[0].read_bytes().startswith(PNG)
        stopped = await run(ENDLESS)
        assert stopped.exit_code == 1 and "wall-clock limit of 1 s" in stopped.output
        assert (await run("x")).output == "41"
        await executor.restart()
        assert "NameError" in (await run("x")).output
    assert hasty.http.get("/api/kernels").json() == []


def test_jupyter_kernel_client(hasty):
    with KernelClient(server_url=hasty.url, token=hasty.token) as kernel:
        kernel.execute("x = 41")
        assert kernel.execute("print(x + 1)")["outputs"][0]["text"] == "42\n"
        failed = kernel.execute("1 / 0")
        assert (failed["status"], failed["outputs"][0]["ename"]) == ("error", "ZeroDivisionError")
        (chart,) = kernel.execute(CHART)["outputs"]
        assert base64.b64decode(chart["data"]["image/png"]).startswith(PNG)
        stopped = kernel.execute(ENDLESS)
        assert (stopped["status"], stopped["outputs"][-1]["ename"]) == ("error", "TimeoutError")
        assert kernel.execute("x")["outputs"][0]["data"] == {"text/plain": "41"}
    assert hasty.http.get("/api/kernels").json() == []


@pytest.fixture
def jupyter_server(hasty, tmp_path):
    folders = {f"JUPYTER_{name}_DIR": str(tmp_path) for name in ("CONFIG", "DATA", "RUNTIME")}
    log = tmp_path / "log"
    with log.open("w") as output:
        server = subprocess.Popen(
            [
                *(sys.executable, "-m", "jupyter_server", f"--gateway-url={hasty.url}"),
                *("--ip=127.0.0.1", "--port=0", "--allow-root", "--IdentityProvider.token=lab"),
                f"--ServerApp.root_dir={tmp_path}",
            ],
            env=os.environ | folders | {"JUPYTER_GATEWAY_AUTH_TOKEN": hasty.token},
            stdin=subprocess.DEVNULL,
            stderr=output,
        )
    try:
        while not (found := re.search(r"(http://127.0.0.1:\d+)/\?token", log.read_text())):
            assert server.poll() is None, log.read_text()
            time.sleep(0.05)
        transport = httpx.HTTPTransport(retries=5, verify=False)
        headers = {"Authorization": "token lab"}
        with httpx.Client(
            base_url=found[1], headers=headers, transport=transport, timeout=60
        ) as http:
            yield found[1], http
    finally:
        server.terminate()
        server.wait()


def test_jupyter_server_with_a_gateway_url(hasty, jupyter_server):
    url, http = jupyter_server
    assert "python3" in http.get("/api/kernelspecs").json()["kernelspecs"]
    wanted = {"path": "a.ipynb", "type": "notebook", "kernel": {"name": "python3"}}
    session = http.post("/api/sessions", json=wanted).json()
    kernel = session["kernel"]["id"]
    with Socket(url, kernel, "lab") as socket:
        socket.run("x = 41")
        assert socket.run("x + 1").value == "42"
        assert socket.run("1 / 0").error["ename"] == "ZeroDivisionError"
        (chart,) = socket.run(CHART).all("display_data")
        assert base64.b64decode(chart["data"]["image/png"]).startswith(PNG)
        assert socket.run(ENDLESS).error["ename"] == "TimeoutError"
        assert [model["id"] for model in http.get("/api/kernels").json()] == [kernel]
        assert http.post(f"/api/kernels/{kernel}/restart").status_code == 200
        assert socket.run("x").error["ename"] == "NameError"
    assert http.delete(f"/api/sessions/{session['id']}").status_code == 204
    assert hasty.http.get(f"/v1/conversations/{kernel}").json()["state"] == "ended"


def test_the_manuals_example_runs(hasty, monkeypatch, capsys):
    code, printed = re.search(
        r"```python\n(.*?)```\s+```text\n(.*?)```", MANUAL.read_text(), re.DOTALL
    ).groups()
    monkeypatch.setenv("KERNELGATEWAY_URL", hasty.url)
    monkeypatch.setenv("KERNELGATEWAY_TOKEN", hasty.token)
    monkeypatch.setattr("jupyter_kernel_client.JupyterKernelClient", KernelClient)
    exec(code, {})
    assert capsys.readouterr().out == printed
