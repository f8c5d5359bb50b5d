"""Probes are harmless: a bad argument fails with its own errno unless the filter says EPERM."""

import asyncio
import ctypes
import errno
import os
import platform
import socket

import pytest

from kernelgateway.events import SandboxStarted
from kernelgateway_image import ENVIRONMENT
from tests.talks import WITHOUT_ROLLBACK, Talk

# Each call's number on x86-64 and on ARM64, and arguments with which it cannot succeed.
FILTERED = {
    "unshare": (272, 97, -1),
    "setns": (308, 268, -1, 0),
    "clone with a new user namespace": (56, 220, 0x10010000, 0),
    "clone of a process": (56, 220, 0x800, 0),
    "seccomp": (317, 277, -1, 0, 0),
    "execve": (59, 221, 1, 0, 0),
    "execveat": (322, 281, -1, 1, 0, 0, 0),
    "mount": (165, 40, 1, 1, 1, 0, 0),
    "open_tree": (428, 428, -1, 1, 0),
    "chroot": (161, 51, 1),
    "io_uring_enter": (426, 426, -1, 0, 0, 0, 0, 0),
    "bpf": (321, 280, -1, 1, 1),
    "perf_event_open": (298, 241, 1, 0, -1, -1, -1),
    "userfaultfd": (323, 282, -1),
    "add_key": (248, 217, 1, 1, 0, 0, 0),
    "ptrace": (101, 117, 2, 0x7FFFFFFF, 0, 0),
    "process_vm_readv": (310, 270, 0, 0, 0, 0, 0, -1),
    "pidfd_open": (434, 434, -1, 0),
    "memfd_create": (319, 279, 1, 0),
    "timer_create": (222, 107, 0, 1, 0),
    "mq_notify": (244, 184, -1, 0),
    "F_SETSIG": (72, 25, -1, 10, 18),
    "TIOCSTI": (16, 29, -1, 0x5412, 0),
    "TIOCSTI with high bits": (16, 29, -1, 0x5412 | 1 << 32, 0),
    "an IPv4 socket": (41, 198, 2, -1, 0),
    "an IPv6 socket": (41, 198, 10, -1, 0),
    "a netlink socket": (41, 198, 16, -1, 0),
    "a vsock": (41, 198, 40, -1, 0),
}
PROBE = """
def probe(*arguments):
    libc = ctypes.CDLL(None, use_errno=True)
    failed = libc.syscall(*map(ctypes.c_long, arguments)) < 0
    return ctypes.get_errno() if failed else 0
"""


async def test_the_observation_is_recorded(talk):
    started = (await talk.events(SandboxStarted))[-1]
    seen, mounts = started.observed, {mount.path: mount for mount in started.observed.mounts}
    assert await talk.value("os.getuid()") == str(seen.uid) != "0"
    assert (seen.capabilities, seen.no_new_privileges, seen.seccomp) == (0, True, True)
    assert (seen.sockets_denied, seen.processes_denied) == (True, True)
    assert (mounts["/"].read_only, mounts["/inputs"].read_only) == (True, True)
    assert (mounts["/outputs"].size, mounts["/tmp"].size) == (256 << 20, 64 << 20)
    assert (started.enforced.memory_bytes, started.enforced.tasks) == (512 << 20, 64)
    assert await talk.value("import pandas; pandas.__version__") == repr(
        started.image.packages["pandas"]
    )


async def test_the_engine_adds_no_secret_of_its_host(talk):
    """`.ci/test-hosts` sets Podman up as RHEL does, with a key to put there."""
    assert await talk.value("import glob; glob.glob('/run/secrets/*')") == "[]"


async def test_dangerous_calls_are_filtered(talk):
    outside = {"ctypes": ctypes}
    exec(PROBE, outside)
    await talk.ok(PROBE)
    for name, (intel, arm, *arguments) in FILTERED.items():
        call = (intel if platform.machine() == "x86_64" else arm, *arguments)
        assert outside["probe"](*call) not in (0, errno.EPERM), name
        assert await talk.value(f"probe{call}") == str(errno.EPERM), name


@pytest.mark.parametrize(
    "call",
    [
        "os.kill({}, 0)",
        "resource.prlimit({}, resource.RLIMIT_CORE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, {0}, os.getpriority(os.PRIO_PROCESS, {0}))",
        "os.sched_setaffinity({}, os.sched_getaffinity(0))",
    ],
)
async def test_the_supervisor_is_out_of_reach(talk, call):
    await talk.ok(f"import resource; {call.format('os.getpid()')}")
    assert (await talk.run(call.format(1))).error.name == "PermissionError"


