"""What only the gvisor backend has. tests/contract holds it to all the rest."""

import asyncio
import os
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.events import SaveFinished
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox.gvisor import snapshot
from kernelgateway.sandbox.image import Recipe, cache_folder, ensure_image
from kernelgateway.settings import Settings
from kernelgateway_image.top import MANIFEST
from tests.served import Served, survivors
from tests.talks import Talk, cgroups_of, eventually, require_gvisor, settings_for

slow = pytest.mark.slow


def program(folder, script):
    path = folder / "runsc"
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


async def refusal(tmp_path, path):
    with pytest.raises(Unavailable) as raised:
        async with open_gateway(Settings(backend="gvisor", runsc=path, data_dir=tmp_path / "d")):
            pass
    return raised.value.message


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "there is no program"),
        ("echo runsc version 0.0~20221219.0", "is release 20221219, which is too old"),
        ("echo runsc version release-20240722.0", "is release 20240722, which is too old"),
        ("echo runc version 1.1.5", "names no release of gVisor"),
        ("echo broken >&2; exit 3", "does not run: runsc ended with code 3: broken"),
    ],
)
async def test_a_runsc_that_will_not_do_is_refused_with_the_remedy(tmp_path, script, cause):
    message = await refusal(tmp_path, program(tmp_path, script) if script else "no-such-runsc")
    assert cause in message
    assert "Install gVisor's release 20240729 or a later one" in message


async def test_an_ordinary_user_is_told_to_be_root(tmp_path, monkeypatch):
    runsc = program(tmp_path, "echo runsc version release-20250101.0")
    monkeypatch.setattr("kernelgateway.sandbox.gvisor.runsc.os.geteuid", lambda: 1000)
    assert "Run the gateway as root" in await refusal(tmp_path, runsc)


