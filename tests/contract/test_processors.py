"""Processor time is shared by tenant."""

import asyncio
import contextlib

import pytest

from kernelgateway.access.tokens import Caller
from kernelgateway.sandbox.cgroups import find_parents
from kernelgateway.sandbox.docker import is_podman
from tests.components import missing
from tests.talks import CALLER, Talk, engine, eventually


def weight(backend, talk):
    """As the host has it, where a new sandbox has 1."""
    sandbox = talk.supervisor.sandbox.id
    if backend in ("docker", "runsc"):
        with engine() as client:
            found = client.api.inspect_container(f"kernelgateway-{sandbox}")
        return (found["HostConfig"]["CpuShares"] or 1024) / 1024
    parents = find_parents()
    if not (parents and parents.cpu):
        missing("no cgroup with the cpu controller can be made")
    name, whole = ("cpu.shares", 1024) if parents.version == 1 else ("cpu.weight", 100)
    [file] = parents.cpu.glob(f"kernelgateway-*-{sandbox}/{name}")
    return int(file.read_text()) / whole


async def test_a_tenants_running_cells_together_weigh_as_much_as_one(backend, core):
    if backend == "kubernetes":
        pytest.skip("a pod's weight is its request, which does not change")
    if backend == "docker":
        with engine() as client:
            if is_podman(client.version()):
                pytest.skip("Podman's Docker API cannot change a container's weight")
    async with contextlib.AsyncExitStack() as started:
        talks = []
        for tenant in ("many", "many", "one"):
            conversation = await core.create(Caller("tester", tenant, CALLER.roles))
            talks.append(await started.enter_async_context(Talk(core, conversation)))
        cells = [await talk.running("import time; print(); time.sleep(99)") for talk in talks]
        await eventually(lambda: [weight(backend, talk) for talk in talks] == [0.5, 0.5, 1])
        talks[0].conversation.interrupt()
        await eventually(lambda: [weight(backend, talk) for talk in talks] == [1, 1, 1])
    await asyncio.gather(*cells)
