import pytest

from kernelgateway.record.record import Record
from tests.evidence.sample import record_everything
from tests.record.conftest import folder, pytest_generate_tests, record  # noqa: F401


@pytest.fixture(scope="session")
async def signed(tmp_path_factory):
    """The sample conversation's notebook, and the public key that signed it."""
    signer = Record(tmp_path_factory.mktemp("signed"))
    notebook = await record_everything(signer)
    await signer.close()
    return notebook, signer.public_key_pem
