"""What the namespace's NetworkPolicies say about a pod. No I/O.

Whether a cluster acts on them cannot be seen without sending a packet, and we send none. The
system-call filter is certain: a sandbox that does not observe it is refused.
"""

from kernelgateway.sandbox.kubernetes.api import Json

UNREADABLE = {"network_denied_by": "filter", "network_policy": "the gateway may not list them"}


def describe(policies: list[Json], labels: dict[str, str]) -> dict[str, str]:
    chosen = [one for one in policies if _selects(one["spec"].get("podSelector", {}), labels)]
    names = ", ".join(sorted(one["metadata"]["name"] for one in chosen))
    if all(_closes([one["spec"] for one in chosen], way) for way in ("Ingress", "Egress")):
        return {
            "network_denied_by": "filter and NetworkPolicy",
            "network_policy": f"all traffic is denied by {names} (enforcement was not tested)",
        }
    found = f"some traffic is allowed under {names}" if chosen else "none selects the pod"
    return {"network_denied_by": "filter", "network_policy": found}


def _closes(specs: list[Json], way: str) -> bool:
    """Policies only add up: one rule in any of them opens the way."""
    governing = [spec for spec in specs if way in spec["policyTypes"]]
    return bool(governing) and not any(spec.get(way.lower()) for spec in governing)


def _selects(selector: Json, labels: dict[str, str]) -> bool:
    def holds(term: Json) -> bool:
        present, listed = term["key"] in labels, labels.get(term["key"]) in term.get("values", [])
        answers = {
            "In": listed,
            "NotIn": not listed,
            "Exists": present,
            "DoesNotExist": not present,
        }
        return answers[term["operator"]]

    exact: dict[str, str] = selector.get("matchLabels", {})
    return exact.items() <= labels.items() and all(map(holds, selector.get("matchExpressions", [])))
