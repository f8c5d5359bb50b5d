import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.components import missing

PROJECT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def cluster():
    """These tests delete and relabel things, so they accept no cluster but the throwaway one."""
    folder = os.environ.get("LOCAL_CLUSTER_DIR")
    if not folder or os.environ.get("KUBECONFIG") != f"{folder}/data/kubeconfig":
        missing("run this with `make test-kubernetes`")
    return Path(folder)


@pytest.fixture(scope="session")
def sandbox_image(cluster):
    return f"{os.environ['REGISTRY']}/kernelgateway-sandbox:{os.environ['TAG']}"


@pytest.fixture(scope="session")
def tag_image(cluster):
    """Gives an image on the node a second name, or with None takes that name away."""

    def tag(image, name):
        ctr = ["ctr", "-a", cluster / "data/containerd.sock", "-n", "k8s.io", "images"]
        words = ["tag", "--force", image, name] if image else ["remove", name]
        subprocess.run([*ctr, *words], check=True, capture_output=True)

    return tag


@pytest.fixture(scope="session")
def manual():
    """The code blocks of docs/deploy.md, by heading."""
    _, *sections = (PROJECT / "docs/deploy.md").read_text().split("\n## ")
    return {
        section.partition("\n")[0]: re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
        for section in sections
    }
