"""Reads a pod's status: why it does not run yet, or why it ended. No I/O."""

from kernelgateway.sandbox.backend import Loss
from kernelgateway.sandbox.kubernetes.api import Json
from kernelgateway.sandbox.kubernetes.manifest import SANDBOX

# Any other reason for a container to wait is an error, such as an image that is missing.
_STARTING = ("ContainerCreating", "PodInitializing")


def is_running(pod: Json) -> bool:
    states = _states(pod)
    return bool(states) and all("running" in state for state in states.values())


def why_it_waits(pod: Json) -> str:
    scheduling = _condition(pod, "PodScheduled")
    if scheduling.get("status") == "False":
        return f"it cannot be scheduled: {_explained(scheduling)}"
    if scheduling:
        return f"its containers are still being created on {pod['spec'].get('nodeName')}"
    return "no scheduler has looked at it"


def why_it_cannot_start(pod: Json) -> str | None:
    if taken := disruption(pod):
        return taken.detail
    for name, state in _states(pod).items():
        if ended := state.get("terminated"):
            return f"its {name} container ended with code {ended['exitCode']}: {_explained(ended)}"
        if (waiting := state.get("waiting")) and waiting.get("reason") not in _STARTING:
            return _explained(waiting)
    return None


def disruption(pod: Json) -> Loss | None:
    """What the cluster did to the pod, if anything."""
    status, target = pod["status"], _condition(pod, "DisruptionTarget")
    if status.get("reason") == "DeadlineExceeded":
        seconds = pod["spec"]["activeDeadlineSeconds"]
        return Loss("unavailable", f"the pod reached its deadline of {seconds} s")
    if status.get("reason") == "Evicted":
        return Loss("unavailable", f"the pod was evicted: {_explained(status)}")
    if target.get("status") == "True":
        return Loss("unavailable", f"the pod was evicted: {_explained(target)}")
    if status.get("phase") == "Failed" and status.get("reason"):
        return Loss("unavailable", f"its node stopped the pod: {_explained(status)}")
    if "deletionTimestamp" in pod["metadata"]:
        return Loss("unavailable", "the pod was deleted")
    return None


def ending(pod: Json, link_failure: str | None) -> Loss | None:
    """How the sandbox's own container ended, if it has."""
    if not (ended := _states(pod).get(SANDBOX, {}).get("terminated")):
        return None
    if ended.get("reason") == "OOMKilled":
        return Loss("out_of_memory", "the container was killed for its memory")
    # A supervisor whose link has failed exits with one of these, and that is not its own doing.
    if link_failure and ended["exitCode"] in (0, 1):
        return Loss("unavailable", link_failure)
    return Loss("crashed", f"the container ended with code {ended['exitCode']}")


def _states(pod: Json) -> dict[str, Json]:
    return {one["name"]: one["state"] for one in pod["status"].get("containerStatuses", [])}


def _condition(pod: Json, kind: str) -> Json:
    return next((one for one in pod["status"].get("conditions", []) if one["type"] == kind), {})


def _explained(part: Json) -> str:
    reason, message = part.get("reason"), part.get("message", "")[:500].strip().rstrip(".")
    return f"{message} ({reason})" if message else str(reason)
