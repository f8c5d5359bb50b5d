import inspect

import pytest

from kernelgateway.record.record import Record
from tests.audit.sample import record_everything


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


@pytest.fixture(scope="session")
async def signed(tmp_path_factory):
    """The sample conversation's notebook, and the public key that signed it."""
    record = Record(tmp_path_factory.mktemp("signed"))
    notebook = await record_everything(record)
    await record.close()
    return notebook, record.public_key_pem
