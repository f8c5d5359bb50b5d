"""What the backend makes of settings, pods, policies and deadlines. These need no cluster."""

import copy
import re
import subprocess
import sys
from pathlib import Path

import pytest

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox.backend import Sandbox
from kernelgateway.sandbox.kubernetes import manifest, network, status
from kernelgateway.sandbox.kubernetes.backend import KubernetesBackend
from kernelgateway.settings import Profile, Settings, load_settings
from kernelgateway.settings.kubernetes import Kubernetes
from tests.talks import Talk, settings_for

MANUAL = (Path(__file__).parents[2] / "docs/kubernetes.md").read_text()
BOTH = ["Ingress", "Egress"]


def policy(ways, selector=None, **rules):
    spec = {"podSelector": selector or {}, "policyTypes": ways, **rules}
    return {"metadata": {"name": "-".join(ways).lower()}, "spec": spec}


def term(operator, *values):
    return {"matchExpressions": [{"key": "app", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("policies", "denied"),
    [
        ([], False),
        ([policy(BOTH)], True),
        ([policy(["Ingress"])], False),
        ([policy(["Ingress"]), policy(["Egress"])], True),
        ([policy(BOTH), policy(["Egress"], egress=[{}])], False),
        ([policy(BOTH), policy(["Ingress"], egress=[{}])], True),
        ([policy(BOTH), policy(BOTH, {"matchLabels": {"app": "web"}}, egress=[{}])], True),
        ([policy(BOTH, {"matchLabels": {"app": "web"}})], False),
        ([policy(BOTH, term("In", "web", "sandbox"))], True),
        ([policy(BOTH, term("NotIn", "sandbox"))], False),
        ([policy(BOTH, term("Exists"))], True),
        ([policy(BOTH, term("DoesNotExist"))], False),
    ],
)
def test_policies_count_only_if_together_they_deny_everything(policies, denied):
    told = network.describe(policies, {"app": "sandbox"})["network_denied_by"]
    assert told == ("filter and NetworkPolicy" if denied else "filter")


@pytest.mark.parametrize("kind", ["containers", "initContainers", "volumes"])
def test_a_pod_that_a_webhook_added_to_is_refused(kind):
    wanted = manifest.pod("name", "owner", 1234, Profile(image="image"), Kubernetes())
    admitted = copy.deepcopy(wanted)
    manifest.check_admitted(wanted, admitted)
    admitted["spec"].setdefault(kind, []).append({"name": "injected"})
    with pytest.raises(Unavailable, match=r"added the \w+ injected"):
        manifest.check_admitted(wanted, admitted)


@pytest.mark.parametrize(
    ("reason", "told"),
    [("Evicted", "the pod was evicted"), ("Terminated", "its node stopped the pod")],
)
def test_a_nodes_own_reason_is_passed_on(reason, told):
    pod = {"metadata": {}, "status": {"phase": "Failed", "reason": reason, "message": "Low."}}
    loss = status.disruption(pod)
    assert (loss.status, loss.detail) == ("unavailable", f"{told}: Low ({reason})")


@pytest.mark.parametrize(
    ("code", "reason", "link_failure", "told"),
    [
        (137, "Error", None, "crashed"),
        (137, "Error", "the sidecar went too", "crashed"),
        (137, "OOMKilled", "the sidecar went too", "out_of_memory"),
        (0, "Completed", "the sidecar went first", "unavailable"),
        (1, "Error", None, "crashed"),
    ],
)
def test_an_ending_is_blamed_only_on_evidence(code, reason, link_failure, told):
    state = {"terminated": {"exitCode": code, "reason": reason}}
    pod = {"status": {"containerStatuses": [{"name": "sandbox", "state": state}]}}
    assert status.ending(pod, link_failure).status == told


async def test_only_a_warm_sandbox_is_replaced_as_its_deadline_nears(tmp_path, monkeypatch):
    async with open_gateway(settings_for("local", tmp_path)) as gateway:
        pool = gateway.services.pool
        (await pool.take("default")).remove()
        monkeypatch.setattr(Sandbox, "warm_seconds", 2)
        talk = await Talk.start(gateway)
        await talk.ok("x = 1")
        pool._keep("default", warm := await pool.take("default"))
        assert (await warm.loss()).detail == "it was released"
        assert await talk.value("x") == "1"


async def test_a_profile_must_name_its_image():
    with pytest.raises(Invalid, match="Set `image`"):
        await KubernetesBackend(Kubernetes(), "owner", Path()).prepare(Profile())


@pytest.mark.parametrize("content", [None, "", "not: [yaml"])
async def test_a_bad_kubeconfig_is_named(tmp_path, monkeypatch, content):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    if content is not None:
        (tmp_path / "config").write_text(content)
    with pytest.raises(Unavailable, match="KUBECONFIG"):
        async with open_gateway(Settings(backend="kubernetes", data_dir=tmp_path / "data")):
            pass


@pytest.mark.parametrize(
    ("name", "value"), [("NAMESPACE", "../other"), ("CPU_REQUEST", "2"), ("MAX_UID", "5")]
)
def test_wrong_settings_are_named(name, value):
    with pytest.raises(Invalid, match=name.lower()):
        load_settings(environment={f"KERNELGATEWAY_KUBERNETES__{name}": value})


def test_both_containers_stay_within_an_openshift_range():
    settings = Kubernetes(min_uid=1_000_680_000, max_uid=1_000_689_999)
    pod = manifest.pod("name", "owner", settings.max_uid, Profile(image="image"), settings)
    users = [each["securityContext"]["runAsUser"] for each in pod["spec"]["containers"]]
    assert users == [1_000_689_999, 1_000_680_000]


def test_an_empty_host_listens_on_both_families():
    script = (
        "from kernelgateway.server.connections import bind, Settings\n"
        "print(*sorted(each.getsockname()[0] for each in bind(Settings(host='', port=0))))"
    )
    command = ["unshare", "--map-root-user", "--net", sys.executable, "-c", script]
    assert subprocess.check_output(command, text=True) == "0.0.0.0 ::\n"


def test_the_manuals_example_reaches_the_pod(tmp_path):
    (tmp_path / "settings.toml").write_text(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])
    settings = load_settings(tmp_path / "settings.toml", environment={})
    pod = manifest.pod("name", "owner", 1234, settings.profiles["default"], settings.kubernetes)
    assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    assert pod["spec"]["nodeSelector"] == {"pool": "sandboxes"}
    assert pod["spec"]["tolerations"] == [
        {"key": "sandboxes", "value": None, "effect": "NoSchedule", "operator": "Exists"}
    ]
