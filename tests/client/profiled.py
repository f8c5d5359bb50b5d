"""One gateway with several profiles, shared by the tests of the SDK, of MCP and of the examples."""

import os

import pytest

PROFILES = {
    "small": {"limits": {"wall_seconds": 7, "memory_bytes": "300MiB", "input_bytes": 1000}},
    "careful": {"policy": {"rules": {"every_cell": "approve"}}},
    "tables": {"operations_only": True},
    "open": {
        "allow_processes": True,
        "egress": {"allow": ["http://127.0.0.1:9/public/"]},
        "tools": {
            "shorten": {
                "description": "Shortens a text.",
                "entry_point": "textwrap:shorten",
                "arguments": {"text": "string", "width": "integer"},
            }
        },
    },
}
CHART = "import matplotlib.pyplot as plt; plt.figure(figsize=(2, 1)); plt.plot([1, 3]); plt.show()"


def picture(width, height):
    """A cell that displays noise, which PNG cannot compress."""
    return (
        "import os, PIL.Image\n"
        f"PIL.Image.frombytes('L', ({width}, {height}), os.urandom({width * height}))"
    )


@pytest.fixture(scope="session")
def profiled():
    from tests.gateways import RunningGateway

    with RunningGateway(profiles=PROFILES) as running:
        yield running


@pytest.fixture
def no_gateway(monkeypatch, tmp_path):
    """A user who has set nothing up. Gives the data folder."""
    for name in set(os.environ) - {"KERNELGATEWAY_CACHE_DIR"}:
        if name.startswith("KERNELGATEWAY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KERNELGATEWAY_BACKEND", "local")
    monkeypatch.setenv("KERNELGATEWAY_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def remote(no_gateway, profiled, monkeypatch):
    """A user whose environment names a running gateway."""
    monkeypatch.setenv("KERNELGATEWAY_URL", profiled.url)
    monkeypatch.setenv("KERNELGATEWAY_TOKEN", profiled.token)
    return profiled
