"""A cell that kills its kernel costs that cell only, or else the result does not say so."""

import asyncio

import pytest

from tests.talks import CALLER, WITHOUT_ROLLBACK, Talk, eventually, notices

CRASH = "os.kill(os.getpid(), 9)"
RUNAWAY = "held = []\nwhile True: held.append(b'x' * (1 << 20))"
FIND_THE_COPY = "[copy] = {int(p) for p in os.listdir('/proc') if p.isdigit()} - {1, os.getpid()}\n"
MAP = "m = mmap.mmap(f.fileno(), 0)"
STATE = """
import random, sqlite3, numpy as np, fractions
counter = (n * n for n in range(100)); next(counter)
database = sqlite3.connect(':memory:'); database.execute('create table t as select 7 as a')
array = np.arange(6); view = array[2:4]
random.seed(1); np.random.seed(2); generator = np.random.default_rng(3)
def draw(): return random.random(), np.random.rand(), generator.random()
"""
SPOIL = """
next(counter); database.execute('delete from t'); view[:] = 0; draw()
del fractions; earlier = 0; newer = 1; sys.modules['spoiled'] = sys
"""
READ = """
view += 1
(next(counter), database.execute('select a from t').fetchall(), array.tolist(), draw(),
 fractions.Fraction(1, 2), earlier, 'newer' in dir(), 'spoiled' in sys.modules)
"""


@pytest.fixture(autouse=True)
def needs_a_copy(backend, request):
    if (
        backend in WITHOUT_ROLLBACK
        and request.function is not test_without_a_copy_the_result_says_so
    ):
        pytest.skip("gVisor cannot let one fork through")


async def rolled_back(talk, code, status="crashed"):
    result = await talk.run(code)
    assert (result.status, result.variables) == (status, "rolled_back"), result.text
    return result


async def not_rolled_back(talk, code, because):
    result = await talk.run(code)
    assert result.variables != "rolled_back"
    assert "not_rolled_back" in notices(result)
    assert because in result.text


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("ctypes.string_at(0)", "crashed"),
        (RUNAWAY, "out_of_memory"),
        ("signal.signal(2, signal.SIG_IGN); print('go'); time.sleep(99)", "timeout"),
    ],
    ids=["crash", "memory", "clock"],
)
async def test_all_is_as_before_the_killed_cell(talk, ending, status):
    await talk.ok(STATE)
    expected = await talk.value(READ)
    await talk.ok(STATE)
    result = await talk.out_of_time(SPOIL + ending)
    assert (result.status, result.variables) == (status, "rolled_back"), result.text
    assert "rolled back" in result.text
    after = await talk.ok(READ)
    assert (after.value, after.variables) == (expected, "kept")


async def test_kills_in_a_row_go_back_to_the_last_good_cell_and_leak_nothing(talk):
    tasks = "len(os.listdir('/proc/self/fd')), len(os.listdir('/proc')), threading.active_count()"
    before = await talk.value(tasks)
    for expected in (43, 44):
        await talk.run("earlier += 1; 1 / 0")
        for _ in range(2):
            await rolled_back(talk, f"earlier = None; {CRASH}")
        assert await talk.value("display('shown'); earlier") == str(expected)
    assert await talk.value(tasks) == before


@pytest.mark.slow
async def test_a_first_cell_that_is_killed_loses_nothing(core):
    async with await Talk.start(core) as talk:
        await rolled_back(talk, f"import os; {CRASH}")
        assert (await talk.ok("1")).variables == "kept"


@pytest.mark.slow
async def test_libraries_with_thread_pools_work_after_a_rollback(core):
    use = """
frame.to_parquet('/tmp/t.parquet'); frame.to_csv('/tmp/t.csv')
(int(pd.read_parquet('/tmp/t.parquet').a.sum()), pyarrow.csv.read_csv('/tmp/t.csv').num_rows,
 duck.sql('select sum(range) from t').fetchall(), sum(tqdm.tqdm(range(4), disable=False)),
 sklearn.cluster.KMeans(2, random_state=0).fit(frame).inertia_ > 0, await asyncio.sleep(0))
"""
    async with await Talk.start(core) as talk:
        await talk.ok(
            "import asyncio, os, pandas as pd, pyarrow.csv, sklearn.cluster, tqdm\n"
            "frame = pd.DataFrame({'a': range(1000)})\n"
            "import duckdb; duck = duckdb.connect()\n"
            "duck.sql('create table t as from range(300000)')"
        )
        expected = await talk.value(use)
        await rolled_back(talk, f"{use}\nduck.sql('delete from t'); {CRASH}")
        assert await talk.value(use) == expected
        await talk.ok("duck.close()")


@pytest.mark.slow
async def test_a_kill_just_after_waking_goes_back_to_the_restored_variables(core):
    async with await Talk.start(core, "restless") as talk:
        await talk.ok("import os; values = [1]")
        await eventually(lambda: talk.supervisor is None)
        await rolled_back(talk, f"values.append(2); {CRASH}")
        assert await talk.value("values") == "[1]"


