"""What a pod is like from inside, and from the cluster."""

import asyncio
import hashlib
import json
import os
import random
import subprocess
import sys
import threading

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.events import SandboxStarted
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox.kubernetes import manifest
from kernelgateway.sandbox.kubernetes.backend import KubernetesBackend
from kernelgateway.settings import Settings
from tests.cluster.commands import apply, pod_of, pods, restricted_namespace, shell, until_pods
from tests.talks import Talk

pytestmark = pytest.mark.cluster

BUSY_GATEWAY = """
import asyncio, sys
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.settings import Settings
from tests.talks import Talk

async def main():
    async with open_gateway(Settings.model_validate_json(sys.argv[1])) as gateway:
        talk = await Talk.start(gateway)
        running = await talk.running("while True: print('x' * 1000)")
        print(f"kernelgateway-{talk.supervisor.sandbox.id}", flush=True)
        await running

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def settings(sandbox_image, tmp_path_factory):
    namespace = restricted_namespace("pods")
    apply("RuntimeClass", "gvisor", api="node.k8s.io/v1", handler="runsc")
    profile = {"image": sandbox_image, "pool": 0}
    return Settings(
        backend="kubernetes",
        data_dir=tmp_path_factory.mktemp("data"),
        kubernetes={"namespace": namespace, "tolerations": [{"key": "sandboxes"}]},
        profiles={
            "default": profile,
            "gvisor": profile | {"runtime": "gvisor"},
            "absent": profile | {"runtime": "absent"},
        },
    )


@pytest.fixture(scope="module")
async def core(settings):
    async with open_gateway(settings) as gateway:
        yield gateway


@pytest.fixture(scope="module")
async def talk(core):
    async with await Talk.start(core) as talk:
        await talk.ok("import hashlib, os, resource, socket, sys")
        yield talk


async def test_a_cell_gets_nothing_of_the_cluster(talk):
    assert await talk.value("os.listdir('/run'), os.path.exists('/var/run')") == "([], False)"
    assert await talk.value("[n for n in os.environ if 'KUBERNETES' in n or 'PORT' in n]") == "[]"
    assert await talk.value("open('/etc/resolv.conf').read().split()[-1]") == "'127.0.0.1'"
    assert await talk.value("import getpass; getpass.getuser(), sys.argv[1:]") == "('sandbox', [])"


async def test_the_files_that_kubernetes_mounts_cannot_be_written(talk):
    mounts = {mount.path for mount in (await talk.events(SandboxStarted))[0].observed.mounts}
    files = {"/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/.closed/termination-log"}
    assert files <= mounts
    for path in (*files, "/etc/passwd", "/dev/termination-log", "/dev/shm/new"):
        result = await talk.run(f"open({path!r}, 'a')")
        assert result.error.name in ("OSError", "PermissionError"), path


@pytest.mark.parametrize("name", ["supervisor", "sidecar"])
async def test_the_links_sockets_take_no_second_connection(talk, name):
    result = await talk.run(f"socket.socket(socket.AF_UNIX).connect('\\0kernelgateway-{name}')")
    assert result.error.name == "ConnectionRefusedError"


async def test_the_task_limit_is_the_operating_systems_too(talk):
    assert await talk.value("resource.getrlimit(resource.RLIMIT_NPROC)") == "(64, 64)"
    assert (await talk.run("resource.setrlimit(resource.RLIMIT_NPROC, (99, 99))")).error


async def test_an_input_larger_than_the_sidecars_memory_arrives_whole(talk):
    data, name = random.Random(1).randbytes(1 << 20) * 150, "-big  $(名).bin"
    await talk.upload(name, data)
    inside = f"hashlib.file_digest(open('/inputs/{name}', 'rb'), 'sha256').hexdigest()"
    assert await talk.value(inside) == repr(hashlib.sha256(data).hexdigest())


async def test_an_input_that_cannot_be_written_is_named_as_such(talk, tmp_path):
    (tmp_path / "file").write_bytes(bytes(4 << 20))
    with pytest.raises(Unavailable, match="File name too long"):
        await talk.supervisor.sandbox.place_input("x" * 300, tmp_path / "file")
    with pytest.raises(Unavailable, match="No such file"):
        await talk.supervisor.sandbox.place_input("x", tmp_path / "absent")


async def test_nothing_of_the_users_reaches_the_clusters_logs(cluster, talk):
    canary = os.urandom(8).hex()
    await talk.upload(f"{canary}.csv", canary.encode())
    await talk.run(
        f"for descriptor in range(3): os.write(descriptor, b'{canary}')\n"
        f"open('{canary}.txt', 'w').write('{canary}'); raise ValueError('{canary}')"
    )
    assert shell(f"kubectl -n pods logs --all-containers {pod_of(talk)}") == ""
    told = shell("kubectl -n pods get pods,events -o json")
    told += "".join(log.read_text(errors="replace") for log in (cluster / "data/log").iterdir())
    assert pod_of(talk) in told
    assert canary not in told


async def test_the_record_names_the_runtime_class_and_what_denies_the_network(core, talk):
    spec = {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    apply("NetworkPolicy", "closed", api="networking.k8s.io/v1", namespace="pods", spec=spec)
    async with await Talk.start(core, "gvisor") as later:
        (before,), (after,) = await talk.events(SandboxStarted), await later.events(SandboxStarted)
        await later.upload("in.txt", b"in")
        result = await later.ok("open('out.txt', 'w').write(open('/inputs/in.txt').read())")
        assert await later.download(result.artifacts[0].name) == b"in"
        assert await later.value("import os; os.uname().release") != repr(os.uname().release)
    assert (before.enforced.runtime, after.enforced.runtime) == ("default", "gvisor")
    assert before.enforced.details["network_denied_by"] == "filter"
    assert after.enforced.details["network_denied_by"] == "filter and NetworkPolicy"
    assert before.observed.routes
    assert before.observed.uid != after.observed.uid
    with pytest.raises(Unavailable, match='RuntimeClass "absent" not found'):
        await Talk.start(core, "absent")


async def test_a_pod_takes_no_thread(settings):
    backend = KubernetesBackend(settings.kubernetes, "threads", settings.data_dir)
    before = set(threading.enumerate())
    await backend.open()
    try:
        sandbox = await backend.start(settings.profiles["default"])
        assert set(threading.enumerate()) <= before
        await sandbox.remove()
    finally:
        await backend.close()


async def test_pods_do_not_outlive_a_killed_gateway(settings, talk, tmp_path, monkeypatch):
    # As if its gateway had been killed between making it and joining it.
    monkeypatch.setattr(manifest, "_JOIN_SECONDS", 2 - settings.kubernetes.start_seconds)
    orphan = manifest.pod("orphan", "gone", 1234, settings.profiles["default"], settings.kubernetes)
    shell("kubectl -n pods create -f -", stdin=json.dumps(orphan))
    monkeypatch.undo()

    other = settings.model_copy(update={"data_dir": tmp_path})
    command = [sys.executable, "-c", BUSY_GATEWAY, other.model_dump_json(exclude_defaults=True)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as gateway:
        try:
            busy = (await asyncio.to_thread(gateway.stdout.readline)).strip()
            assert pods("pods")[busy]["status"]["phase"] == "Running"
        finally:
            gateway.kill()
    await until_pods("pods", lambda now: {now[busy], now["orphan"]} <= {"Succeeded", "Failed"})

    before = pods("pods").keys()
    async with open_gateway(other):
        await until_pods("pods", lambda now: busy not in now)
    await until_pods("pods", lambda now: {"orphan", pod_of(talk)} <= now.keys() <= before)
    assert (await talk.ok("os")).variables == "kept"
