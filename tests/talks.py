"""Conversations on a gateway without its front ends, on any backend."""

import asyncio
import contextlib
import os
from pathlib import Path

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.docker import OWNER_LABEL, connect
from kernelgateway.settings import Settings, load_settings
from tests.components import missing

CALLER = Caller("tester", "tests", frozenset(Role))
# gVisor cannot let one fork through its filter, so its kernels have no paused copy.
WITHOUT_ROLLBACK = ("runsc", "gvisor")


def without_background_work(profile):
    """No quiet saves and no preloading, unless it asks for them.

    For tests that count events, or that start a gateway of their own. A quiet save could fall
    between any two cells, and preloading costs each gateway with a pool several seconds.
    """
    return (
        {"preload": []}
        | profile
        | {"limits": {"quiet_seconds": 3600} | dict(profile.get("limits", {}))}
    )


def settings_for(backend, data_dir, profiles=None, *, as_shipped=False, **settings):
    """`backend` may also be `runsc`. Every profile starts from the backend's own default.

    `as_shipped` leaves quiet saves and preloading on.
    """
    base = {"pool": 0, "policy": {"rules": {"subprocess": "allow"}}}
    if backend == "kubernetes":
        cluster = load_settings()
        settings["kubernetes"] = cluster.kubernetes
        base |= cluster.profiles["default"].model_dump(include={"image", "runtime"})
    elif backend == "gvisor":
        require_gvisor()
    elif backend in ("docker", "runsc"):
        with engine() as client:
            if backend == "runsc":
                if backend not in client.info()["Runtimes"]:
                    missing("the Docker engine has no runsc runtime")
                backend, base["runtime"] = "docker", "runsc"
    profiles = {name: base | own for name, own in ({"default": {}} | (profiles or {})).items()}
    if not as_shipped:
        profiles = {name: without_background_work(profile) for name, profile in profiles.items()}
    return Settings(backend=backend, data_dir=data_dir, profiles=profiles, **settings)


def require_gvisor():
    """The runsc on PATH, if it will do. `.ci/fetch-runsc` gets one."""
    from kernelgateway.sandbox.gvisor.runsc import Runsc, check_rights

    try:
        check_rights()
        return Runsc.find("runsc").path
    except Unavailable as error:
        missing(error.message)


def engine():
    try:
        return contextlib.closing(connect())
    except Unavailable as error:
        missing(error.message)


def engine_holds(owner):
    """The containers and volumes of one data folder."""
    ours = {"label": f"{OWNER_LABEL}={owner}"}
    with engine() as client:
        containers = client.api.containers(all=True, filters=ours)
        volumes = client.api.volumes(ours)["Volumes"] or []
    return [found["Names"][0] for found in containers] + [found["Name"] for found in volumes]


def cgroups_of(pid):
    from kernelgateway.sandbox.cgroups import find_parents

    parents = find_parents()
    folders = parents.folders if parents else ()
    return [found for folder in folders for found in folder.glob(f"kernelgateway-{pid}-*")]


def descendants(pid):
    """Of any thread, since a gateway starts its template from a worker."""
    children = []
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            with contextlib.suppress(OSError):
                children += map(int, listing.read_text().split())
    return children + [found for child in children for found in descendants(child)]


def descriptors(pid="self"):
    return len(os.listdir(f"/proc/{pid}/fd"))


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.02)


def notices(result):
    return [notice.code for notice in result.notices]


def pickled_by(body):
    """A cell that makes `odd`. A save runs that code, and a load makes the call that it returns."""
    return (
        "import os, time\nfrom kernelgateway_ipython.state.classes import Call\n"
        f"class Odd(Call):\n    def __reduce__(self): {body}\nodd = Odd(); del Call\n"
    )


class Talk:
    def __init__(self, gateway, conversation):
        self.gateway = gateway
        self.conversation = conversation
        conversation.connections.add(self)  # so that it stays in memory

    @classmethod
    async def start(cls, gateway, profile=None):
        return cls(gateway, await gateway.create(CALLER, profile=profile))

    @classmethod
    async def resume(cls, gateway, id):
        return cls(gateway, await gateway.find(CALLER, id))

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.conversation.end(CALLER)
        self.conversation.connections.discard(self)

    @property
    def supervisor(self):
        return self.conversation._workspace._supervisor

    async def run(self, code, timeout=None, listener=None):
        return await self.conversation.execute(CALLER, Cell(code, timeout), listener)

    async def ok(self, code):
        result = await self.run(code)
        assert result.status == "ok", result.text
        return result

    async def value(self, code):
        return (await self.ok(code)).value

    async def running(self, code, timeout=None):
        """Gives the cell's task once the cell has printed a line."""
        printed = asyncio.Event()
        task = asyncio.create_task(self.run(code, timeout, lambda _: printed.set()))
        task.add_done_callback(lambda _: printed.set())
        await printed.wait()
        return task

    async def out_of_time(self, code, after=0):
        """Runs a cell whose time runs out `after` seconds from its first output, however slow."""
        link, seconds, printed = self.supervisor.link, 59.5, []
        until = link.until

        def has_begun():
            # Printed text can overtake `busy`, and the cell would then get a second SIGINT.
            return printed and self.supervisor.kernel._request.busy

        async def hurried(condition, patience):
            if patience == seconds:
                await until(lambda: condition() or has_begun(), patience)
                patience = after
            return await until(condition, patience)

        def listener(output):
            printed.append(output)
            link.changed()

        link.until = hurried
        try:
            return await self.run(code, seconds, listener)
        finally:
            del link.until

    async def upload(self, name, data):
        upload = self.gateway.record.blobs.writer()
        await upload.write(data)
        return await self.conversation.add_input(CALLER, name, upload)

    async def download(self, name):
        artifact = await self.conversation.artifact(name)
        return b"".join([chunk async for chunk in self.conversation.download(CALLER, artifact)])

    async def events(self, *types):
        entries = await self.gateway.record.entries(self.conversation.id, *types)
        return [entry.event for entry in entries]


async def bundled(record, conversation, path):
    with open(path, "wb") as file:
        await record.write_bundle(conversation, file)
    return path