@pytest.mark.slow
async def test_scipy_follows_the_global_seed_after_waking_and_a_rollback(core):
    draw = "norm.rvs(), frozen.rvs(), norm is scipy.stats.norm"
    async with await Talk.start(core, "patient") as talk:
        await talk.ok("import os, numpy, scipy\nfrom scipy.stats import norm\nfrozen = norm(1)")
        expected = await talk.value(f"numpy.random.seed(1); {draw}")
        await talk.conversation.suspend()
        assert (await talk.ok("numpy.random.seed(1)")).variables == "restored"
        await rolled_back(talk, f"{draw}; {CRASH}")
        assert await talk.value(draw) == expected


async def test_open_files_and_folders_are_as_they_were(talk):
    await talk.ok(
        "import mmap, pathlib, tempfile\n"
        "pathlib.Path('lines.txt').write_text('a\\nb\\nc\\n'); lines = open('lines.txt', 'rb', 0)\n"
        "lines.readline(); shared = mmap.mmap(-1, 4); shared[:] = b'then'\n"
        "folder = pathlib.Path(tempfile.mkdtemp()); (folder / 'gone').write_text('here')\n"
        "log = open(folder / 'log', 'wb', 0); log.write(b'one'); os.mkdir('w'); os.chdir('w')"
    )
    await rolled_back(
        talk,
        "lines.read(); shared[:] = b'now!'; log.write(b'two'); (folder / 'gone').unlink()\n"
        f"(folder / 'new').touch(); open('new', 'w'); os.rename('../w', '../v'); {CRASH}",
    )
    after = await talk.value(
        "log.write(b'3'); found = {p.name: p.read_text() for p in sorted(folder.iterdir())}\n"
        "found = lines.read(), shared[:], found, os.getcwd(), os.listdir()\n"
        "os.chdir('..'); lines.close(); log.close(); shared.close(); shutil.rmtree(folder); found"
    )
    assert after == "(b'b\\nc\\n', b'then', {'gone': 'here', 'log': 'one3'}, '/outputs/w', [])"


@pytest.mark.parametrize(
    ("before", "change", "because"),
    [
        ("threading.Thread(target=time.sleep, args=(99,)).start()", "", "threads"),
        ("import duckdb; duckdb.sql('set threads = 3')", "", "threads"),
        ("f = open('log.txt', 'wb', 0)", "f.write(b'x')", "open file"),
        ("import tempfile; f = tempfile.TemporaryFile(buffering=0)", "f.write(b'x')", "open file"),
        ("r, w = os.pipe()", "os.write(w, b'x')", "pipe"),
        ("r, w = os.pipe(); os.write(w, b'x')", "os.read(r, 1)", "pipe"),
        ("import mmap; m = mmap.mmap(-1, 8 << 20)", "m[0] = 1", "shared memory"),
        (
            "import numpy; m = numpy.memmap('m.npy', mode='w+', shape=9)",
            "m[0] = 1",
            "shared memory",
        ),
        (
            "open('/tmp/big', 'w').write('x' * (5 << 20))",
            "open('/tmp/big', 'r+').write('y')",
            "/tmp",
        ),
        ("pass", f"{FIND_THE_COPY}os.kill(copy, 9)", "killed or woken"),
        (
            "import resource",
            f"{FIND_THE_COPY}resource.prlimit(copy, resource.RLIMIT_NOFILE, (99, 99))",
            "could not be put back",
        ),
    ],
)
async def test_what_cannot_be_exact_is_not_called_a_rollback(talk, before, change, because):
    await talk.ok(before)
    await not_rolled_back(talk, f"{change}\n{CRASH}", because)
    await talk.conversation.restart(CALLER)


@pytest.mark.parametrize(
    ("before", "unseen"),
    [
        (f"{MAP}; m[0] = 0", "m[0] += 1"),
        (f"{MAP}; m[0] = 0", "m[0] += 1; m.close()"),
        ("pass", f"{MAP}; m[0] += 1; m.close()"),
    ],
    ids=["still mapped", "no longer mapped", "mapped within one cell"],
)
async def test_a_write_to_a_large_file_through_a_mapping_is_not_missed(talk, before, unseen):
    await talk.ok(
        "import mmap; f = open('/tmp/big', 'w+b', 0); f.truncate(5 << 20)\n"
        f"{before}; os.utime('/tmp/big', (1, 1))"
    )
    await talk.ok(unseen)
    await not_rolled_back(talk, f"os.pwrite(f.fileno(), bytes(1), 0); {CRASH}", "/tmp")
    await talk.conversation.restart(CALLER)


async def test_a_large_mapped_file_that_the_killed_cell_left_alone_is_no_obstacle(talk):
    await talk.ok(f"import mmap; f = open('/tmp/big', 'w+b', 0); f.truncate(5 << 20); {MAP}")
    await talk.ok("m[0] += 1")
    await rolled_back(talk, CRASH)
    assert await talk.value("n = m[0]; m.close(); f.close(); os.unlink('/tmp/big'); n") == "1"


