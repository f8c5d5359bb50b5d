import contextlib
import secrets

import pytest

from kernelgateway.settings.replicas import Replicas
from tests.clamd import clamd  # noqa: F401


class NamedByHash:
    name_of = staticmethod(str)

    @staticmethod
    def name_for_storing(sha256, holder):
        return sha256


@pytest.fixture
def open_bucket(s3):
    """Each call is another gateway's view of the same files."""
    from kernelgateway.files.bucket_blobs import BucketBlobs
    from tests.replicas.servers import BUCKET

    table = {"database": "postgresql://", "bucket": BUCKET, "prefix": secrets.token_hex(8)}
    with contextlib.ExitStack() as opened:

        def open_bucket(folder, **changes):
            settings = Replicas(**table | {"s3_url": s3.url} | changes)
            blobs = BucketBlobs(folder, settings, NamedByHash)
            return opened.enter_context(contextlib.closing(blobs))

        yield open_bucket


@pytest.fixture
def in_bucket(open_bucket, tmp_path):
    return open_bucket(tmp_path)
