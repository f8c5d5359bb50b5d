import contextlib
import os

import pytest

from tests.talks import Talk, notices

WRITE = "open({!r}, 'w').write('x' * {})"
FILL = "with open({!r}, 'wb', 0) as f:\n    while True: f.write(b'x' * 65536)"


async def test_cpu_time_is_limited_for_each_cell(brief, backend):
    clock = "import time; time.process_time()"
    spin = "end = time.process_time() + 0.3\nwhile time.process_time() < end: pass"
    for _ in range(4):
        before = float(await brief.value(clock))
        used = (await brief.ok(spin)).usage.cpu_seconds
        # There the cell's own clock also counts its waits for a core.
        least = 0 if backend == "gvisor" else 0.28
        assert least < used < float(await brief.value(clock)) - before + 0.02
    result = await brief.run("while True: pass")
    assert (result.status, result.variables) == ("cpu_limit", "kept")
    assert "CPU time limit of 1 s" in result.text
    assert result.usage.cpu_seconds >= 1


async def test_waiting_for_a_core_is_not_cpu_time(brief, backend):
    if backend != "gvisor":
        pytest.skip("only gVisor's own count includes it")
    await brief.ok(
        "import hashlib, threading\n"
        "def spin():\n    while not over: hashlib.pbkdf2_hmac('sha256', b'', b'', 10_000)"
    )
    cgroup, core = brief.supervisor.sandbox._container.cgroup, min(os.sched_getaffinity(0))
    for pid in cgroup.processes():
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.sched_setaffinity(int(thread), {core})
    before = cgroup.cpu_seconds()
    # Two threads on one core, so one of them always waits.
    result = await brief.run(
        "over = False\nthreading.Thread(target=spin).start()\ntry: spin()\nfinally: over = True"
    )
    assert result.status == "cpu_limit"
    assert 1 <= result.usage.cpu_seconds <= cgroup.cpu_seconds() - before


@pytest.mark.parametrize(
    "code",
    ["b'x' * (2 << 30)", "held = []\nwhile True: held.append(b'x' * (1 << 20))"],
    ids=["at once", "bit by bit"],
)
async def test_memory_is_limited_and_a_later_crash_is_not_blamed_on_it(
    own_talk, code, after_a_kill
):
    talk = own_talk  # files that other tests have left open would rule out a rollback
    await talk.ok(WRITE.format("kept.txt", 3))
    result = await talk.run(f"{WRITE.format('undone.txt', 3)}\n{code}")
    assert (result.status, result.variables) == ("out_of_memory", after_a_kill), result.text
    assert "memory limit of 512 MiB" in result.text
    assert await talk.value("import os; os.listdir()") == "['kept.txt']"
    assert (await talk.run("os.kill(os.getpid(), 9)")).status == "crashed"


async def test_files_count_toward_memory(own_talk):
    assert (await own_talk.ok("held = b'x' * (280 << 20)")).usage.peak_memory_bytes > 275 << 20
    await own_talk.ok("import time; del held")
    result = await own_talk.run(
        "with open('big', 'wb') as f:\n"
        "    for _ in range(240): f.write(b'x' * (1 << 20))\n"
        "held = b'x' * (280 << 20); time.sleep(99)"
    )
    assert result.status == "out_of_memory"


async def test_mapped_libraries_and_freed_memory_are_not_charged(own_talk):
    """These libraries map over 200 MiB of files."""
    await own_talk.ok(
        "import duckdb, pandas, scipy.linalg, matplotlib.pyplot as plt\n"
        "duckdb.sql('select 1').df(); plt.plot([1]); freed = len(b'x' * (200 << 20))"
    )
    assert (await own_talk.ok("pass")).usage.peak_memory_bytes < 200 << 20


async def test_threads_are_limited(own_tight, after_a_kill):
    await own_tight.ok("import _thread, time")
    result = await own_tight.run(
        # `threading` refuses before the limit is reached, and this goes around it.
        "while True: _thread.start_new_thread(time.sleep, (99,))"
    )
    assert (result.status, result.error.name) == ("error", "TaskLimitError")
    assert result.variables == after_a_kill
    assert "task limit of 16" in result.text