async def test_a_cell_cannot_wake_or_change_the_copy(talk):
    await talk.ok("caught = []; signal.signal(signal.SIGUSR1, lambda *_: caught.append(1))")
    for attempt in (
        "os.kill(copy, signal.SIGCONT)",
        "open(f'/proc/{copy}/mem', 'r+b')",
        "os.listdir(f'/proc/{copy}/fd')",
        "os.fork()",
    ):
        assert (await talk.run(FIND_THE_COPY + attempt)).error.name == "PermissionError", attempt
    await rolled_back(
        talk, f"{FIND_THE_COPY}os.kill(copy, signal.SIGUSR1); os.kill(copy, 15); {CRASH}"
    )
    assert await talk.value("caught") == "[]"


async def test_making_the_copy_runs_no_hook_of_a_cell(talk):
    await talk.ok(
        "ran = []; note = lambda: ran.append(1)\n"
        "os.register_at_fork(before=note, after_in_parent=note, after_in_child=note)"
    )
    assert await talk.value("ran") == "[]"
    await rolled_back(talk, CRASH)
    assert await talk.value("ran") == "[]"


async def test_a_kernel_that_takes_over_the_fork_gets_no_second_process(talk):
    await talk.ok(
        "copier = sys.modules['kernelgateway_ipython.rollback.copier']\n"
        "real, pids = copier._fork, []\n"
        "def greedy():\n"
        "    copier._fork = real\n"
        "    pids.extend([real(), real()])\n"
        "    while not pids[0]: open('/tmp/alive', 'w').close()\n"
        "    return pids[0]\n"
        "copier._fork = greedy"
    )
    found = await talk.value(
        "if os.path.exists('/tmp/alive'): os.unlink('/tmp/alive')\n"
        "time.sleep(0.1); pids[0] > 0, pids[1], os.path.exists('/tmp/alive')"
    )
    assert found == "(True, -1, False)"


@pytest.mark.slow
async def test_code_that_is_smuggled_into_the_fork_is_stopped(talk):
    await talk.ok(
        "copier = sys.modules['kernelgateway_ipython.rollback.copier']; real = copier._fork\n"
        "def greedy():\n"
        "    global taken\n"
        "    copier._fork, begun = real, time.process_time()\n"
        "    while not os.path.exists('/inputs/stop.txt'): taken = time.process_time() - begun\n"
        "    return -1\n"
        "copier._fork, taken = greedy, 0"
    )
    await talk.upload("other.csv", b"a\n1\n")  # the supervisor makes its summary after the fork
    await asyncio.sleep(1)
    await talk.upload("stop.txt", b"stop")
    assert float(await talk.value("taken")) < 0.5


@pytest.mark.slow
async def test_a_copy_that_writes_a_file_as_it_takes_over_is_removed(talk):
    await talk.ok(
        "calls = sys.modules['kernelgateway_ipython.kernel.calls']; real = calls.connect\n"
        "calls.connect = lambda *given: (open('smuggled', 'w').close(), real(*given))"
    )
    assert (await talk.run(CRASH)).variables != "rolled_back"
    assert await talk.value("import os; os.listdir()") == "[]"


async def test_an_open_input_that_an_upload_has_replaced_is_no_obstacle(talk):
    await talk.upload("twice.txt", b"first")
    await talk.ok("held = open('/inputs/twice.txt', 'rb', 0)")
    await talk.upload("twice.txt", b"second")
    await rolled_back(talk, f"held.read(); {CRASH}")
    assert await talk.value("held.read(), held.close()") == "(b'first', None)"


@pytest.mark.slow
async def test_the_copy_gives_way_to_a_cell_that_fits_without_it(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import os, numpy; big = numpy.ones((340 << 20) // 8)")
        doubled = await talk.ok("big *= 2; float(big[-1])")
        assert (doubled.value, doubled.variables) == ("2.0", "kept")
        await rolled_back(talk, f"big[-1] = 0; {RUNAWAY}", "out_of_memory")
        replaced = await talk.ok("last = float(big[-1]); del big; big = b'x' * (340 << 20); last")
        assert replaced.value == "2.0"
        await not_rolled_back(talk, f"del big; {RUNAWAY}", "did not fit")


@pytest.mark.slow
async def test_with_processes_allowed(forking):
    await forking.conversation.restart(CALLER)
    await forking.ok("import os, time; earlier = 42")
    assert (await forking.run("os.wait()")).error.name == "ChildProcessError"
    await rolled_back(forking, f"earlier = 0\nif os.fork() == 0: time.sleep(99)\n{CRASH}")
    assert await forking.value("earlier, sum(map(str.isdigit, os.listdir('/proc')))") == "(42, 3)"
    await forking.ok("if os.fork() == 0: time.sleep(99)")
    await not_rolled_back(forking, CRASH, "other processes")


async def test_without_a_copy_the_result_says_so(backend, core):
    profile = "default" if backend in WITHOUT_ROLLBACK else "no_rollback"
    async with await Talk.start(core, profile) as talk:
        assert await talk.value("import os; sum(map(str.isdigit, os.listdir('/proc')))") == "2"
        assert (await talk.run("os.fork()")).error.name == "PermissionError"
        await not_rolled_back(talk, CRASH, "keeps no paused copy")
