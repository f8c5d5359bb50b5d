import contextlib

import pytest

from tests.clamd import clamd  # noqa: F401


@pytest.fixture
def open_bucket(stores):
    """Each call is another gateway's view of the same files."""
    from kernelgateway.record.shared.postgres import open_postgres
    from kernelgateway.record.shared.shared_blobs import SharedBlobs

    with contextlib.ExitStack() as opened:
        postgres = opened.enter_context(contextlib.closing(open_postgres(stores.replicas())))

        def open_bucket(folder, **changes):
            blobs = SharedBlobs(folder, stores.replicas(**changes), postgres)
            return opened.enter_context(contextlib.closing(blobs))

        yield open_bucket


@pytest.fixture
def in_bucket(open_bucket, tmp_path):
    return open_bucket(tmp_path)
