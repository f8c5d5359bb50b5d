import gc

import pytest
from hypothesis import HealthCheck, settings

from kernelgateway.server.app import new_loop

pytest_plugins = [
    "tests.client.users",
    "tests.gateways",
    "tests.loopback",
    "tests.replicas.fixtures",
]

# The files in each of these share a gateway of their own, which every worker would have to start.
_GROUPED_FOLDERS = {"tests/end_to_end", "tests/rerun", "tests/server", "tests/server/jupyter"}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories():
    """The loop of `serve`. The tests of the other commands and of the SDK use asyncio's own."""
    return {"loop": new_loop}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """As in `serve`: a full collection that walks every module stalls each gateway's thread."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of a file share a gateway, so one worker runs them all."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            file = item.nodeid.partition("::")[0]
            folder = file.rpartition("/")[0]
            item.add_marker(pytest.mark.xdist_group(folder if folder in _GROUPED_FOLDERS else file))
