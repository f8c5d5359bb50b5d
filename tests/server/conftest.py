import pytest

from tests.gateways import RunningGateway
from tests.server.calls import conversation_on

SMALL = {"input_bytes": "1MiB", "inputs_bytes": "1536KiB", "code_bytes": 1000}
TOOL = {
    "description": "An exchange rate.",
    "url": "http://127.0.0.1:9/rate?hidden=in-the-url&of={currency}",
    "headers": {"X-Key": "in-a-header"},
    "arguments": {"currency": "string"},
}


@pytest.fixture(scope="package")
def strict():
    """A gateway with low caps, and a profile for each thing that one can set."""
    careful = {"names": {"shutil": "approve"}}
    profiles = {
        "small": {"limits": SMALL},
        "careful": {"policy": careful},
        "hasty": {"policy": {**careful, "approval_seconds": 0.2}},
        "connected": {"tools": {"rate": TOOL}, "egress": {"allow": ["http://127.0.0.1:9/data/"]}},
    }
    with RunningGateway(
        allowed_hosts="gateway.example",
        allowed_origins="https://app.example",
        max_queued_cells=1,
        max_conversations=3,
        profiles=profiles,
    ) as running:
        yield running


@pytest.fixture(scope="module")
def chat(gateway):
    """The path of a conversation that a module's tests share."""
    with conversation_on(gateway.http) as path:
        yield path
