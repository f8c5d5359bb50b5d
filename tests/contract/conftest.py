"""What every backend must do. `--backend` chooses which ones, and the default is `local`."""

import pytest

from kernelgateway.evidence.verify import verify
from kernelgateway.gateway.gateway import open_gateway
from tests.talks import CALLER, WITHOUT_ROLLBACK, Talk, settings_for

MIB = 1 << 20
PROFILES = {
    "default": {"pool": 1},
    # gVisor counts each process's wait for a core, so a fork bomb would run out of CPU time first.
    "processes": {
        "allow_processes": True,
        "limits": {"tasks": 24, "cpu_seconds": 10_000, "wall_seconds": 240},
    },
    "tight": {
        "limits": {
            "memory_bytes": 256 * MIB,
            "tasks": 16,
            "outputs_bytes": 8 * MIB,
            "tmp_bytes": 4 * MIB,
            "inodes": 64,
            "artifact_bytes": MIB,
            "artifacts_bytes": 2 * MIB,
            "artifacts": 10,
        }
    },
    "brief": {"limits": {"cpu_seconds": 1}},
    # For cells and loads that import large libraries, which takes long on a busy machine.
    "patient": {"limits": dict.fromkeys(("wall_seconds", "cpu_seconds", "save_seconds"), 240)},
    "small": {"limits": {"memory_bytes": 256 * MIB}},
    "restless": {"limits": {"idle_seconds": 0.2}},
    "no_rollback": {"limits": {"rollback_bytes": 0}},
}


def pytest_addoption(parser):
    parser.addoption(
        "--backend", action="append", choices=["local", "gvisor", "docker", "runsc", "kubernetes"]
    )


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("backend", None) or ["local"]
    grouped = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in chosen]
    metafunc.parametrize("backend", grouped, scope="session")


@pytest.fixture(scope="session")
async def core(backend, tmp_path_factory):
    settings = settings_for(backend, tmp_path_factory.mktemp("data"), PROFILES, as_shipped=True)
    async with open_gateway(settings) as gateway:
        yield gateway


@pytest.fixture(scope="session")
async def talks(core):
    """One conversation for each profile goes through all the tests, and its notebook must hold."""
    started = {}
    yield started
    for talk in started.values():
        await talk.conversation.end(CALLER)
        notebook = await core.record.notebook(talk.conversation.id)
        assert verify(notebook, keys=[core.record.public_key_pem]).ended


@pytest.fixture
def after_a_kill(backend):
    """What the result of a cell that kills its kernel says of the variables."""
    return "lost" if backend in WITHOUT_ROLLBACK else "rolled_back"


def own(profile):
    """For a test that would leave its mark on a shared conversation, or needs a new kernel.

    Every test of memory, CPU time or tasks does: what earlier cells left counts toward those.
    """

    async def fixture(core):
        async with await Talk.start(core, profile) as talk:
            yield talk

    return pytest.fixture(fixture)


def shared(profile):
    async def fixture(core, talks):
        if profile not in talks:
            talks[profile] = await Talk.start(core, profile)
        talk = talks[profile]
        await talk.ok(
            "import asyncio, ctypes, os, shutil, signal, sys, threading, time\n"
            "for _entry in os.scandir('/outputs'):\n"
            "    (shutil.rmtree if _entry.is_dir() else os.unlink)(_entry.path)\n"
            "earlier = 42"
        )
        yield talk
        following = await talk.ok("print('next')")
        assert (following.stdout, following.stderr) == ("next\n", "")

    return pytest.fixture(fixture)


talk = shared("default")
tight = shared("tight")
forking = shared("processes")
own_talk = own("default")
own_tight = own("tight")
own_forking = own("processes")
brief = own("brief")
small = own("small")