async def test_a_fork_bomb_ends_at_the_task_limit(own_forking):
    result = await own_forking.run(
        "import os\nwhile True:\n    try: os.fork()\n    except OSError: pass"
    )
    assert (result.status, result.error.name) in {
        ("error", "TaskLimitError"),
        ("out_of_memory", "OutOfMemoryError"),
    }


@pytest.mark.parametrize(
    ("code", "told"),
    [
        (FILL.format("big"), "filled /outputs, which holds 8 MiB"),
        (FILL.format("/tmp/big"), "filled /tmp, which holds 4 MiB"),
        ("for n in range(10**6): os.mkdir(str(n))", "inode limit of 64"),
        ("for n in range(10**6): os.mkdir(f'/tmp/{n}')", "inode limit of 64"),
        (WRITE.format("big", (1 << 20) + 1), "One file may have at most 1 MiB"),
        ("for n in 'abc': open(n, 'w').write('x' * 900_000)", "All files may have at most 2 MiB"),
        ("for n in range(10): open(str(n), 'w').write('x')", "at most 10 files"),
    ],
)
async def test_storage_is_limited_and_the_cell_is_undone(tight, code, told):
    await tight.ok(WRITE.format("kept.txt", 3))
    result = await tight.run(f"open('kept.txt', 'a').write('more')\n{code}")
    assert (result.status, result.artifacts) == ("artifact_limit", [])
    assert told in result.text
    assert await tight.value("import os; os.listdir(), open('kept.txt').read()") == (
        "(['kept.txt'], 'xxx')"
    )


async def test_all_that_a_stopped_cell_did_to_files_is_undone(talk):
    await talk.ok(
        "os.mkdir('d')\nfor n in ('changed', 'deleted', 'd/moved'): open(n, 'w').write(n)"
    )
    result = await talk.out_of_time(
        "open('changed', 'w').write('other'); os.unlink('deleted'); os.rename('d', 'e')\n"
        "open('d', 'w').close(); open('new', 'w').close(); print('go'); time.sleep(99)"
    )
    assert (result.status, result.artifacts) == ("timeout", [])
    after = await talk.ok(
        "import pathlib\n"
        "{str(p): p.read_text() for p in sorted(pathlib.Path().rglob('*')) if p.is_file()}"
    )
    assert after.value == "{'changed': 'changed', 'd/moved': 'd/moved', 'deleted': 'deleted'}"
    assert after.artifacts == []


async def test_a_neighbour_at_its_limits_does_no_harm(core, talk):
    async with await Talk.start(core, "tight") as neighbour:
        assert (await neighbour.run("b'x' * (2 << 30)")).status == "out_of_memory"
    assert await talk.value("earlier") == "42"


async def test_a_kernel_that_holds_an_undone_file_is_killed(talk):
    opened = await talk.ok("f = open('log.txt', 'w'); f.write('a'); f.flush()")
    assert notices(opened) == ["file_still_open"]
    assert (await talk.out_of_time("print('go'); time.sleep(99)")).variables == "kept"
    result = await talk.out_of_time("f.write('partial'); f.flush(); print('go'); time.sleep(99)")
    assert (result.status, result.variables) == ("timeout", "lost")
    assert await talk.value("open('log.txt').read()") == "'a'"


async def test_an_undone_working_folder_is_left(talk):
    await talk.out_of_time("os.mkdir('w'); os.chdir('w'); print('go'); time.sleep(99)")
    assert await talk.value("os.getcwd()") == "'/outputs'"


async def test_a_bad_name_and_a_limit_together_keep_the_variables(tight):
    result = await tight.run(f"open('a\\nb', 'w').close(); {WRITE.format('big', 2 << 20)}")
    assert (result.status, result.variables) == ("artifact_limit", "kept")
