"""Gateways on a host with systemd and cgroups v2. `.ci/guest` runs this as root, in its guest.

It changes the machine that it runs on, so its name keeps pytest from collecting it elsewhere.
"""

import contextlib
import os
import re
import signal
import subprocess
import time
from pathlib import Path
from urllib.request import urlopen

import httpx
import pytest

PROJECT = Path(__file__).parents[2]
CGROUPS = Path("/sys/fs/cgroup")
UNIT = CGROUPS / "system.slice/kernelgateway.service"
PROGRAM = "/opt/kernelgateway/bin/kernelgateway"
URL = "http://127.0.0.1:8888"
PATIENCE = 900
# An emulated processor is some twenty times slower, and the image is built already.
VARIABLES = {
    "KERNELGATEWAY_CACHE_DIR": "/var/cache/kernelgateway",
    "KERNELGATEWAY_PROFILES__DEFAULT__REQUIREMENTS": str(PROJECT / "tests/hosts/pandas.txt"),
    "KERNELGATEWAY_PROFILES__DEFAULT__POOL": "0",
    # With room for a rollback, the supervisor would stop a cell before the cgroup does.
    "KERNELGATEWAY_PROFILES__DEFAULT__LIMITS__ROLLBACK_BYTES": "0",
    "KERNELGATEWAY_PROFILES__DEFAULT__LIMITS__WALL_SECONDS": "300",
    "KERNELGATEWAY_PROFILES__DEFAULT__LIMITS__CPU_SECONDS": "300",
    "KERNELGATEWAY_PROFILES__DEFAULT__LIMITS__SUMMARY_SECONDS": "300",
    "KERNELGATEWAY_PROFILES__DEFAULT__LIMITS__MEMORY_BYTES": "256MiB",
    "KERNELGATEWAY_PROFILES__DEFAULT__LIMITS__TASKS": "24",
}
TOKEN = "a-token-for-the-guest"


def sh(script, check=True):
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, cwd="/")
    assert not (check and done.returncode), f"{script}\n{done.stdout}{done.stderr}"
    return done


def until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(3)


def ready():
    with contextlib.suppress(OSError), urlopen(f"{URL}/healthz", timeout=10):
        return True
    return False


def sandbox_cgroups():
    return [path for path in CGROUPS.rglob("kernelgateway-*") if not path.suffix]


def leftovers():
    found = list(CGROUPS.rglob("kernelgateway*"))
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found += [line for line in [command.read_text()] if "kernelgateway_supervisor" in line]
    return found


@pytest.fixture(autouse=True)
def nothing_is_left():
    yield
    with contextlib.suppress(AssertionError):
        until(lambda: not leftovers(), seconds=60)
    assert leftovers() == []


@pytest.fixture(scope="module")
def analyst():
    sh("useradd --create-home analyst")
    return "analyst"


def work(token=TOKEN):
    """The invoice job, a memory kill and the task limit. Gives the cgroups and the notebook."""
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=URL, headers=headers, timeout=PATIENCE) as http:

        def ask(method, path, **options):
            response = http.request(method, path, **options)
            assert response.is_success, response.text
            return response.json() if response.content else None

        def run(code):
            return ask("POST", f"{conversation}/cells", json={"code": code})

        conversation = f"/v1/conversations/{ask('POST', '/v1/conversations', json={})['id']}"
        examples = PROJECT / "docs/examples"
        invoices = (examples / "invoices.csv").read_bytes()
        ask("PUT", f"{conversation}/inputs/invoices.csv", content=invoices)
        job = run((examples / "invoice_cell.py").read_text())
        assert job["stdout"] == "Net amount: 350.84. Lines with an identical twin: 5.\n"
        assert [artifact["name"] for artifact in job["artifacts"]] == ["duplicates.csv"]

        cgroups = sandbox_cgroups()
        filled = run("held = [b'x' * (8 << 20) for _ in range(64)]")
        assert filled["status"] == "out_of_memory", filled["text"]
        crowded = run(
            "import _thread, time\nfor _ in range(100): _thread.start_new_thread(time.sleep, (60,))"
        )
        assert run("import os; os.listdir()")["value"] == "['duplicates.csv']"
        assert {path.parent for path in sandbox_cgroups()} == {path.parent for path in cgroups}
        notebook = http.get(f"{conversation}/notebook").raise_for_status().text
        stops = re.findall(r'"stopped": ?"(\w+)"', notebook)
        assert stops == ["memory_bytes", "tasks"], crowded["text"]
        assert set(re.findall(r'"limits_by": ?"([^"]+)"', notebook)) == {"cgroup"}
        ask("DELETE", conversation)
    return cgroups, notebook


def serve_command(name, *options, **more):
    variables = VARIABLES | {"KERNELGATEWAY_TOKEN": TOKEN} | more
    settings = " ".join(f"{key}={value}" for key, value in variables.items())
    return f"env {settings} {PROGRAM} serve --data-dir /tmp/{name} {' '.join(options)}"


