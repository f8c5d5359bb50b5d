import pytest

from kernelgateway.gateway.gateway import open_gateway
from tests.talks import Talk, settings_for


@pytest.fixture(scope="package")
async def core(tmp_path_factory):
    async with open_gateway(settings_for("local", tmp_path_factory.mktemp("data"))) as gateway:
        yield gateway


@pytest.fixture(scope="package")
async def neighbour(core):
    async with await Talk.start(core) as neighbour:
        await neighbour.ok("mine = 1")
        yield neighbour


@pytest.fixture
async def talk(core, neighbour):
    """Whatever a test does, this conversation goes on and its neighbour notices nothing."""
    async with await Talk.start(core) as talk:
        await talk.ok("import os, time; open('kept.txt', 'w').write('kept')")
        yield talk
        assert await neighbour.value("mine") == "1"
        assert await talk.value("import os; os.listdir(), open('kept.txt').read()") == (
            "(['kept.txt'], 'kept')"
        )
