import asyncio

import pytest

from tests.talks import CALLER, WITHOUT_ROLLBACK, notices

STUBBORN = """
while True:
    try: print('go'); time.sleep(99)
    except BaseException: pass
"""


async def test_state_is_kept_across_an_error(talk):
    failed = await talk.run("x = 5\nprint('before')\n1 / 0")
    assert (failed.status, failed.variables, failed.stdout) == ("error", "kept", "before\n")
    assert failed.error.name == "ZeroDivisionError"
    assert await talk.value("x + earlier") == "47"


@pytest.mark.parametrize(
    "code",
    [
        "input('name? ')",
        "import getpass; getpass.getpass()",
        "import pdb; pdb.set_trace()",
        "breakpoint()",
        "sys.stdin.read()",
        "for line in sys.stdin: pass",
    ],
)
async def test_waiting_for_a_person_is_an_error(talk, code):
    result = await talk.run(code)
    assert result.status == "error"
    assert "no stdin" in result.text


@pytest.mark.parametrize(
    "code",
    [
        "print('partial'); time.sleep(99)",
        "print('partial')\nwhile True: pass",
        "print('partial'); await asyncio.sleep(99)",
        "async def wait(): print('partial'); await asyncio.sleep(99)\nasyncio.run(wait())",
        "print('partial'); threading.Event().wait()",
        "print('partial'); os.kill(os.getpid(), signal.SIGSTOP)",
        "try: print('partial'); time.sleep(99)\nexcept KeyboardInterrupt: print('done')",
    ],
)
async def test_the_clock_decides_and_variables_survive(talk, code):
    result = await talk.out_of_time(code)
    assert (result.status, result.variables) == ("timeout", "kept")
    assert result.stdout.startswith("partial\n")
    assert "did not finish" in result.text
    assert "is no result" in result.text
    assert await talk.value("earlier") == "42"


@pytest.mark.parametrize(
    "code",
    [
        STUBBORN,
        "import itertools; sum(itertools.chain(map(os.write, [1], [b'go\\n']), range(10**12)))",
        f"threading.Thread(target=exec, args=({STUBBORN!r}, globals())).start(); time.sleep(99)",
    ],
    ids=["catches", "native", "thread"],
)
async def test_what_outlasts_the_grace_is_killed(talk, code, after_a_kill):
    result = await talk.out_of_time(f"earlier = 0\n{code}")
    assert (result.status, result.variables) == ("timeout", after_a_kill)
    left = await talk.value("globals().get('earlier', 'gone')")
    assert left == ("'gone'" if after_a_kill == "lost" else "42")


async def test_a_signal_that_ends_no_sleep_still_stops_the_cell(own_talk):
    """An idle thread takes it here. The same happens by chance if it comes just before the call."""
    await own_talk.ok(
        "import concurrent.futures, os, signal, time\n"
        "pool = concurrent.futures.ThreadPoolExecutor(1); pool.submit(int).result()"
    )
    result = await own_talk.out_of_time(
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        # Sleeps a second for each byte, with no step of Python's between the two calls.
        "list(map(time.sleep, map(os.write, [1], [b'go' * 50 + b'\\n'])))"
    )
    assert (result.status, result.variables) == ("timeout", "kept")


async def test_the_real_clock_runs_out(talk):
    result = await talk.run("time.sleep(99)", timeout=0.3)
    assert result.status == "timeout"
    assert result.usage.wall_seconds >= 0.3


async def test_a_timeout_cannot_exceed_the_profiles(talk):
    await talk.run("1", timeout=1e6)
    submitted = [event for event in await talk.events() if event.type == "cell_submitted"]
    assert submitted[-1].timeout == 60


async def test_an_interrupt_stops_one_cell_and_not_the_next(talk):
    first = await talk.running("print('go'); time.sleep(99)")
    second = asyncio.create_task(talk.run("earlier"))
    await asyncio.sleep(0)
    talk.conversation.interrupt()
    assert ((await first).status, (await first).variables) == ("interrupted", "kept")
    assert (await second).value == "42"


async def test_an_interrupt_between_cells_does_nothing(talk):
    talk.conversation.interrupt()
    assert await talk.value("earlier") == "42"


async def test_native_code_that_holds_the_gil_can_fill_the_pipe(talk):
    result = await talk.ok("ctypes.PyDLL(None).write(1, b'x' * 200000, 200000)")
    assert result.value == "200000"
    assert "stdout_truncated" in notices(result)


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os._exit(137)", "code 137"),
        ("os._exit(0)", "code 0"),
        ("ctypes.string_at(0)", "SIGSEGV"),
        ("os.closerange(3, 1024); time.sleep(99)", "The kernel was"),
    ],
)
async def test_a_death_without_evidence_is_a_crash(talk, code, told, after_a_kill):
    result = await talk.run(f"print('last words')\n{code}")
    assert (result.status, result.variables) == ("crashed", after_a_kill)
    assert result.stdout == "last words\n"
    assert told in result.text


