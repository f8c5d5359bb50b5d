"""Whatever the cluster does to a pod, the status is true and the conversation goes on."""

import asyncio
import contextlib
import json
import os
from urllib.parse import urlsplit

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.evidence.verify import verify
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox.kubernetes import api
from kernelgateway.settings import Settings
from tests.cluster.commands import pod_of, pods, restricted_namespace, shell, until_pods
from tests.talks import Talk, eventually

pytestmark = pytest.mark.cluster

IMAGE = "localhost/comes-and-goes:1"
SLEEP = "import time; open('kept.txt', 'w').close(); print('go'); time.sleep(50)"


class Wire:
    """Lies between the gateway and the real API server, and can be cut or fall silent."""

    def __init__(self, address):
        self.address = address
        self.state = "up"
        self.writers = []

    async def serve(self, reader, writer):
        if self.state != "cut":
            far_reader, far_writer = await asyncio.open_connection(*self.address)
            self.writers += [writer, far_writer]
            await asyncio.gather(self.copy(reader, far_writer), self.copy(far_reader, writer))
        writer.close()

    async def copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 16):
                if self.state == "up":
                    writer.write(data)

    def set(self, state):
        self.state = state
        while state != "silent" and self.writers:
            self.writers.pop().transport.abort()


@pytest.fixture(scope="module")
async def wire(cluster, tmp_path_factory):
    config = json.loads(shell("kubectl config view --raw -o json"))
    server = config["clusters"][0]["cluster"]
    real = urlsplit(server["server"])
    wire = Wire((real.hostname, real.port))
    async with await asyncio.start_server(wire.serve, "127.0.0.1") as listener:
        server["server"] = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        server["tls-server-name"] = "kubernetes.default.svc"
        wire.kubeconfig = tmp_path_factory.mktemp("wire") / "kubeconfig"
        wire.kubeconfig.write_text(json.dumps(config))
        yield wire
        wire.set("cut")


@pytest.fixture(scope="module")
async def core(wire, sandbox_image, tag_image, tmp_path_factory):
    tag_image(sandbox_image, IMAGE)
    shell("kubectl label nodes --all --overwrite room=yes")
    settings = Settings(
        backend="kubernetes",
        data_dir=tmp_path_factory.mktemp("data"),
        kubernetes={
            "namespace": restricted_namespace("faults"),
            "node_selector": {"room": "yes"},
            "image_pull_policy": "Never",
        },
        # Whether a state had been saved before a fault would depend on timing.
        profiles={"default": {"image": IMAGE, "pool": 0, "save_variables": False}},
    )
    async with contextlib.AsyncExitStack() as opened:
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(os.environ, "KUBECONFIG", str(wire.kubeconfig))
            gateway = await opened.enter_async_context(open_gateway(settings))
        yield gateway


@pytest.fixture(scope="module")
async def talk(core):
    async with await Talk.start(core) as talk:
        await talk.upload("in.txt", b"in")
        await talk.ok("x = open('kept.txt', 'w').write('out')")
        yield talk
    notebook = await core.record.notebook(talk.conversation.id)
    assert verify(notebook, keys=[core.record.public_key_pem]).ended


@pytest.fixture
def change(core, monkeypatch):
    """Changes a setting for the pods to come."""
    values = vars(core.settings.kubernetes)
    return lambda name, value: monkeypatch.setitem(values, name, value)


def assert_unavailable(result, cause):
    assert result.status == "unavailable", result.text
    assert cause in result.text


async def goes_on(talk):
    result = await talk.ok("open('/inputs/in.txt').read(), open('kept.txt').read(), 'x' in dir()")
    assert result.value == "('in', 'out', False)"
    await talk.ok("x = 1")


async def drop_sandboxes(core):
    """The conversation's, and the spare one that a pool starts after a failure."""
    pool = core.services.pool
    await eventually(lambda: not pool._tasks)
    for supervisor in list(pool._live):
        supervisor.remove()
        await supervisor.removal


