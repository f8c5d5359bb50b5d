import os
import threading

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.pool import launch
from tests import talks
from tests.talks import CALLER, Talk, eventually


async def test_every_promised_library_imports_in_silence(talk):
    result = await talk.ok(
        "import matplotlib.pyplot, numpy, openpyxl, pandas, PIL.Image, plotly.express, pyarrow\n"
        "import requests, scipy.stats, seaborn, sklearn, tqdm"
    )
    assert (result.stdout, result.stderr, result.notices) == ("", "", [])


async def test_parallel_libraries_work_without_processes(talk):
    result = await talk.ok(
        "from sklearn.ensemble import RandomForestClassifier as Forest\n"
        "from sklearn.model_selection import cross_val_score\n"
        "x = [[0], [1]] * 10\n"
        "cross_val_score(Forest(3, n_jobs=-1), x, [0, 1] * 10, cv=2, n_jobs=-1).tolist()"
    )
    assert (result.value, result.stderr) == ("[1.0, 1.0]", "")


@pytest.mark.parametrize(
    "code",
    [
        "asyncio.run(asyncio.sleep(0, 7))",
        "await asyncio.sleep(0, 7)",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor(4) as pool: seven = max(pool.map(abs, [-7, 1]))\nseven",
    ],
)
async def test_concurrency_works(talk, code):
    assert await talk.value(code) == "7"


async def test_a_profile_can_allow_processes(forking):
    assert await forking.value(
        "import multiprocessing\n"
        "def negated(number): return -number\n"
        "with multiprocessing.Pool(2) as pool: got = pool.map_async(negated, [-1, -2]).get(30)\n"
        "got"
    ) == ("[1, 2]")
    ran = await forking.ok("import subprocess; subprocess.run([sys.executable, '-c', 'print(3)']);")
    assert ran.stdout == "3\n"
    assert (await forking.run("subprocess.run('true', shell=True)")).status != "ok"


async def test_each_kernel_has_its_own_random_state(talk):
    draws = []
    for _ in range(2):
        await talk.conversation.restart(CALLER)
        result = await talk.ok("import numpy, random; print(random.random(), numpy.random.rand())")
        draws += result.stdout.split()
    assert len(set(draws)) == 4


@pytest.mark.slow
async def test_cycles_leave_nothing_behind(backend, tmp_path, monkeypatch):
    """The soak makes its thousands of cycles on containers, which take a second each."""
    cycles = 200 if backend == "local" else 2
    async with open_gateway(talks.settings_for(backend, tmp_path, as_shipped=True)) as gateway:

        async def cycle(fails):
            with monkeypatch.context() as patch:
                if fails:
                    patch.setattr(launch, "mismatches", lambda *_, **__: ["it is made to fail"])
                    with pytest.raises(Unavailable, match="made to fail"):
                        for _ in range(2):  # the first may be a warm one
                            await (await Talk.start(gateway)).conversation.end(CALLER)
                else:
                    async with await Talk.start(gateway) as talk:
                        await talk.ok("1")

        async def held():
            pool = gateway.services.pool
            await eventually(lambda: pool._count == len(pool._warm["default"]))
            sandboxes = len(talks.cgroups_of(os.getpid())) + len(talks.descendants(os.getpid()))
            return talks.descriptors(), threading.active_count(), sandboxes

        await cycle(fails=False)
        before = await held()
        for number in range(cycles):
            await cycle(fails=number % 5 == 0)
        after = await held()
        owner = gateway.record.owner
        # Pools of threads and connections grow to a bound, and one sandbox may be warm.
        assert all(late - early < 25 for early, late in zip(before, after, strict=True))
        if backend in ("docker", "runsc"):
            assert len(talks.engine_holds(owner)) <= 2
    if backend in ("docker", "runsc"):
        assert talks.engine_holds(owner) == []


@pytest.mark.parametrize(
    "code",
    [
        "where = %pwd\nwhere == '/outputs'",
        "pass\n  \n/bool 1",
        "pass\n,bool a",
        "len?\nTrue",
        "async def one(): yield True\nasync for found in one(): pass\nfound",
    ],
)
async def test_ipythons_own_syntax_works(talk, code):
    assert await talk.value(code) == "True"


async def test_a_warm_kernel_starts_with_no_names(core):
    warm = core.services.pool._warm["default"]
    for _ in range(2):  # the first sandbox of all was started for a caller
        await eventually(lambda: warm)
        async with await Talk.start(core) as talk:
            assert (await talk.ok("%who_ls")).value == "[]"
