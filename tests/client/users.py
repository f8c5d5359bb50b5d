"""A user's environment and cells, shared by the tests of the SDK, of MCP and of the examples."""

import os

import pytest

CHART = "import matplotlib.pyplot as plt; plt.figure(figsize=(2, 1)); plt.plot([1, 3]); plt.show()"


def picture(width, height):
    """A cell that displays noise, which PNG cannot compress."""
    return (
        "import os, PIL.Image\n"
        f"PIL.Image.frombytes('L', ({width}, {height}), os.urandom({width * height}))"
    )


def set_up_nothing(monkeypatch, data_dir):
    for name in set(os.environ) - {"KERNELGATEWAY_CACHE_DIR"}:
        if name.startswith("KERNELGATEWAY_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KERNELGATEWAY_BACKEND", "local")
    monkeypatch.setenv("KERNELGATEWAY_DATA_DIR", str(data_dir))


@pytest.fixture
def no_gateway(monkeypatch, tmp_path):
    """A user who has set nothing up. Gives the data folder."""
    set_up_nothing(monkeypatch, tmp_path / "data")
    return tmp_path / "data"


@pytest.fixture
def remote(no_gateway, gateway, monkeypatch):
    """A user whose environment names a running gateway."""
    monkeypatch.setenv("KERNELGATEWAY_URL", gateway.url)
    monkeypatch.setenv("KERNELGATEWAY_TOKEN", gateway.token)
    return gateway
