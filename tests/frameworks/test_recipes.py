"""The manual's recipes, on the real frameworks, with a scripted model on loopback."""

import contextlib
import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler

import pytest

from tests import environments
from tests.cli.commands import documented
from tests.client.proxy import listening
from tests.mcp.clients import COMMAND

DOCS = environments.ROOT / "docs"
PAGE = (DOCS / "frameworks.md").read_text()
# Each environment's script, and its heading in the manual.
RECIPES = {
    "langchain": ("chat_langchain.py", "LangChain"),
    "pydantic-ai": ("chat_pydantic_ai.py", "pydantic-ai"),
    "openai-agents": ("chat_openai_agents.py", "OpenAI Agents"),
    "vercel-ai": ("chat_vercel_ai.mjs", "Vercel AI SDK"),
}
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}
# What the model does at each request: it sends a cell, or at None ends its turn.
STEPS = [
    "open('invoices.csv')",
    "import pandas as pd; df = pd.read_csv('/inputs/invoices.csv'); df['Amount']",
    "import time; time.sleep(7); df['Net'] = df.Quantity * df.UnitPrice\n"
    "print(f'{df.Net.sum():.2f} pounds')",
    None,
    "totals = df.groupby('Country').Net.sum().round(2); totals.plot.bar(figsize=(3, 2))\n"
    "totals.to_csv('by country.csv'); print(f'{totals.sum():.2f} pounds')",
    None,
]


def scripted_model(requests):
    """OpenAI's Responses API. An answer repeats the figure in the last result."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            step = len(requests)
            requests.append(request)
            if code := STEPS[step]:
                item = {"type": "function_call", "id": f"fc_{step}", "call_id": f"call_{step}"}
                item |= {"name": "execute_python", "arguments": json.dumps({"code": code})}
            else:
                figure = re.findall(r"[\d.]+ pounds", json.dumps(request["input"][-1]))[:1]
                said = {"type": "output_text", "text": f"It is {figure}.", "annotations": []}
                item = {"type": "message", "id": f"msg_{step}", "role": "assistant"}
                item["content"] = [said]
            reply = {"id": f"resp_{step}", "object": "response", "created_at": 1, "model": "m"}
            reply |= {"status": "completed", "output": [item | {"status": "completed"}]}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    return Model


@contextlib.contextmanager
def documented_mcp_server(variables):
    (command,) = documented("mcp")
    arguments = [word.replace("8889", "0") for word in command]
    with subprocess.Popen(
        [COMMAND, *arguments], env=variables, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            said = server.stderr.readline()
            assert said.startswith("Serving MCP at"), said
            yield said.split()[-1]
        finally:
            server.terminate()
            server.communicate()


@pytest.fixture(scope="module")
def chats(gateway, tmp_path_factory):
    """All four run side by side, as one user's chats on one gateway."""
    token = gateway.make_token("frameworks", ["agent"])
    variables = environments.variables(KERNELGATEWAY_URL=gateway.url, KERNELGATEWAY_TOKEN=token)

    def chat(name, folder, mcp_url):
        script, requests = RECIPES[name][0], []
        shutil.copy(DOCS / "examples/invoices.csv", folder)
        source = (DOCS / "examples" / script).read_text()
        (folder / script).write_text(source.replace("http://127.0.0.1:8889/mcp", mcp_url))
        with listening(scripted_model(requests)) as url:
            model = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "scripted"}
            done = subprocess.run(
                [*environments.command(name, script, folder), "gpt-5", name, "u-7"],
                cwd=folder,
                env=variables | model | NO_TELEMETRY,
                capture_output=True,
                text=True,
                timeout=280,
            )
        return done, requests, folder

    with documented_mcp_server(variables) as url, ThreadPoolExecutor(len(RECIPES)) as threads:
        yield {n: threads.submit(chat, n, tmp_path_factory.mktemp(n), url) for n in RECIPES}


@pytest.mark.frameworks
@pytest.mark.parametrize("name", RECIPES)
def test_a_chat_of_two_turns_keeps_its_variables_and_files(gateway, chats, name):
    done, requests, folder = chats[name].result()
    assert done.returncode == 0, done.stderr
    assert done.stdout == "It is ['350.84 pounds'].\n" * 2

    [tool] = requests[0]["tools"]
    assert "/inputs/invoices.csv" in tool["description"] and "UnitPrice" in tool["description"]
    results = [request["input"][-1] for request in requests]
    assert "FileNotFoundError" in json.dumps(results[1]) and "KeyError" in json.dumps(results[2])
    [picture] = [part for part in results[5]["output"] if part["type"] == "input_image"]
    assert picture["image_url"].startswith("data:image/png;base64,iVBORw0KGgo")
    assert "What is the net amount?" in json.dumps(requests[5]["input"])
    assert (folder / "out/files/by country.csv").read_text().startswith("Country,Net\n")

    [info] = gateway.http.get("/v1/conversations", params={"key": name}).json()["conversations"]
    assert (info["user"], info["cells"], info["ended"]) == ("u-7", 4, None)
    gateway.http.delete(f"/v1/conversations/{info['id']}")


def lines_under(heading):
    code = re.search(f"## {heading}\n.*?```\\w+\n(.*?)```", PAGE, re.DOTALL)[1]
    return [line.strip() for line in code.splitlines() if line.strip() not in ("", "...")]


@pytest.mark.parametrize("script, heading", RECIPES.values())
def test_the_manual_quotes_each_recipe_in_ten_lines_or_fewer(script, heading):
    ours = lines_under(heading)
    ours += lines_under("Files, in Python") if script.endswith(".py") else []
    source = (DOCS / "examples" / script).read_text()
    assert set(ours) <= {line.strip() for line in source.splitlines()}
    assert len(ours) <= 10