@contextlib.contextmanager
def serving(*command):
    """A gateway that `command` starts and waits for. It is stopped as an operator would."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd="/") as process:
        until(lambda: ready() or process.poll() is not None)
        assert process.poll() is None
        pid = gateway_pid()
        try:
            yield Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")
        finally:
            os.kill(pid, signal.SIGTERM)
        assert process.wait() == 0


def gateway_pid():
    for command in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if command.read_text().split("\0")[1:3] == [PROGRAM, "serve"]:
                return int(command.parent.name)
    raise AssertionError("no gateway runs")


def in_a_unit(name, *properties):
    options = [f"--property={one}" for one in properties]
    return ["systemd-run", "--quiet", "--pipe", "--collect", f"--unit={name}", *options, "sh", "-c"]


def from_a_login(user):
    return ["runuser", "--login", user, "--command"]


@pytest.fixture(scope="module")
def manuals_unit():
    """Installs the unit as docs/deploy.md says, and gives the token."""
    section = (PROJECT / "docs/deploy.md").read_text().split("\n## systemd\n")[1].split("\n## ")[0]
    _, settings, unit, commands = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
    Path("/etc/kernelgateway.toml").write_text(settings)
    lines = "".join(f"Environment={name}={value}\n" for name, value in VARIABLES.items())
    Path("/etc/systemd/system/kernelgateway.service").write_text(f"{unit}[Service]\n{lines}")
    return sh(commands).stdout.strip()


@contextlib.contextmanager
def unit_running():
    sh("systemctl start kernelgateway")
    try:
        until(lambda: ready() or not UNIT.exists())
        assert ready()
        yield
    finally:
        sh("systemctl stop kernelgateway")
        print(sh("journalctl --unit kernelgateway --output cat --lines 30").stdout)


def test_the_manuals_unit(manuals_unit):
    with unit_running():
        cgroups, _ = work(manuals_unit)
        assert {path.parent for path in cgroups} == {UNIT}
    assert sh("systemctl show --property=Result --value kernelgateway").stdout == "success\n"
    assert not Path("/var/lib/kernelgateway/data/sandboxes").exists()


def test_the_unit_comes_back_after_a_kill(manuals_unit):
    with unit_running():
        os.kill(gateway_pid(), signal.SIGKILL)
        until(lambda: not ready())
        until(ready)


def test_root_in_a_delegated_unit_keeps_sandboxes_within_it():
    command = serve_command("root-unit", "--backend local")
    with serving(*in_a_unit("own", "Delegate=yes", "MemoryMax=1G"), command) as own:
        cgroups, _ = work()
        assert own == "system.slice/own.service/gateway"
        assert {path.parent for path in cgroups} == {CGROUPS / "system.slice/own.service"}


@pytest.mark.parametrize("kind", [[], ["--scope"]], ids=["service", "scope"])
def test_root_makes_no_cgroup_beside_a_unit_with_limits(kind):
    command = serve_command("plain", "--backend local", KERNELGATEWAY_REQUIRE_CGROUP="true")
    options = " ".join(kind or ["--pipe"])
    done = sh(f"systemd-run --quiet --collect {options} --property=MemoryMax=1G {command}", False)
    assert done.returncode == 3, done.stderr
    assert "require_cgroup is set" in done.stderr
    assert "Delegate=yes" in done.stderr


@pytest.mark.parametrize("user", ["root", "analyst"])
def test_a_login_gets_a_scope_within_its_slice(user, analyst):
    slice = f"user.slice/user-{sh(f'id -u {user}').stdout.strip()}.slice"
    with serving(*from_a_login(user), serve_command(f"login-{user}", "--backend local")) as own:
        cgroups, _ = work()
        assert re.fullmatch(rf"{slice}/session-\w+\.scope", own)
        (scope,) = {path.parent for path in cgroups}
        assert scope.match("kernelgateway-*.scope")
        assert scope.is_relative_to(CGROUPS / slice)


@pytest.mark.parametrize(
    ("engine", "path"), [("docker", "/run/docker.sock"), ("podman", "/run/podman/podman.sock")]
)
def test_an_engine(engine, path):
    sh(f"systemctl start {engine}.socket {engine}.service")
    try:
        # In this slow machine, an engine's first answer can take longer than `auto` waits.
        with httpx.Client(transport=httpx.HTTPTransport(uds=path), timeout=PATIENCE) as http:
            http.get("http://engine/version").raise_for_status()
        with serving("sh", "-c", serve_command(engine, DOCKER_HOST=f"unix://{path}")):
            _, notebook = work()
        assert set(re.findall(r'"backend": ?"(\w+)"', notebook)) == {"docker"}
        with httpx.Client(transport=httpx.HTTPTransport(uds=path), timeout=PATIENCE) as http:
            assert http.get("http://engine/containers/json?all=1").json() == []
            assert not http.get("http://engine/volumes").json()["Volumes"]
    finally:
        sh(f"systemctl stop {engine}.socket {engine}.service")


# Ubuntu's kernel moves a process that makes a user namespace to a profile that denies every
# capability, unless its program has a profile. Debian's cannot, so here the login starts in one.
WITHOUT_CAPABILITIES = """
abi <abi/4.0>,
profile without_capabilities flags=(attach_disconnected) {
  deny capability,
  userns, mount, umount, pivot_root, network, unix, signal, ptrace, dbus,
  /{,**} rwlkm,
  /** pix,
}
"""


def test_the_printed_apparmor_profile_lets_an_ordinary_user_start(analyst):
    Path("/tmp/restriction").write_text(WITHOUT_CAPABILITIES)
    sh("apparmor_parser --replace /tmp/restriction")
    confined = "aa-exec --profile without_capabilities --"
    command = f"{confined} {serve_command('apparmor', '--backend local')}"
    refused = sh(
        "unshare --mount sh -ec 'mount -t tmpfs none /proc/sys/kernel;"
        "echo 1 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns;"
        f"runuser --user {analyst} -- {command}'",
        check=False,
    )
    assert refused.returncode == 3, refused.stderr
    assert "This host cannot start a local sandbox" in refused.stderr
    sh(refused.stderr.partition("\n\n")[2])
    with serving(*from_a_login(analyst), command):
        work()
