"""What must work off Linux and without the extras. Each runs in a Python made to lack things."""

import subprocess
import sys

import pytest

from tests.cli.commands import Shell

# Libraries are imported first, on the true platform. Then all of ours is imported again.
AS_ON_MACOS = """
import importlib, os, pathlib, resource, select, signal, socket, sys
import kernelgateway

LINUX = [f"kernelgateway.sandbox.{name}" for name in ("local", "on_host", "template", "cgroups")]
LINUX += [f"kernelgateway.sandbox.gvisor.{n}" for n in ("backend", "rest", "runsc", "snapshot")]
LINUX += [f"kernelgateway_supervisor.{name}" for name in ("namespaces", "syscalls")]
LINUX += ["kernelgateway_runtime.linux"]
root = pathlib.Path(kernelgateway.__file__).parent
paths = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py"))
names = sorted({".".join(path.parts).removesuffix(".__init__") for path in paths} - set(LINUX))
names = [name for name in names if not {"kubernetes", "mcp"} & set(name.split(".")[:-1])]
for name in names:
    importlib.import_module(name)
for name in [name for name in sys.modules if name.startswith(("kernelgateway", "prometheus"))]:
    del sys.modules[name]

sys.platform = "darwin"
sys.modules.update(dict.fromkeys([*LINUX, "pyseccomp"]))
for module, absent in {
    os: "eventfd fdatasync memfd_create O_PATH O_TMPFILE pidfd_open sched_getaffinity unshare",
    resource: "prlimit",
    select: "epoll",
    signal: "pidfd_send_signal SIGRTMIN",
    socket: "SO_PEERCRED SOCK_CLOEXEC TCP_CORK TCP_KEEPIDLE TCP_QUICKACK TCP_USER_TIMEOUT",
}.items():
    for name in absent.split():
        vars(module).pop(name, None)
for name in names:
    importlib.import_module(name)
assert {"kernelgateway.sandbox.docker", "kernelgateway.cli.running.run"} <= set(names)
sys.modules["kernelgateway.cli"].main()
"""

AS_ON_WINDOWS = """
import signal, sys, types
import kernelgateway.cli.running.run, kernelgateway.gateway.gateway
for name in [name for name in sys.modules if name.startswith(("kernelgateway", "prometheus"))]:
    del sys.modules[name]
for name in "ALRM CHLD CONT HUP KILL PIPE QUIT STOP URG USR1 USR2".split():
    delattr(signal, f"SIG{name}")
from kernelgateway.cli import main
from kernelgateway.gateway import gateway
gateway.sys = types.SimpleNamespace(platform="win32")
main()
"""

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["jupyter_server", "jupyterlab", "kubernetes", "mcp"]))
from kernelgateway.cli import main
main()
"""


def python(folder, code, *arguments):
    return subprocess.run(
        [sys.executable, "-c", code, *arguments],
        cwd=folder,
        env=Shell(folder).environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_all_but_the_local_backend_imports_on_macos_and_doctor_says_what_to_do(tmp_path):
    done = python(tmp_path, AS_ON_MACOS, "doctor")
    assert (done.returncode, done.stderr) == (1, "")
    assert "The local backend needs Linux." in done.stdout
    assert "No Docker engine answers." in done.stdout


def test_on_windows_a_command_says_that_no_gateway_runs_there_and_what_works(tmp_path):
    (tmp_path / "job.py").write_text("1")
    done = python(tmp_path, AS_ON_WINDOWS, "run", "job.py")
    assert done.returncode == 3
    assert "cannot run on Windows" in done.stderr and "The SDK and --url work" in done.stderr


@pytest.mark.parametrize(
    ("command", "extra"),
    [("mcp", "mcp"), ("review", "review"), ("serve --backend kubernetes", "kubernetes")],
)
def test_a_missing_extra_is_named(tmp_path, command, extra):
    done = python(tmp_path, WITHOUT_EXTRAS, *command.split())
    assert done.returncode == 3
    assert f"the `{extra}` extra" in done.stderr
    assert "Traceback" not in done.stderr
