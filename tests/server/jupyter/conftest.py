import contextlib

import pytest

from tests.gateways import RunningGateway
from tests.server.jupyter.sockets import Socket

PROFILES = {
    "default": {"pool": 2},
    "brief": {"limits": {"wall_seconds": 1}},
    "careful": {"policy": {"rules": {"eval": "approve"}}, "limits": {"code_bytes": 1000}},
    "forgetful": {"save_variables": False},
    "wordy": {"limits": {"stdout_bytes": "4MiB", "displays_bytes": 1 << 20}},
}


@pytest.fixture(scope="package")
def jupyter():
    with RunningGateway(profiles=PROFILES, allowed_origins=["https://chat.example"]) as running:
        yield running


@contextlib.contextmanager
def _started(gateway, name):
    id = gateway.http.post("/api/kernels", json={"name": name}).json()["id"]
    with Socket(gateway.url, id, gateway.token) as socket:
        yield socket
    gateway.http.delete(f"/api/kernels/{id}")


@pytest.fixture
def start(jupyter):
    """Starts a kernel, and gives a socket on it."""
    with contextlib.ExitStack() as started:
        yield lambda name="python3": started.enter_context(_started(jupyter, name))


@pytest.fixture(scope="module")
def socket(jupyter):
    """Shared by tests that leave their kernel usable."""
    with _started(jupyter, "python3") as shared:
        yield shared
