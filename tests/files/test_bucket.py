"""What only the S3 store has: a cache, outages and credentials. test_blobs.py has the rest."""

import asyncio
import os

import pytest

from kernelgateway.errors import Invalid, NotFound, Unavailable
from kernelgateway.files.blobs import CHUNK_BYTES, stored_files
from tests.loopback import loopback_server

pytestmark = pytest.mark.replicas
SIZE = 2 * CHUNK_BYTES


def cached(folder):
    return {path.name for path in stored_files(folder)}


async def test_another_gateway_reads_a_file_and_mends_its_damaged_copy(open_bucket, tmp_path):
    one, other = open_bucket(tmp_path / "one"), open_bucket(tmp_path / "other")
    sha256 = await one.put(data := os.urandom(SIZE), "c")
    (await other.checked_path(sha256)).write_bytes(b"damaged")
    assert await other.read(sha256) == data


async def test_a_copy_in_the_cache_is_no_proof_that_the_bucket_has_the_file(in_bucket):
    sha256 = await in_bucket.put(b"rows", "c")
    in_bucket.bucket.delete(in_bucket.name_of(sha256))
    assert not await in_bucket.has(sha256)
    with pytest.raises(NotFound):
        await in_bucket.check(sha256)
    await in_bucket.put(b"rows", "c")
    await in_bucket.check(sha256)


async def test_the_cache_keeps_to_its_size_and_spares_files_in_use(open_bucket, tmp_path):
    blobs = open_bucket(tmp_path, cache_bytes=3 * SIZE)
    held, streamed = await blobs.put(b"h" * SIZE, "c"), await blobs.put(b"s" * SIZE, "c")
    blocks = blobs.blocks(streamed)
    with blobs.pinned(held):
        path, first = await blobs.checked_path(held), next(blocks)
        later = [await blobs.put(os.urandom(SIZE), "c") for _ in range(3)]
        assert cached(tmp_path) == set(blobs.cache.hashes()) == {held, streamed, later[-1]}
        blobs.cache.drop(held)
        assert (path.read_bytes(), first + b"".join(blocks)) == (b"h" * SIZE, b"s" * SIZE)
    blobs.upkeep()
    assert cached(tmp_path) == {streamed, later[-1]}
    assert len(open_bucket(tmp_path, cache_bytes=SIZE).cache.hashes()) == len(cached(tmp_path)) == 1


async def test_a_reader_that_stalls_keeps_no_copy_and_can_go_on(open_bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelgateway.record.shared.shared_blobs._BETWEEN_BLOCKS_SECONDS", 0)
    blobs = open_bucket(tmp_path, cache_bytes=1)
    blocks = blobs.blocks(await blobs.put(data := os.urandom(SIZE), "c"))
    first = next(blocks)
    blobs.upkeep()
    assert not cached(tmp_path)
    assert first + b"".join(blocks) == data


async def test_a_file_that_is_larger_than_the_cache_is_still_served(open_bucket, tmp_path):
    blobs = open_bucket(tmp_path, cache_bytes=1)
    sha256 = await blobs.put(data := os.urandom(SIZE), "c")
    assert not cached(tmp_path)
    assert await blobs.read(sha256) == data


@pytest.mark.parametrize("how", ["stop", "pause"])
async def test_an_outage_is_named_and_is_never_taken_for_damage(open_bucket, s3, tmp_path, how):
    far = await open_bucket(tmp_path / "other").put(b"far", "c")
    blobs = open_bucket(tmp_path / "own", s3_timeout_seconds=2)
    near = await blobs.put(b"near", "c")
    with s3.down(how):
        tries = [blobs.put(b"new", "c"), blobs.read(far), blobs.has(far), blobs.check(near)]
        tries.append(asyncio.to_thread(blobs.locate, far))
        refusals = await asyncio.gather(*tries, return_exceptions=True)
        assert {refusal.code for refusal in refusals} == {"store_unavailable"}
        assert "S3 store" in blobs.bucket.problem.message
        assert await blobs.read(near) == b"near"
    assert await blobs.read(far) == b"far"
    blobs.upkeep()
    assert blobs.bucket.problem is None
    assert cached(tmp_path / "own") == {near, far}
    assert not list((tmp_path / "own/incoming").iterdir())


def test_a_wrong_bucket_or_key_is_named(open_bucket, tmp_path, monkeypatch):
    with pytest.raises(Unavailable, match="NoSuchBucket"):
        open_bucket(tmp_path, bucket="other").bucket.probe()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Unavailable, match="SignatureDoesNotMatch"):
        open_bucket(tmp_path).bucket.probe()


@pytest.mark.parametrize("allowed", [False, True])
def test_a_metadata_service_is_asked_only_if_allowed(open_bucket, tmp_path, monkeypatch, allowed):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    with loopback_server() as service:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url)
        service.routes["/latest/api/token"] = (400, {}, b"")
        with pytest.raises(Invalid, match="AWS_ACCESS_KEY_ID"):
            open_bucket(tmp_path, instance_credentials=allowed)
    assert bool(service.seen) == allowed
