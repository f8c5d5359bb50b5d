import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from urllib.parse import unquote

import httpx
import pytest
from playwright.async_api import async_playwright, expect

from tests.components import missing

expect.set_options(timeout=60_000)


@dataclass
class Review:
    process: subprocess.Popen
    url: str
    origin: str
    token: str
    http: httpx.Client

    def folder(self, conversation):
        """Its path in JupyterLab, as the start page links to it."""
        page = self.http.get("/review", params={"search": conversation}).text
        return unquote(re.search(f'href="/lab/tree/([^"]*{conversation})/record', page)[1])

    def stop(self):
        """Gives the exit code, as after Ctrl-C."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(timeout=60)


@contextlib.contextmanager
def _reviewing(*arguments, **variables):
    command = [
        sys.executable,
        "-m",
        "kernelgateway",
        "review",
        "--no-browser",
        *map(str, arguments),
    ]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, text=True, **pipes) as process:
        try:
            found = re.search(r"(http://[^/]+)\S+token=(\w+)", process.stdout.readline())
            assert found, "review did not start"
            url, origin, token = found[0], *found.groups()
            headers = {"Authorization": f"token {token}"}
            with httpx.Client(
                base_url=origin, headers=headers, timeout=60, trust_env=False, verify=False
            ) as http:
                yield Review(process, url, origin, token, http)
        finally:
            process.terminate()


@pytest.fixture(scope="session")
def reviewing():
    """Runs the real command for the length of a `with` block."""
    return _reviewing


@pytest.fixture(scope="module")
async def start(review):
    """The start page in Chromium. JupyterLab opens in a second tab of its `context`."""
    if not shutil.which("chromium"):
        missing("chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        context = await browser.new_context(viewport={"width": 1400, "height": 800})
        context.set_default_timeout(60_000)
        asked = []
        context.on("request", lambda request: asked.append(request.url))
        page = await context.new_page()
        await page.goto(review.url)
        yield page
        await browser.close()
    ours = (review.origin, f"blob:{review.origin}", "data:")
    assert [url for url in asked if not url.startswith(ours)] == []
