import inspect

import pytest

from kernelgateway.record.record import Record


def pytest_generate_tests(metafunc):
    """A test of `record` runs on both kinds of store, unless it also asks for the `folder`."""
    if "record" in metafunc.fixturenames:
        kinds = ["folder", pytest.param("shared", marks=pytest.mark.replicas)]
        if "folder" not in inspect.signature(metafunc.function).parameters:
            metafunc.parametrize("record", kinds, indirect=True)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def record(request, folder):
    if getattr(request, "param", "folder") == "folder":
        record = Record(folder)
    else:
        stores = request.getfixturevalue("stores")
        record = Record(folder, stores.signing_key, stores.replicas())
    yield record
    await record.close()