@pytest.mark.parametrize("code", ["exit()", "quit()", "sys.exit(3)", "raise SystemExit(1)"])
async def test_exit_is_this_cells_error(talk, code):
    result = await talk.run(f"{code}; print('x')")
    assert (result.status, result.error.name, result.stdout) == ("error", "SystemExit", "")
    assert await talk.value("earlier") == "42"


@pytest.mark.parametrize(
    "code",
    [
        "sys.stdout = open('/tmp/log', 'w')",
        "sys.stdout.close(); sys.stderr.close()",
        "sys.stdout = sys.stderr = None",
        "del sys.stdout",
        "sys.stdout.reconfigure(encoding='utf-16')",
        "os.close(1); os.close(2)",
        "os.dup2(os.open('/dev/null', os.O_WRONLY), 1)",
        "import io; sys.stdout = io.TextIOWrapper(sys.stdout.detach())",
    ],
)
async def test_streams_are_restored_after_each_cell(talk, code):
    assert (await talk.run(code)).variables == "kept"
    result = await talk.ok("print('out'); print('err', file=sys.stderr)")
    assert (result.stdout, result.stderr, result.variables) == ("out\n", "err\n", "kept")


async def test_cells_run_in_order_each_on_its_own_merits(talk):
    cells = ["order = []", "1 / 0", *(f"order.append({n})" for n in range(8)), "order"]
    results = await asyncio.gather(*map(talk.run, cells))
    assert [result.status for result in results] == ["ok", "error", *["ok"] * 9]
    assert results[-1].value == str(list(range(8)))


async def test_first_and_last_output_arrive(talk):
    await talk.conversation.restart(CALLER)
    first = await talk.ok("print(1)")
    assert (first.stdout, first.variables) == ("1\n", "lost")
    many = await talk.ok("for n in range(20000): print(n, flush=True)")
    assert many.stdout.startswith("0\n1\n")
    assert many.stdout.endswith("19998\n19999\n")
    assert f"{sum(len(str(n)) + 1 for n in range(20000)):,}" in many.notices[0].message


async def test_a_caller_that_goes_away_cancels_nothing(talk):
    waiting = await talk.running("print('go'); time.sleep(0.3); earlier += 1; earlier")
    waiting.cancel()
    assert await talk.value("earlier") == "43"
    cells = [event.cell for event in await talk.events() if event.type == "cell_submitted"]
    assert (await talk.conversation.result(cells[-2])).value == "43"


@pytest.mark.parametrize(
    "code", ["numpy.ones(12_500_000)", "(lambda big: 1 / 0)(numpy.ones(12_500_000))"]
)
async def test_results_and_tracebacks_are_not_retained(talk, code):
    await talk.ok("import numpy")
    results = [await talk.run(code) for _ in range(10)]
    assert {result.variables for result in results} == {"kept"}
    assert {result.status for result in results} <= {"ok", "error"}


async def test_a_timeout_ends_the_whole_tree(backend, forking):
    others = "[p for p in os.listdir('/proc') if p.isdigit() and int(p) not in (1, os.getpid())]"
    await forking.ok(
        "if os.fork() == 0:\n"
        "    os.setsid()\n"
        "    if os.fork() == 0:\n"
        "        signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(99)\n"
        "    os._exit(0)\n"
        "os.wait()"
    )
    assert await forking.value(f"daemons = {others}; len(daemons)") == "1"
    result = await forking.out_of_time("print('go'); time.sleep(99)")
    assert (result.status, result.variables) == ("timeout", "kept")
    left = await forking.value(f"set({others}) & set(daemons), len({others})")
    assert left == f"(set(), {int(backend not in WITHOUT_ROLLBACK)})"  # a new paused copy


async def test_a_timeout_while_a_process_is_being_started_keeps_the_kernel(forking):
    """Until the child runs its program, which this one never does, its parent takes no signal."""
    result = await forking.out_of_time(
        "os.mkfifo(pipe := f'/tmp/{time.time()}'); print('go')\n"
        "stall = os.POSIX_SPAWN_OPEN, 0, pipe, os.O_RDONLY, 0\n"
        "os.posix_spawn(sys.executable, ['python'], {}, file_actions=[stall]); time.sleep(99)",
        after=0.2,
    )
    assert (result.status, result.variables) == ("timeout", "kept")


async def test_a_stopped_cells_work_does_not_go_on_in_an_earlier_pool(talk):
    ready = await talk.ok(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor(1); worker = pool.submit(threading.get_ident).result()\n"
        "while sys._current_frames()[worker].f_code.co_name != '_worker': time.sleep(0.01)"
    )
    assert ready.notices == []
    assert (await talk.out_of_time("print('go'); time.sleep(99)")).variables == "kept"
    result = await talk.out_of_time("pool.submit(lambda: (print('go'), time.sleep(99))).result()")
    assert (result.status, result.variables) == ("timeout", "lost")
