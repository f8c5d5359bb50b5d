"""Features through each interface on `local`, at a usual size and at ten times that."""

import contextlib
import os
import re
import secrets
import shutil
import subprocess
import sys
from functools import partial

import anyio.from_thread
import httpx
import mcp
from playwright.sync_api import sync_playwright

import kernelgateway
from tests.benchmarks import analyses
from tests.benchmarks.kernels import Kernel
from tests.benchmarks.measures import median, row, settle, table, timed
from tests.served import Served

COMMAND = [sys.executable, "-m", "kernelgateway"]
SIZES = (1, 10)
WRITE = "open('out.txt', 'w').write('x' * {} * 40_000);"


def csv(size):
    """10,000 rows for each unit of `size`."""
    head, _, rows = analyses.content("sales.csv").partition(b"\n")
    return head + b"\n" + rows * size


def checked(method, *arguments, **options):
    return method(*arguments, **options).raise_for_status()


# Each interface gives functions that run a cell, upload a file, and read out.txt.


@contextlib.contextmanager
def sdk(server):
    with kernelgateway.connect(server.url, token=server.token) as conversation:
        yield (
            lambda code: conversation.run(code).stdout,
            lambda data: conversation.upload(data, "t.csv"),
            lambda: conversation.read("out.txt"),
        )


@contextlib.contextmanager
def rest(server):
    with server.client() as http:
        at = "/v1/conversations/" + http.post("/v1/conversations", json={}).json()["id"]
        yield (
            lambda code: checked(http.post, f"{at}/cells", json={"code": code}).json()["stdout"],
            lambda data: checked(http.put, f"{at}/inputs/t.csv", content=data),
            partial(checked, http.get, f"{at}/artifacts/out.txt"),
        )


@contextlib.contextmanager
def e2b(server):
    with server.client() as http:
        http.headers = {"X-API-Key": server.token}
        http.headers["E2b-Sandbox-Id"] = http.post("/v2/sandboxes", json={}).json()["sandboxID"]
        yield (
            lambda code: checked(http.post, "/execute", json={"code": code}).text,
            lambda data: checked(http.post, "/files", params={"path": "t.csv"}, content=data),
            partial(checked, http.get, "/files", params={"path": "/outputs/out.txt"}),
        )


@contextlib.contextmanager
def open_webui(server):
    with server.client() as http:
        http.base_url = f"{server.url}/open-webui"
        http.headers.update({"X-User-Id": "user", "X-Session-Id": secrets.token_hex(8)})
        upload = partial(checked, http.post, "/files/upload", params={"directory": "/"})
        yield (
            lambda code: checked(http.post, "/run_command", json={"code": code}).text,
            lambda data: upload(files={"file": ("t.csv", data)}),
            partial(checked, http.get, "/files/view", params={"path": "/outputs/out.txt"}),
        )


@contextlib.contextmanager
def mcp_over_stdio(server):
    program = mcp.StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp"], env=remote(server)
    )
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(mcp.Client(program)) as client,
    ):

        def call(tool, **arguments):
            result = portal.call(client.call_tool, tool, arguments)
            assert not result.is_error, result
            return result.content[0].text

        yield (
            lambda code: call("execute_python", code=code),
            lambda data: call("add_input", name="t.csv", text=data.decode()),
            partial(call, "read_artifact", name="out.txt"),
        )


INTERFACES = {"SDK": sdk, "REST": rest, "MCP": mcp_over_stdio, "E2B": e2b, "Open WebUI": open_webui}


def remote(server):
    return os.environ | {"KERNELGATEWAY_URL": server.url, "KERNELGATEWAY_TOKEN": server.token}


def typical(work, *arguments, times=5):
    return f"{median(timed(work, *arguments)[0] for _ in range(times)) * 1000:,.0f}"


