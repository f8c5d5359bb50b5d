"""A real server in a thread, and the fixtures that share one."""

import asyncio
import fnmatch
import os
import secrets
import tempfile
import threading
from concurrent.futures import Future
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import pytest

from kernelgateway.access.tokens import Tokens
from kernelgateway.server.app import new_loop, serving
from kernelgateway.settings import Settings
from tests.talks import without_background_work

_PROFILES = {
    "default": {"pool": 2},
    "small": {"limits": {"wall_seconds": 7, "memory_bytes": "300MiB", "input_bytes": 1000}},
    "careful": {"policy": {"rules": {"every_cell": "approve"}}},
    "tables": {"operations_only": True},
    "open": {
        "allow_processes": True,
        "egress": {"allow": ["http://127.0.0.1:9/public/"]},
        "tools": {
            "shorten": {
                "description": "Shortens a text.",
                "entry_point": "textwrap:shorten",
                "arguments": {"text": "string", "width": "integer"},
            }
        },
    },
}


class RunningGateway:
    """`with RunningGateway({"max_queued_cells": 1}) as gateway`; settings may be keywords too.

    By default: the local backend, a free port, a temporary data folder, a token with every role,
    and one warm sandbox for the default profile and none for the others. Quiet saves and
    preloading are on only `as_shipped`.
    """

    def __init__(self, settings=None, *, as_shipped=False, **more):
        self._cleanup = ExitStack()
        defaults = {"backend": "local", "port": 0, "token": secrets.token_urlsafe(24)}
        values = {**defaults, **(settings or {}), **more}
        if "data_dir" not in values:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="gateway-"))
            values["data_dir"] = Path(folder) / "data"
        adapt = dict if as_shipped else without_background_work
        values["profiles"] = {
            name: adapt({"pool": int(name == "default"), **profile})
            for name, profile in {"default": {}, **values.get("profiles", {})}.items()
        }
        self.settings = Settings.model_validate(values)
        self.data_dir = self.settings.data_dir
        self.token = values["token"]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        with self._cleanup:
            self.stop()

    def nameless_files(self):
        """Those that it has open in its data folder, as it has a bundle while it sends it."""
        targets = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        return fnmatch.filter(targets, f"{self.data_dir}/* (deleted)")

    def start(self):
        """After `stop`, this starts it again on the same data folder and a new port."""
        started, self._stopped = Future(), Future()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            async with serving(self.settings) as server:
                started.set_result(server)
                await self._stop.wait()

        def run():
            try:
                with asyncio.Runner(loop_factory=new_loop) as runner:
                    runner.run(serve())
                self._stopped.set_result(None)
            except BaseException as error:
                (self._stopped if started.done() else started).set_exception(error)

        threading.Thread(target=run, name="gateway", daemon=True).start()
        self.server = started.result()
        self.url = self.server.url
        self.token = self.token or self.server.first_token
        self.http = self.client(self.token)
        return self

    def stop(self, wait=True):
        if not self._stopped.done() and not self._stop.is_set():
            self._loop.call_soon_threadsafe(self._stop.set)
        if wait:
            self._stopped.result(timeout=120)

    def client(self, token=None):
        """An httpx client for this gateway, with that token or none."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Loading the certificate authorities would take most of a short test's time.
        verify = self.url.startswith("https")
        return self._cleanup.enter_context(
            httpx.Client(
                base_url=self.url, headers=headers, timeout=120, trust_env=False, verify=verify
            )
        )

    def make_token(self, name, roles, tenant="default", application="default", **limits):
        """By default, it shares the conversations of the gateway's own token."""
        with closing(Tokens(self.data_dir)) as tokens:
            return tokens.create(name, tenant, roles, application=application, **limits)

    def files_named(self, pattern):
        """In the data folder. `rglob` would fail if a sandbox's folder went away meanwhile."""
        return [
            Path(folder, name)
            for folder, folders, files in os.walk(self.data_dir)
            for name in fnmatch.filter(folders + files, pattern)
        ]

    def call(self, coroutine):
        """Run a coroutine on the server's loop, to reach `server.gateway`."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(timeout=120)


@pytest.fixture(scope="session")
def gateway():
    """Shared by all tests: end the conversations that you start, and give tokens unique names."""
    with RunningGateway(profiles=_PROFILES) as running:
        yield running