async def test_a_deleted_pod(talk):
    running = await talk.running(SLEEP)
    shell(f"kubectl -n faults delete pod {pod_of(talk)} --wait=false")
    result = await running
    assert_unavailable(result, "The pod was deleted")
    assert (result.variables, result.stdout) == ("lost", "go\n")
    await goes_on(talk)


async def test_an_evicted_pod(talk):
    running, name = await talk.running(SLEEP), pod_of(talk)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/faults/pods/{name}/eviction"
    shell(f"kubectl create --raw {path} -f -", stdin=json.dumps(eviction))
    assert_unavailable(await running, "The pod was evicted")
    await goes_on(talk)


async def test_a_pod_at_its_deadline(core, talk):
    deadline = pods("faults")[pod_of(talk)]["spec"]["activeDeadlineSeconds"]
    assert deadline == core.settings.kubernetes.deadline_seconds
    assert talk.supervisor.sandbox.warm_seconds == deadline / 2
    running = await talk.running(SLEEP)
    sooner = json.dumps({"spec": {"activeDeadlineSeconds": 1}})
    shell(f"kubectl -n faults patch pod {pod_of(talk)} -p '{sooner}'")
    assert_unavailable(await running, "The pod reached its deadline of 1 s")
    await goes_on(talk)


async def test_a_memory_kill_of_the_whole_container(core, talk):
    """As under cgroup v2 when the watchdog is too late: here the cgroup's limit is the lower."""
    await drop_sandboxes(core)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("kernelgateway.sandbox.kubernetes.manifest._HEADROOM_BYTES", -256 << 20)
        await goes_on(talk)
    result = await talk.run("open('/proc/self/oom_score_adj', 'w').write('0'); b'x' * (1 << 30)")
    assert result.status == "out_of_memory", result.text
    assert "The container was killed for its memory" in result.text


async def test_a_pod_that_cannot_be_scheduled(core, talk, change):
    await drop_sandboxes(core)
    change("start_seconds", 2)
    shell("kubectl label nodes --all room-")
    assert_unavailable(await talk.run("1"), "cannot be scheduled: 0/1 nodes are available")
    assert "cannot be scheduled" in core.problem
    change("start_seconds", 60)
    shell("kubectl label nodes --all room=yes")
    await goes_on(talk)
    assert core.problem is None


async def test_a_shutdown_does_not_wait_for_a_pod_that_cannot_be_scheduled(core, tmp_path):
    cluster = core.settings.kubernetes.model_copy(update={"start_seconds": 600})
    settings = core.settings.model_copy(
        update={"data_dir": tmp_path, "kubernetes": cluster, "shutdown_seconds": 0}
    )
    async with open_gateway(settings) as gateway:
        await Talk.start(gateway)
        vars(cluster)["node_selector"] = {"no": "such-node"}
        waiting = asyncio.ensure_future(Talk.start(gateway))
        await until_pods("faults", lambda now: "Pending" in now.values())
    with pytest.raises(Unavailable, match="shutting down"):
        await waiting
    await until_pods("faults", lambda now: "Pending" not in now.values())


async def test_a_missing_image(core, talk, sandbox_image, tag_image):
    await drop_sandboxes(core)
    tag_image(None, IMAGE)
    assert_unavailable(await talk.run("1"), f'"{IMAGE}" is not present')
    tag_image(sandbox_image, IMAGE)
    await goes_on(talk)


async def test_an_outage_of_the_api(core, talk, wire, monkeypatch):
    running, name = await talk.running(SLEEP), pod_of(talk)
    wire.set("cut")
    assert_unavailable(await running, "through the Kubernetes API, was lost")
    assert_unavailable(await talk.run("1"), "The Kubernetes API does not answer")
    await until_pods("faults", lambda now: now[name] != "Running")
    monkeypatch.setattr(api, "_HEARTBEAT_SECONDS", 4)
    wire.set("up")
    await goes_on(talk)
    await until_pods("faults", lambda now: name not in now)

    running = await talk.running(SLEEP)
    monkeypatch.setattr(api, "_REQUEST_SECONDS", 1)
    wire.set("silent")
    assert_unavailable(await running, "through the Kubernetes API, was lost")
    monkeypatch.undo()
    wire.set("up")
    await goes_on(talk)