def each_interface(server):
    table("ms", "a cell that prints 1; 10 kB", "upload of 10,000; 100,000 rows", "40; 400 kB file")
    for name, interface in INTERFACES.items():
        with interface(server) as (run, upload, read):
            assert "42" in run("print(6 * 7)")
            settle()
            cells = [typical(run, f"print('x' * {size}000)", times=15) for size in SIZES]
            uploads = [typical(upload, csv(size)) for size in SIZES]
            reads = []
            for size in SIZES:
                run(WRITE.format(size))
                reads.append(typical(read))
        row(name, *map("; ".join, (cells, uploads, reads)))


def command(*arguments, environment=None):
    words = [*COMMAND, *map(str, arguments)]
    subprocess.run(words, env=environment, check=True, capture_output=True)


@contextlib.contextmanager
def review_pages(server):
    arguments = [*COMMAND, "review", "--no-browser", "--copies", server.folder / "copies"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(arguments, env=remote(server), **options) as process:
        try:
            line = process.stdout.readline()
            origin, token = re.search(r"(http://[^/]+)\S+token=(\w+)", line).groups()
            headers = {"Authorization": f"token {token}"}
            with httpx.Client(base_url=origin, headers=headers, timeout=300) as http:
                yield http
        finally:
            process.terminate()


@contextlib.contextmanager
def browser_tab(pages):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(base_url=str(pages.base_url))
        tab.goto(f"/review?token={pages.headers['Authorization'].split()[1]}")
        yield tab
        browser.close()


def open_record(tab, path):
    tab.goto(path)
    tab.locator(".jp-MainAreaWidget .alert:visible").first.wait_for(timeout=45_000)


def features(server, pages, size):
    """Gives each feature's name with its work, which may need that of the one before."""
    folder = server.folder / f"files-{size}"
    folder.mkdir()
    for number in range(100 * size - 1):
        (folder / f"{number}.csv").write_text(f"account,amount\n{number},1.50\n")
    with kernelgateway.connect(server.url, token=server.token) as conversation:
        yield "upload a folder of 100 tiny tables", partial(conversation.upload, folder)
        conversation.upload(csv(size), "t.csv")
        yield "`describe` 10,000 rows", partial(conversation.operate, "describe", input="t.csv")
        files = f"for n in range({10 * size}): open(f'{{n}}.txt', 'w').write(str(n))"
        yield "a cell that writes 10 files", partial(conversation.run, files)

    with Kernel(server) as kernel, server.client() as http:
        for number in range(300 * size):
            kernel.run(f"total = {number} * 7.25; print(total)")
        at, notebook = f"/v1/conversations/{kernel.id}", server.folder / "record.ipynb"
        message = {"role": "assistant", "text": "The total is 2,167.75."}
        yield (
            "check a figure in 300 cells",
            partial(checked, http.post, f"{at}/messages", json=message),
        )
        yield "export them", lambda: notebook.write_bytes(http.get(f"{at}/notebook").content)
        yield "`verify` them", partial(command, "verify", notebook, "--consistency-only")
        found = pages.get("/review", params={"search": kernel.id}).text
        path = re.search(f'href="/lab/tree/([^"]*{kernel.id}/record[^"]*)', found)[1]
        with browser_tab(pages) as tab:
            yield "open their record in Chromium", partial(open_record, tab, f"/lab/tree/{path}")


def each_feature(server):
    table("feature", "takes", "at ten times the size")
    seconds = {}
    with review_pages(server) as pages:
        for size in SIZES:
            for name, work in features(server, pages, size):
                settle()
                seconds.setdefault(name, []).append(f"{timed(work)[0]:.2f} s")
    for name, figures in seconds.items():
        row(name, *figures)


def commands(server):
    table("command", "ms")
    (script := server.folder / "one.py").write_text("print(1)")
    embedded = ["--backend", "local", "--data-dir", server.folder / "embedded"]
    row("`--help`", typical(command, "--help"))
    row("`run` of `print(1)`", typical(command, "run", script, *embedded))
    on_a_gateway = partial(command, environment=remote(server))
    row("the same with `--url`", typical(on_a_gateway, "run", script, "--url", server.url))


def main(_, new_folder):
    with Served("local", new_folder()) as server:
        settle()
        for measure in (each_interface, each_feature, commands):
            measure(server)
