import pytest

from kernelgateway.gateway.gateway import open_gateway
from tests.talks import settings_for

# Without rollback, a kill needs the saved state.
LIMITS = {"rollback_bytes": 0}
PROFILES = {
    "default": {"limits": LIMITS},
    "rollback": {},
    "quick": {"limits": {"quiet_seconds": 0.01}},
    "restless": {"limits": {"idle_seconds": 0.01}},
    "off": {"save_variables": False, "limits": LIMITS},
    "small": {"limits": LIMITS | {"state_bytes": "1MiB", "memory_bytes": "256MiB"}},
    "hasty": {"limits": LIMITS | {"save_seconds": 3}},
    "careful": {"limits": LIMITS, "policy": {"names": {"shutil": "approve"}}},
    "processes": {"allow_processes": True, "limits": {"quiet_seconds": 0.01}},
}


@pytest.fixture(scope="package")
async def core(tmp_path_factory):
    settings = settings_for("local", tmp_path_factory.mktemp("data"), PROFILES)
    async with open_gateway(settings) as gateway:
        yield gateway