@slow
def test_doctor_names_the_capability_that_root_lacks():
    require_gvisor()
    doctor = [sys.executable, "-m", "kernelgateway", "doctor", "--backend", "gvisor"]
    done = subprocess.run(
        ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-all", *doctor],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "runsc needs CAP_SYS_ADMIN" in done.stdout


@slow
async def test_a_library_that_cannot_be_preloaded_is_named(tmp_path):
    settings = settings_for("gvisor", tmp_path, {"default": {"preload": ["this"]}})
    with pytest.raises(Unavailable, match=r"(?s)snapshot could not be taken.*this prints when"):
        async with open_gateway(settings):
            pass
    assert list(tmp_path.glob("sandboxes/*")) == []


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A profile whose image is quick to build and to preload, in a cache of its own."""
    require_gvisor()
    folder = tmp_path_factory.mktemp("small")
    (folder / "requirements.txt").touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELGATEWAY_CACHE_DIR", str(folder / "cache"))
        yield {"requirements": folder / "requirements.txt"}


@pytest.fixture(scope="module")
def runsc(tmp_path_factory):
    """A copy, which a test may replace."""
    return shutil.copy(require_gvisor(), tmp_path_factory.mktemp("bin"))


@pytest.fixture
async def core(small, runsc, tmp_path):
    profiles = {"default": small, "saving": small | {"limits": {"quiet_seconds": 0.1}}}
    profiles["preloading"] = small | {"preload": ["wave"]}
    async with open_gateway(settings_for("gvisor", tmp_path / "d", profiles, runsc=runsc)) as core:
        await (await Talk.start(core)).ok("'takes the sandbox that the start left warm'")
        yield core


async def snapshot_of_a_new_conversation(core):
    async with await Talk.start(core) as talk:
        assert await talk.value("6 * 7") == "42"
        name = talk.supervisor.sandbox.enforced.details["snapshot"]
    return cache_folder() / f"snapshot-{name}" / "private"


def members(sandbox):
    (folder, *_) = (found for found in cgroups_of(os.getpid()) if found.name.endswith(sandbox.id))
    return [psutil.Process(int(pid)) for pid in (folder / "cgroup.procs").read_text().split()]


@slow
async def test_the_snapshot_is_private_and_holds_nothing_of_a_conversation(core):
    folder = await snapshot_of_a_new_conversation(core)
    assert (folder.stat().st_uid, stat.S_IMODE(folder.stat().st_mode)) == (0, 0o700)
    before = {file: file.read_bytes() for file in folder.iterdir()}
    async with await Talk.start(core) as talk:
        await talk.ok("import sys; sys.secret = 1; open('/dev/shm/secret', 'w').close()")
    async with await Talk.start(core) as talk:
        found = await talk.value("import os, sys; hasattr(sys, 'secret'), os.listdir('/dev/shm')")
    assert found == "(False, [])"
    assert before == {file: file.read_bytes() for file in folder.iterdir()}

    folder.chmod(0o777)
    (folder / "planted").touch()
    assert await snapshot_of_a_new_conversation(core) == folder
    assert set(folder.iterdir()) == set(before)


@slow
async def test_the_snapshot_is_kept_until_runsc_the_processor_or_the_image_changes(
    small, runsc, tmp_path, monkeypatch
):
    settings = settings_for("gvisor", tmp_path / "data", {"default": small}, runsc=runsc)

    async def taken():
        async with open_gateway(settings) as core:
            folder = await snapshot_of_a_new_conversation(core)
        return folder, folder.stat().st_mtime_ns

    seen = [await taken()]
    assert await taken() == seen[0]
    os.utime(runsc)
    seen.append(await taken())
    os.utime(ensure_image(Recipe(small["requirements"])) / MANIFEST)
    seen.append(await taken())
    features, cores = snapshot.processor()
    assert any(line.startswith(("flags", "Features")) for line in features)
    monkeypatch.setattr(snapshot, "processor", lambda: (features[1:], cores))
    seen.append(await taken())
    assert len({folder for folder, _ in seen}) == 4


@slow
async def test_a_running_gateway_mends_a_damaged_snapshot_and_follows_an_upgrade(core):
    folder = await snapshot_of_a_new_conversation(core)
    (folder / "checkpoint.img").write_bytes(b"damaged")
    assert await snapshot_of_a_new_conversation(core) == folder

    older = await Talk.start(core)
    await older.ok("x = 1")
    upgrade = shutil.copy(core.settings.runsc, f"{core.settings.runsc}.new")
    os.replace(upgrade, core.settings.runsc)
    assert await snapshot_of_a_new_conversation(core) != folder
    assert await older.value("x") == "1"


@slow
async def test_each_restore_has_fresh_randomness_and_true_clocks(core):
    draws = []
    for _ in range(2):
        # Loading a library uses `tempfile`, in the very process that becomes the kernel.
        async with await Talk.start(core, "preloading") as talk:
            result = await talk.ok(
                "import os, random, secrets, ssl, tempfile, time, uuid\n"
                "print(os.urandom(16).hex(), open('/dev/urandom', 'rb').read(16).hex(),\n"
                "      random.random(), secrets.token_hex(), ssl.RAND_bytes(16).hex(),\n"
                "      tempfile.mktemp(), uuid.uuid4())"
            )
            draws += result.stdout.split()

            begun = time.time()
            result = await talk.ok(
                "first = time.monotonic(); time.sleep(0.2); open('now', 'w').close()\n"
                "print(time.time(), os.path.getmtime('now'), time.monotonic() - first)"
            )
            now, of_a_file, slept = map(float, result.stdout.split())
            ended = time.time()
            assert all(begun < moment < ended + 0.1 for moment in (now, of_a_file))
            assert 0.2 <= slept < ended - begun
    assert len(set(draws)) == 14


@slow
async def test_gvisors_kernel_is_unprivileged_and_all_of_it_is_in_the_cgroup(core):
    talk = await Talk.start(core)
    await talk.ok("1")
    inside = members(talk.supervisor.sandbox)
    (runsc,) = (process for process in inside if process.ppid() == os.getpid())
    assert set(inside) == {runsc, *runsc.children(recursive=True)}
    (kernel,) = (child for child in runsc.children() if "boot" in child.cmdline())
    assert 0 not in kernel.uids()
    assert f"CapEff:\t{0:016}" in Path(f"/proc/{kernel.pid}/status").read_text()


def is_resting(processes):
    return any(
        process.status() == psutil.STATUS_STOPPED and "boot" in process.cmdline()
        for process in processes
    )


@slow
async def test_an_idle_sandbox_rests_but_never_during_a_cell(core, monkeypatch):
    monkeypatch.setattr("kernelgateway.sandbox.gvisor.rest._AWAKE_SECONDS", 0.05)
    talk = await Talk.start(core)
    await talk.ok("import time; x = 42")
    await eventually(lambda: is_resting(members(talk.supervisor.sandbox)))
    begun = time.time()
    woken = float(await talk.value("time.sleep(0.5); time.time()"))
    assert begun + 0.4 < woken < time.time() + 0.1
    assert await talk.value("x") == "42"


@slow
async def test_a_resting_sandbox_exits_when_its_gateway_is_killed(small, tmp_path):
    profile = {"requirements": str(small["requirements"]), "pool": 0, "preload": []}
    gateway = Served("gvisor", tmp_path, profile).start()
    try:
        running = gateway.processes()
        await eventually(lambda: is_resting(running))
    finally:
        gateway.kill()
    assert survivors(running) == []
    with gateway:
        pass
    assert gateway.leftovers() == []


@slow
def test_the_mount_that_a_newer_runsc_leaves_is_removed_even_after_a_kill(small, runsc, tmp_path):
    newer = program(
        tmp_path,
        'if [ "$1" != --version ]; then\n'
        "  mkdir -p state && touch state/null-netns\n"
        "  unshare --net mount --bind /proc/self/ns/net state/null-netns || exit\n"
        f'fi\nexec {runsc} "$@"',
    )

    def mounts():
        return Path("/proc/self/mountinfo").read_text().count(f"{tmp_path}/")

    profile = {"requirements": str(small["requirements"]), "pool": 0, "preload": []}
    gateway = Served("gvisor", tmp_path, profile, runsc=newer).start()
    gateway.kill()
    assert mounts() == 1
    with gateway:
        assert mounts() == 1
    assert (mounts(), gateway.leftovers()) == (0, [])


@slow
@pytest.mark.parametrize("uploads", [True, False])
async def test_the_summary_worker_of_a_warm_sandbox_leaves_no_trace(tmp_path, uploads):
    async with open_gateway(settings_for("gvisor", tmp_path, {"default": {"pool": 1}})) as core:
        (warm,) = core.services.pool._warm["default"]
        await eventually(lambda: warm.has_summary_worker)
        talk = await Talk.start(core)
        for rows in (2, 3) if uploads else ():
            assert (await talk.upload("t.csv", b"a,b\n" + b"1,x\n" * rows)).summary["rows"] == rows
        seen = "import os; os.listdir('/tmp'), sum(map(str.isdigit, os.listdir('/proc')))"
        assert await talk.value(seen) == "([], 2)"
        assert talk.supervisor is warm


@slow
async def test_the_cgroup_stops_memory_that_the_watchdog_cannot_see(core):
    """Shared pages that are no longer mapped count for no process."""
    talk = await Talk.start(core)
    result = await talk.run(
        "import mmap\n"
        "held = mmap.mmap(-1, 2 << 30)\n"
        "for start in range(0, len(held), 16 << 20):\n"
        "    held.write(b'x' * (16 << 20)); held.madvise(mmap.MADV_DONTNEED, start, 16 << 20)"
    )
    assert result.status == "out_of_memory"
    assert await talk.value("6 * 7") == "42"


@slow
async def test_a_killed_cell_falls_back_to_the_saved_variables(core):
    talk = await Talk.start(core, "saving")
    await talk.ok("import os; total = 42")
    while not await talk.events(SaveFinished):
        await asyncio.sleep(0.05)
    killed = await talk.run("total = 0; os.kill(os.getpid(), 9)")
    assert (killed.status, killed.variables) == ("crashed", "restored")
    assert await talk.value("total") == "42"


@slow
def test_a_gateway_that_is_killed_while_it_takes_the_snapshot_leaves_nothing(small, tmp_path):
    profile = {"requirements": str(small["requirements"]), "limits.tmp_bytes": "5MiB", "pool": 0}
    gateway = Served("gvisor", tmp_path, profile)
    flags = ["--port", "0", "--data-dir", gateway.data_dir, "--config", tmp_path / "gateway.toml"]
    with psutil.Popen([sys.executable, "-m", "kernelgateway", "serve", *flags]) as first:
        while not (
            list(cache_folder().glob("partial-snapshot-*")) and len(first.children(True)) > 3
        ):
            assert first.poll() is None
            time.sleep(0.01)
        running = first.children(recursive=True)
        first.kill()
    assert survivors(running) == []
    gateway.pids.append(first.pid)
    with gateway:
        assert list(cache_folder().glob("partial-snapshot-*")) == []
    assert gateway.leftovers() == []