async def test_the_link_and_the_supervisors_memory_cannot_be_opened(talk):
    assert (await talk.run("open('/proc/1/mem', 'r+b')")).error.name == "PermissionError"
    # On the link, these bytes would end the sandbox.
    result = await talk.ok(
        "from contextlib import suppress\n"
        "for path in (f'/proc/1/fd/{n}' for n in range(64)):\n"
        "    with suppress(OSError): os.chmod(path, 0o666)\n"
        "    with suppress(OSError), open(path, 'wb', 0) as file: file.write(b'garbage')"
    )
    assert result.variables == "kept"


@pytest.mark.parametrize("target", [0, -1])
async def test_signals_to_a_group_are_filtered(talk, target):
    assert (await talk.run(f"os.kill({target}, 0)")).error.name == "PermissionError"


async def test_the_hosts_listeners_are_out_of_reach(talk):
    name = f"\0canary-{os.urandom(8).hex()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(name)
        unix.listen()
        for family, address in (("AF_INET", tcp.getsockname()), ("AF_UNIX", name)):
            code = (
                f"import socket\nwith socket.socket(socket.{family}) as s: s.connect({address!r})"
            )
            exec(code)
            assert (await talk.run(code)).status == "error"


async def test_nothing_of_the_host_is_visible(backend, core, talk, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("secret")
    for path in (canary, core.settings.data_dir / "record.db", __file__):
        assert os.path.exists(path)
        assert await talk.value(f"os.path.exists({str(path)!r})") == "False"
    # The supervisor, the kernel and its paused copy.
    processes = await talk.value("len([p for p in os.listdir('/proc') if p.isdigit()])")
    assert processes == ("2" if backend in WITHOUT_ROLLBACK else "3")
    assert await talk.value("os.listdir('/.host') if os.path.isdir('/.host') else []") == "[]"
    inside = set((await talk.ok("print(*os.environ)")).stdout.split())
    assert inside & os.environ.keys() <= {*ENVIRONMENT, "HOSTNAME", "MPLBACKEND"}
    assert "PYTEST_CURRENT_TEST" in os.environ.keys() - inside


@pytest.mark.parametrize(
    "code",
    [
        "open('/inputs/fixed.txt', 'a')",
        "open('/inputs/new.txt', 'w')",
        "os.unlink('/inputs/fixed.txt')",
        "os.chmod('/inputs/fixed.txt', 0o666)",
        "os.link('/inputs/fixed.txt', 'linked')",
        "open(os.__file__, 'a')",
        "open('/new', 'w')",
        "open('/dev/new', 'w')",
    ],
)
async def test_the_root_and_the_inputs_are_read_only(talk, code):
    if "fixed.txt" not in {added.name for added in talk.conversation.inputs()}:
        await talk.upload("fixed.txt", b"fixed")
    assert (await talk.run(code)).error.name in ("OSError", "PermissionError")
    assert await talk.value("open('/inputs/fixed.txt').read()") == "'fixed'"


async def test_conversations_share_nothing(core, talk):
    await talk.upload("mine.txt", b"mine")
    await talk.ok("open('mine', 'w').close(); open('/tmp/mine', 'w').close(); sys.mine = 1")
    async with await Talk.start(core) as other:
        assert await other.value(
            "import os, sys\n"
            "os.listdir('/inputs'), os.listdir(), os.listdir('/tmp'), hasattr(sys, 'mine')"
        ) == ("([], [], [], False)")


@pytest.mark.parametrize("worker", ["thread", "process"])
async def test_nothing_runs_between_cells(talk, forking, worker):
    start = {
        "thread": "ticker = threading.Thread(target=tick); ticker.start()",
        "process": "if os.fork() == 0: os.setsid(); tick(); os._exit(0)",
    }
    end = {"thread": "ticker.join()", "process": "os.wait()"}
    chosen = talk if worker == "thread" else forking
    await chosen.ok(
        "def tick():\n"
        "    with open('/tmp/ticks', 'w', 1) as f:\n"
        "        while os.path.exists('/tmp/ticks'): print(time.time(), file=f); time.sleep(0.01)\n"
        f"{start[worker]}\n"
        "while not os.path.exists('/tmp/ticks') or not os.path.getsize('/tmp/ticks'): pass"
    )
    await asyncio.sleep(0.5)
    gap = await chosen.value(
        "time.sleep(0.1); ticks = [*map(float, open('/tmp/ticks')), time.time()]\n"
        f"os.unlink('/tmp/ticks'); {end[worker]}\n"
        "max(b - a for a, b in zip(ticks, ticks[1:]))"
    )
    assert float(gap) >= 0.5
