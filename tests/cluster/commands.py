"""The programs that an operator runs."""

import asyncio
import json
import os
import subprocess


def shell(script, folder=None, stdin=None, **variables):
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=os.environ | variables,
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout


def apply(kind, name, api="v1", namespace=None, labels=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    thing = {"apiVersion": api, "kind": kind, "metadata": metadata, **body}
    shell("kubectl apply -f -", stdin=json.dumps(thing))


def restricted_namespace(name):
    apply("Namespace", name, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    shell(f"kubectl -n {name} wait --for=create serviceaccount/default")
    return name


def pods(namespace):
    found = json.loads(shell(f"kubectl -n {namespace} get pods -o json"))["items"]
    return {pod["metadata"]["name"]: pod for pod in found}


def pod_of(talk):
    return f"kernelgateway-{talk.supervisor.sandbox.id}"


async def until_pods(namespace, condition):
    """`condition` gets each pod's phase, by name."""
    async with asyncio.timeout(60):
        while True:
            found = await asyncio.to_thread(pods, namespace)
            if condition({name: pod["status"]["phase"] for name, pod in found.items()}):
                return
            await asyncio.sleep(0.5)
