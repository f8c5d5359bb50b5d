"""The real Open WebUI with a scripted model, in a network namespace that has only loopback."""

import contextlib
import ctypes
import json
import os
import re
import secrets
import subprocess
from http.server import BaseHTTPRequestHandler

import httpx
import yaml

from tests import environments
from tests.access.provider import free_port
from tests.components import missing
from tests.server.calls import until

COMPOSE = environments.ROOT / "extensions/kubernetes/compose.open-webui.yaml"
_NEW_NETWORK = 0x40000000
# By default it would fetch models, look for updates and send telemetry.
_ON = ("USE_SLIM_DOCKER", "OFFLINE_MODE", "BYPASS_EMBEDDING_AND_RETRIEVAL")
_OFF = (
    *("ENABLE_VERSION_UPDATE_CHECK", "ANONYMIZED_TELEMETRY", "ENABLE_OLLAMA_API"),
    *("ENABLE_PERSISTENT_CONFIG", "ENABLE_EVALUATION_ARENA_MODELS"),
    *(f"ENABLE_{what}_GENERATION" for what in ("TITLE", "TAGS", "FOLLOW_UP")),
)


@contextlib.contextmanager
def own_network():
    """Moves this thread into a new network namespace, and so all that it starts meanwhile.

    A gateway must run as a process there, since ZeroMQ's threads would stay outside.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as before:
        if libc.unshare(_NEW_NETWORK):
            missing(f"No network namespace can be made: {os.strerror(ctypes.get_errno())}.")
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), _NEW_NETWORK) == 0


def documented_connection(gateway_url, token):
    """The one setting, from the Compose file."""
    variables = yaml.safe_load(COMPOSE.read_text())["services"]["open-webui"]["environment"]
    text = variables["TERMINAL_SERVER_CONNECTIONS"].replace("http://gateway:8888", gateway_url)
    (connection,) = json.loads(re.sub(r"\$\{OPEN_WEBUI_TOKEN.*?\}", token, text))
    return connection


def scripted_model(script, requests):
    """OpenAI's Chat Completions API. `script` has, for each message of a person, the tool calls.

    A call is a name with its arguments, or a function that makes those from the last result.
    After the last call, the model repeats the first line of each result.
    """

    class Model(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer("application/json", json.dumps({"data": [{"id": "scripted"}]}))

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request)
            calls, results = [], []
            for message in request["messages"]:
                content = text_of(message)
                if message["role"] == "tool":
                    results.append(content)
                elif message["role"] == "user":
                    for said in filter(content.endswith, script):
                        calls, results = script[said], []
            if len(results) < len(calls):
                call = calls[len(results)]
                name, arguments = call(results[-1]) if callable(call) else call
                function = {"name": name, "arguments": json.dumps(arguments)}
                called = {"index": 0, "id": f"call_{len(requests)}", "function": function}
                delta, reason = {"tool_calls": [called | {"type": "function"}]}, "tool_calls"
            else:
                figures = re.findall(r"ANSWER ([^\\\n]*)", "\n".join(results))
                delta, reason = {"content": f"Done. {' '.join(figures)}"}, "stop"
            chunks = [{"delta": delta}, {"delta": {}, "finish_reason": reason}]
            events = [json.dumps({"choices": [{"index": 0, **chunk}]}) for chunk in chunks]
            self.answer("text/event-stream", "".join(f"data: {e}\n\n" for e in [*events, "[DONE]"]))

        def answer(self, kind, text):
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

    return Model


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


@contextlib.contextmanager
def open_webui(folder, model_url, connections, port=None, **more):
    """Gives its URL. Use it inside `own_network`. Its log is `folder`/log."""
    python, _ = environments.command("open-webui", "none.py", folder)
    port = port or free_port()
    variables = {
        **dict.fromkeys(_ON, "true"),
        **dict.fromkeys(_OFF, "false"),
        **{f"{api}_BASE_URL": model_url for api in ("OPENAI_API", "RAG_OPENAI_API", "OLLAMA")},
        "RAG_EMBEDDING_ENGINE": "openai",
        "DATA_DIR": str(folder),
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        # Or else the first person to sign in would be its admin.
        "WEBUI_ADMIN_EMAIL": "admin@example.com",
        "WEBUI_ADMIN_PASSWORD": secrets.token_hex(),
        "BYPASS_MODEL_ACCESS_CONTROL": "true",
        "TERMINAL_SERVER_CONNECTIONS": json.dumps(connections),
        **more,
    }
    command = [f"{os.path.dirname(python)}/open-webui", "serve", "--host", "127.0.0.1"]
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, (folder / "log").read_text()[-3000:]
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/health", trust_env=False, verify=False).is_success

    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(
            [*command, "--port", str(port)], cwd=folder, env=variables, stdout=log, stderr=log
        ) as process,
    ):
        try:
            until(is_up, 240)
            yield url
        finally:
            process.kill()


async def signed_in_page(browser, url, login):
    """`url` leads to the provider's form."""
    page = await (await browser.new_context(viewport={"width": 1280, "height": 1080})).new_page()
    page.context.set_default_timeout(60_000)
    await page.goto(url)
    await page.locator("[name=login]").fill(login)
    await page.locator("[name=password]").fill("any")
    await page.get_by_role("button", name="Sign-in").click()
    await page.get_by_role("button", name="Continue").click()
    return page


async def choose_terminal(page, name):
    await page.locator("#message-input-container").get_by_label("Terminal", exact=True).click()
    await page.get_by_role("menuitemradio", name=name).click()


async def say(page, text):
    await page.locator("#chat-input").fill(text)
    await page.locator("#send-message-button").click()
