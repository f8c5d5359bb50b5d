"""The pod that a sandbox runs in, and what the cluster made of it. No I/O."""

from kubernetes.utils.quantity import parse_quantity

from kernelgateway.errors import Unavailable
from kernelgateway.events import Enforced
from kernelgateway.files.names import INPUT_DEPTH
from kernelgateway.sandbox.kubernetes.api import Json
from kernelgateway.settings import Profile
from kernelgateway.settings.kubernetes import Kubernetes
from kernelgateway_image import CLOSED_FOLDER, ENTRYPOINT, ENVIRONMENT, UID

OWNER_LABEL = "kernelgateway.owner"
SANDBOX, SIDECAR = "sandbox", "sidecar"
SIDECAR_COMMAND = [*ENTRYPOINT[:-1], f"{ENTRYPOINT[-1]}.sidecar"]

_MIB = 1 << 20
# At its limit, cgroup v2 kills the whole container, as does gVisor, whose own memory counts too.
# So the supervisor enforces the profile's figure, and the cgroup's limit is this much higher.
_HEADROOM_BYTES, _RUNTIME_HEADROOM_BYTES = 64 * _MIB, 256 * _MIB
# Each file takes whole blocks, and the kubelet evicts a pod whose volume is over its limit.
_BLOCK_BYTES = 1 << 16
_FOLDER_BYTES = 1 << 12
# Beyond `start_seconds`, for the gateway to see that the pod runs and to open its stream.
_JOIN_SECONDS = 15


def pod(name: str, owner: str, uid: int, profile: Profile, settings: Kubernetes) -> Json:
    limits = profile.limits
    patience = str(settings.start_seconds + _JOIN_SECONDS)
    memory = limits.memory_bytes + _headroom(profile)
    inputs = limits.inputs_bytes + (limits.inputs + 1) * (
        _BLOCK_BYTES + INPUT_DEPTH * _FOLDER_BYTES
    )
    placed = ["inputs", "shared"] if profile.shared else ["inputs"]
    sandbox = {
        **_container(SANDBOX, uid, profile, settings),
        "command": [*ENTRYPOINT, "pod", patience, str(limits.tasks)],
        "resources": {
            "requests": {"memory": str(memory), "cpu": _cores(settings.cpu_request)},
            "limits": {"memory": str(memory), "cpu": _cores(settings.cpu_limit)},
        },
        "volumeMounts": [
            *({"name": each, "mountPath": f"/{each}", "readOnly": True} for each in placed),
            {"name": "outputs", "mountPath": "/outputs"},
            {"name": "tmp", "mountPath": "/tmp"},
            # In place of the runtime's, which is writable, and larger than any watchdog expects.
            {"name": "shm", "mountPath": "/dev/shm", "readOnly": not profile.allow_processes},
            {"name": "user", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True},
        ],
    }
    sidecar = {
        **_container(SIDECAR, settings.min_uid, profile, settings),
        "command": [*SIDECAR_COMMAND, "wait", patience],
        "resources": {
            "requests": {"memory": "32Mi", "cpu": "20m"},
            "limits": {"memory": "128Mi", "cpu": "1"},
        },
        "volumeMounts": [{"name": each, "mountPath": f"/{each}"} for each in placed],
    }
    passwd = {"path": "passwd", "fieldRef": {"fieldPath": "metadata.annotations['passwd']"}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": "kernelgateway-sandbox", OWNER_LABEL: owner},
            "annotations": {
                **settings.annotations,
                "passwd": f"sandbox:x:{uid}:{UID}:sandbox:/tmp:/nonexistent\n",
            },
        },
        "spec": {
            "containers": [sandbox, sidecar],
            "volumes": [
                *({"name": each, "emptyDir": {"sizeLimit": f"{inputs:d}"}} for each in placed),
                _in_memory("outputs", limits.outputs_bytes),
                _in_memory("tmp", limits.tmp_bytes),
                _in_memory("shm", _MIB),
                {"name": "user", "downwardAPI": {"items": [passwd]}},
            ],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": settings.deadline_seconds,
            # With none, an evicted pod would vanish before we could read why.
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "hostname": "sandbox",
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "runtimeClassName": profile.runtime,
            "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
            "nodeSelector": settings.node_selector,
            "tolerations": [
                {**one.model_dump(), "operator": "Exists" if one.value is None else "Equal"}
                for one in settings.tolerations
            ],
        },
    }


def check_admitted(wanted: Json, admitted: Json) -> None:
    """Refuse a pod to which a webhook added a container or a volume, such as a token."""

    def contents(pod: Json) -> set[str]:
        containers = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", [])]
        return {f"the container {one['name']}" for one in containers} | {
            f"the volume {one['name']}" for one in pod["spec"]["volumes"]
        }

    if added := sorted(contents(admitted) - contents(wanted)):
        message = f"The cluster added {' and '.join(added)} to a sandbox's pod."
        raise Unavailable("sandbox_refused", message)


def enforced(running: Json, profile: Profile, network: dict[str, str]) -> Enforced:
    spec, statuses = running["spec"], running["status"]["containerStatuses"]
    sandbox = next(one for one in spec["containers"] if one["name"] == SANDBOX)
    status = next(one for one in statuses if one["name"] == SANDBOX)
    memory = int(parse_quantity(sandbox["resources"]["limits"]["memory"]))
    return Enforced(
        backend="kubernetes",
        runtime=spec.get("runtimeClassName", "default"),
        image_reference=status["imageID"] or status["image"],
        limits_by="cgroup and watchdog",
        memory_bytes=memory - _headroom(profile),
        tasks=int(sandbox["command"][-1]),
        details={
            "pod": f"{running['metadata']['namespace']}/{running['metadata']['name']}",
            "node": spec["nodeName"],
            "cgroup_memory_bytes": str(memory),
            # Not every runtime applies the rlimit.
            "tasks_by": "watchdog" if profile.runtime else "rlimit and watchdog",
            "deadline_seconds": str(spec["activeDeadlineSeconds"]),
            **network,
        },
    )


def _container(name: str, uid: int, profile: Profile, settings: Kubernetes) -> Json:
    return {
        "name": name,
        "image": profile.image,
        "imagePullPolicy": settings.image_pull_policy,
        "env": [{"name": variable, "value": value} for variable, value in ENVIRONMENT.items()],
        # This file is on the node's disk, anyone may write to it, and it becomes the pod's status.
        "terminationMessagePath": f"/{CLOSED_FOLDER}/termination-log",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": uid,
            "runAsGroup": UID,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _headroom(profile: Profile) -> int:
    behind = _RUNTIME_HEADROOM_BYTES if profile.runtime else _HEADROOM_BYTES
    return profile.limits.rollback_bytes + behind


def _cores(count: float) -> str:
    return f"{round(count * 1000)}m"


def _in_memory(name: str, size: int) -> Json:
    # A tmpfs rounds up to whole pages. Full, it must not be over the limit that gets a pod evicted.
    return {"name": name, "emptyDir": {"medium": "Memory", "sizeLimit": f"{-size % 4096 + size:d}"}}
