"""The Compose commands of docs/deploy.md. The engine may have no bridge, so there is no network."""

import os
import shutil
from pathlib import Path

import pytest

from tests.cluster.commands import shell
from tests.components import missing

pytestmark = pytest.mark.cluster

PROJECT = Path(__file__).parents[3]
OVERRIDE = """
services:
  gateway:
    network_mode: none
    ports: !reset []
    environment: {KERNELGATEWAY_PROFILES__DEFAULT__POOL: "0"}
    volumes: ["./examples:/examples:ro"]
"""
INSIDE = "docker compose exec -T -e KERNELGATEWAY_URL=http://127.0.0.1:8888 -w /tmp gateway"
JOB = f"""
{INSIDE} sh -ec 'cp /examples/invoice* . && python3 invoice_job.py > /dev/null
  kernelgateway verify out/audit.ipynb --key /data/record/public-keys/*.pem > /dev/null'
"""
COUNT = f"""
{INSIDE} python3 -c 'import httpx, os
headers = {{"Authorization": "Bearer " + os.environ["KERNELGATEWAY_TOKEN"]}}
reply = httpx.get("http://127.0.0.1:8888/v1/conversations", headers=headers)
print(len(reply.json()["conversations"]))'
"""


def test_the_invoice_job_runs_and_a_backup_restores_the_record(cluster, manual, tmp_path):
    scheme, _, socket = os.environ["DOCKER_HOST"].partition("://")
    if scheme != "unix":
        missing("Compose needs an engine on this machine")
    folder = tmp_path / "extensions/kubernetes"
    shutil.copytree(PROJECT / "docs/examples", folder / "examples")
    shutil.copy(PROJECT / "extensions/kubernetes/compose.yaml", folder)
    (folder / "compose.override.yaml").write_text(OVERRIDE)
    steps = ["trap 'docker compose down --volumes' EXIT", manual["Docker Compose"][0], JOB]
    steps += [manual["Back up"][1], JOB, COUNT, manual["Restore"][1], COUNT]
    project = f"kernelgateway-{os.environ['TAG']}"
    printed = shell("\n".join(steps), tmp_path, DOCKER_SOCKET=socket, COMPOSE_PROJECT_NAME=project)
    assert printed.split() == ["2", "1"]
