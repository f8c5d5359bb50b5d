import pytest

from kernelgateway.gateway.gateway import open_gateway
from tests.talks import settings_for

TOOLS = {name: {"entry_point": f"tests.rerun.tickets:{name}"} for name in ("ticket", "rate")}
# Without rollback, a kill loses the variables, which is what recovery is for.
PROFILES = {
    "default": {"limits": {"rollback_bytes": 0}},
    "rolling_back": {},
    "tools": {
        "tools": TOOLS,
        "policy": {"rules": {"eval": "approve"}},
        "limits": {"wall_seconds": 45, "rollback_bytes": 0},
    },
    "hasty": {
        "tools": TOOLS,
        "recover_variables": True,
        "limits": {"recovery_seconds": 1, "rollback_bytes": 0},
    },
}


@pytest.fixture(scope="session")
async def core(tmp_path_factory):
    """A gateway without its front ends. It holds the lock of its data folder throughout."""
    settings = settings_for("local", tmp_path_factory.mktemp("replay") / "data", PROFILES)
    async with open_gateway(settings) as gateway:
        yield gateway
