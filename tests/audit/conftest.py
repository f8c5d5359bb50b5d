import pytest

from kernelgateway.audit.record import Record
from tests.audit.sample import record_everything


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "data"


@pytest.fixture
async def record(folder):
    record = Record(folder)
    yield record
    await record.close()


@pytest.fixture(scope="session")
async def signed(tmp_path_factory):
    """The sample conversation's notebook, and the public key that signed it."""
    record = Record(tmp_path_factory.mktemp("signed"))
    notebook = await record_everything(record)
    await record.close()
    return notebook, record.public_key_pem
