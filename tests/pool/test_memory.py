"""Sandboxes stay within the real memory: first a made-up figure, then a cgroup's own."""

import asyncio
import contextlib
import os
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.pool import memory
from kernelgateway.sandbox.cgroups import find_parents
from kernelgateway.sandbox.host_memory import HostMemory
from kernelgateway.sandbox.local import LocalBackend
from tests.components import missing
from tests.served import Served
from tests.talks import CALLER, Talk, eventually, settings_for

MIB = 1 << 20
RESERVED, HELD = 640 * MIB, 300 * MIB
FOREVER = "import time; print('go'); time.sleep(99)"


@pytest.fixture(scope="module")
async def gateway(tmp_path_factory):
    async with open_gateway(settings_for("local", tmp_path_factory.mktemp("data"))) as opened:
        yield opened


@pytest.fixture
async def start(gateway, monkeypatch):
    """Each sandbox seems to hold `HELD`, and `start.spare` is what there would be without any."""
    pool = gateway.services.pool

    async def start():
        talk = await started.enter_async_context(await Talk.start(gateway))
        await talk.ok("x = 1")
        return talk

    start.spare = 1 << 40
    monkeypatch.setattr(pool.host_memory, "spare_bytes", lambda: start.spare - HELD * pool._count)
    async with contextlib.AsyncExitStack() as started:
        yield start
    await eventually(lambda: not pool._count)


def awake(*talks):
    return [talk.supervisor is not None for talk in talks]


async def test_only_as_many_sleep_as_need_to_and_the_longest_idle_first(start):
    talks = [await start() for _ in range(3)]
    await talks[0].ok("pass")
    start.spare = RESERVED + 2 * HELD
    assert (await talks[2].ok("x")).variables == "kept"
    assert awake(*talks) == [True, False, True]


async def test_a_cell_waits_for_the_memory_of_a_running_one_and_at_last_is_refused(
    start, monkeypatch
):
    first, second = await start(), await start()
    start.spare = RESERVED + 2 * HELD
    running = await first.running(FOREVER)
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="memory is all in use"):
        patch.setattr(memory, "_WAIT_SECONDS", 0.1)
        await second.run("x = 2")
    waiting = asyncio.create_task(second.run("x"))
    await eventually(lambda: first.gateway.services.memory._waiting)
    first.conversation.interrupt()
    assert ((await running).status, (await waiting).value) == ("interrupted", "1")
    assert awake(first, second) == [True, True]


async def test_a_cell_that_waits_for_memory_can_be_interrupted(start):
    first, second = await start(), await start()
    start.spare = RESERVED + 2 * HELD
    running = await first.running(FOREVER)
    waiting = asyncio.create_task(second.run("x = 2"))
    await eventually(lambda: first.gateway.services.memory._waiting)
    second.conversation.interrupt()
    assert (await waiting).status == "interrupted"
    await second.conversation.restart(CALLER)
    assert not running.done()


async def test_when_all_ask_at_once_those_that_wait_sleep_and_come_back(start):
    talks = [await start() for _ in range(3)]
    start.spare = RESERVED + HELD + 64 * MIB
    results = await asyncio.gather(*(talk.ok("x") for talk in talks))
    assert [result.value for result in results] == ["1"] * 3
    assert [result.variables for result in results] == ["kept", "restored", "restored"]


async def test_limits_that_can_never_fit_run_alone_and_the_log_says_so(start, caplog):
    first, second = await start(), await start()
    start.spare = 2 * HELD
    assert await second.value("x") == "1"
    assert awake(first, second) == [False, True]
    assert "awake one at a time" in caplog.text


async def test_a_new_conversation_is_refused_when_nothing_can_be_freed(start, monkeypatch):
    monkeypatch.setattr(memory, "_WAIT_SECONDS", 0.1)
    start.spare = 0
    with pytest.raises(Unavailable, match="memory is all in use"):
        await start()


@pytest.mark.parametrize(("sees_memory", "default"), [(True, 86_400), (False, 900)])
async def test_a_sandbox_stays_for_a_day_only_where_its_memory_is_watched(
    tmp_path, sees_memory, default
):
    class Backend(LocalBackend):
        async def open(self):
            await super().open()
            self.host_memory = self.host_memory if sees_memory else None

    settings = settings_for("local", tmp_path, {"own": {"limits": {"idle_seconds": 86_400}}})
    async with open_gateway(settings, backend=Backend(tmp_path / "sandboxes", None)) as gateway:
        times = {name: each.limits.idle_seconds for name, each in gateway.settings.profiles.items()}
    assert times == {"default": default, "own": 86_400}


def test_the_tightest_version_2_limit_counts_and_cached_files_are_free(tmp_path):
    (own := tmp_path / "gateway").mkdir()
    for folder, limit in ((tmp_path, 1000 * MIB), (own, "max")):
        (folder / "memory.max").write_text(f"{limit}\n")
        (folder / "memory.current").write_text(f"{900 * MIB}\n")
        (folder / "memory.stat").write_text(f"active_file {MIB}\ninactive_file {99 * MIB}\n")
    assert HostMemory(own).spare_bytes() == (100 + 100 - 128 - 50) * MIB


@pytest.fixture
def cgroup():
    """Of 1.5 GiB, within our own."""
    if not (parents := find_parents()):
        missing("no cgroup can be made")
    (folder := parents.memory / f"test-{secrets.token_hex(8)}").mkdir()
    limit = "memory.limit_in_bytes" if parents.version == 1 else "memory.max"
    (folder / limit).write_text(str(1536 * MIB))
    yield folder
    for path, _, _ in os.walk(folder, topdown=False):
        os.rmdir(path)


@pytest.mark.slow
def test_a_load_larger_than_the_cgroup_sleeps_and_nothing_is_killed(cgroup, tmp_path):
    served = Served("local", tmp_path, {"preload": []})
    served.launcher = ["sh", "-c", f'echo 0 >{cgroup}/cgroup.procs && exec "$@"', "sh"]

    def cell(path, code):
        while (reply := http.post(f"{path}/cells", json={"code": code})).status_code == 503:
            assert "memory is all in use" in reply.text
        assert reply.json()["status"] == "ok", reply.text
        return reply.json()

    def chat(number):
        while (reply := http.post("/v1/conversations")).status_code == 503:
            assert "memory is all in use" in reply.text
        path = f"/v1/conversations/{reply.json()['id']}"
        cell(path, f"import ctypes; number = {number}")
        # Nothing refers to these 300 MiB, so the test need not wait for them to be saved.
        cell(path, "ctypes.pythonapi.Py_IncRef(ctypes.py_object(b'x' * (300 << 20)));")
        return path

    def sandboxes():
        return len(list(cgroup.glob("kernelgateway-*")))

    with served, served.client() as http, ThreadPoolExecutor(6) as users:
        paths = list(users.map(chat, range(6)))  # together they ask for 1.8 GiB
        results = [cell(path, "number") for path in paths]
        assert [result["value"] for result in results] == list("012345")
        assert {result["variables"] for result in results} <= {"kept", "restored"}

        # Another program takes 100 MiB of the margin, so an idle sandbox must make way.
        before = sandboxes()
        size = HostMemory(cgroup).spare_bytes() + 100 * MIB
        program = [*served.launcher, sys.executable, "-c", f"b = b'x' * {size}; input()"]
        with subprocess.Popen(program, stdin=subprocess.PIPE) as other:
            asyncio.run(eventually(lambda: sandboxes() < before))
            other.communicate(b"\n")
        assert other.returncode == 0
    assert served.process.returncode == 0
