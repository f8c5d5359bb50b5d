"""Fixtures for tests with the `replicas` marker. The servers start once, when first needed."""

import pytest

_LIGHT = {"pool": 0, "preload": [], "limits.quiet_seconds": 600}
_PROFILES = {
    "default": {},
    "careful": {"policy.rules.eval": "approve"},
    "saving": {"limits.quiet_seconds": 0.1},
}

# The imports are inside, so that other tests never load the extra.


@pytest.fixture(scope="session")
def postgres():
    from tests.replicas.servers import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    from tests.replicas.servers import S3, S3_KEYS

    with S3() as server, pytest.MonkeyPatch.context() as patch:
        for name, value in S3_KEYS.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def new_stores(postgres, s3, tmp_path_factory):
    from tests.replicas.bed import Stores

    return lambda: Stores(postgres.start(), s3.start(), tmp_path_factory.mktemp("key"))


@pytest.fixture
def stores(new_stores):
    return new_stores()


@pytest.fixture(scope="session")
def shared_bed(new_stores, tmp_path_factory):
    from tests.replicas.bed import Bed

    settings = {"replicas.lease_seconds": 5}
    for name, own in _PROFILES.items():
        settings |= {f"profiles.{name}.{k}": v for k, v in (_LIGHT | own).items()}
    with Bed(new_stores(), tmp_path_factory.mktemp("bed"), **settings) as bed:
        yield bed


@pytest.fixture
def bed(shared_bed):
    """Three gateways behind a load balancer. Tests share them, and may leave them broken."""
    shared_bed.mend()
    return shared_bed
