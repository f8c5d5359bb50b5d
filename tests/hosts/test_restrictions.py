"""Hosts that deny `local` sandboxes their namespaces or cgroups."""

import errno
import fcntl
import os
import platform
import re
import select
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox import cgroups, obstacles, template
from kernelgateway_runtime import linux
from tests.cli.commands import Shell
from tests.components import missing
from tests.talks import Talk, settings_for

KERNELGATEWAY = [sys.executable, "-m", "kernelgateway"]
CLONE, UNSHARE = {"x86_64": (56, 272), "aarch64": (220, 97)}[platform.machine()]
CAP_SYS_ADMIN = 1 << 21
# Asks the listener about each clone or unshare that would make a user namespace.
FILTER = b"".join(
    struct.pack("HBBI", *instruction)
    for instruction in [
        (0x20, 0, 0, 0),  # load the call's number
        (0x15, 1, 0, CLONE),
        (0x15, 0, 3, UNSHARE),
        (0x20, 0, 0, 16),  # load its flags
        (0x45, 0, 1, linux.CLONE_NEWUSER),
        (0x06, 0, 0, 0x7FC00000),  # ask
        (0x06, 0, 0, 0x7FFF0000),  # allow
    ]
)
RECEIVE, SEND, CONTINUE = 0xC0502100, 0xC0182101, 1


def under_ubuntus_rule(shell, *command):
    """Runs a command in which only a process with CAP_SYS_ADMIN can make a user namespace."""
    if os.geteuid():
        missing("imitating Ubuntu's rule needs root")
    # A filter holds for the thread that loads it, and for that thread's children.
    with ThreadPoolExecutor(1) as filtered:
        listener = filtered.submit(linux.load_filter_with_listener, FILTER).result()
        running = filtered.submit(run, shell, *command)
        while not running.done():
            if select.select([listener], [], [], 0.05)[0]:
                fcntl.ioctl(listener, RECEIVE, asked := bytearray(80))
                id, pid = struct.unpack_from("QI", asked)
                held = re.search(r"CapEff:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
                answer = (0, CONTINUE) if int(held, 16) & CAP_SYS_ADMIN else (-errno.EACCES, 0)
                fcntl.ioctl(listener, SEND, struct.pack("QqiI", id, 0, *answer))
        os.close(listener)
    return running.result()


def run(shell, *command):
    options = {"capture_output": True, "text": True, "timeout": 200}
    return subprocess.run(command, cwd=shell.folder, env=shell.environment, **options)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    shell.write("script.py", "print(6 * 7)")
    return shell


@pytest.fixture
def builds_no_image(shell):
    cache = shell.folder / "cache"
    shell.environment["KERNELGATEWAY_CACHE_DIR"] = str(cache)
    yield
    assert not cache.exists()


@pytest.mark.slow
def test_root_works_under_ubuntus_rule(shell):
    done = under_ubuntus_rule(shell, *KERNELGATEWAY, "run", "script.py")
    assert (done.returncode, done.stdout) == (0, "42\n"), done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("builds_no_image")
@pytest.mark.parametrize("command", ["demo", "doctor"])
def test_an_ordinary_user_gets_the_manuals_profile_under_ubuntus_rule(shell, command):
    as_on_ubuntu = (
        "mount -t tmpfs none /proc/sys/kernel;"
        "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns;"
        'exec unshare --map-user=1000 --map-group=1000 "$@"'
    )
    prefix = ["unshare", "--mount", "sh", "-ec", as_on_ubuntu, "sh"]
    done = under_ubuntus_rule(shell, *prefix, *KERNELGATEWAY, command)
    manual = (Path(__file__).parents[2] / "docs/hosts.md").read_text()
    commands = re.search(r"```sh\n(sudo tee.*?)```", manual, re.DOTALL)[1]
    commands = commands.replace("/usr/bin/python3.12", os.path.realpath(sys.executable))
    printed = re.sub("kernelgateway-[0-9a-f]{8}", "kernelgateway-HASH", done.stdout + done.stderr)
    assert done.returncode
    assert f"\n{commands}" in printed


@pytest.mark.slow
@pytest.mark.usefixtures("builds_no_image")
def test_a_host_without_user_namespaces_is_told_the_sysctl(shell):
    forbid = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    prefix = ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-ec", forbid]
    done = run(shell, *prefix, "sh", *KERNELGATEWAY, "demo")
    assert done.returncode == 3
    assert "run: sudo sysctl user.max_user_namespaces=" in done.stderr


def test_root_is_not_told_to_install_a_profile(monkeypatch):
    monkeypatch.setattr(obstacles, "_sysctl", lambda name: "1")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert "Inside a container" in obstacles.refusal("denied").message


@pytest.mark.slow
async def test_only_the_hosts_python_gets_its_library_path(tmp_path, monkeypatch):
    python, launcher = tmp_path / "python", template._launcher
    python.write_text(f'#!/bin/sh\ntest "$LD_LIBRARY_PATH" && exec {sys.executable} "$@"')
    python.chmod(0o755)
    monkeypatch.setattr(template, "_launcher", lambda *given: [python, *launcher(*given)[1:]])
    monkeypatch.setenv("LD_LIBRARY_PATH", os.getenv("LD_LIBRARY_PATH") or str(tmp_path))
    async with open_gateway(settings_for("local", tmp_path / "data")) as gateway:
        talk = await Talk.start(gateway)
        assert await talk.value("import os; 'LD_LIBRARY_PATH' in os.environ") == "False"


@pytest.mark.usefixtures("builds_no_image")
def test_require_cgroup_refuses_a_host_that_gives_none(shell, monkeypatch):
    monkeypatch.setattr(cgroups, "find_parents", lambda: None)
    monkeypatch.setattr(cgroups, "login_scope", lambda: None)
    done = shell("run", "script.py", code=3, KERNELGATEWAY_REQUIRE_CGROUP="true")
    assert "require_cgroup is set, and no cgroup can be made here" in done.stderr
