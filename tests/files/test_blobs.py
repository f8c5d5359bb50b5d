import asyncio
import hashlib
import os
from pathlib import Path

import pytest

from kernelgateway.errors import Invalid, NotFound, Unavailable
from kernelgateway.files.blobs import CHUNK_BYTES, Blobs
from tests.components import missing


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.replicas)])
def blobs(request, tmp_path):
    return Blobs(tmp_path) if request.param == "folder" else request.getfixturevalue("in_bucket")


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
async def test_bytes_come_back_under_their_hash(blobs, size):
    data = os.urandom(size)
    sha256 = await blobs.put(data, "c")
    assert sha256 == hashlib.sha256(data).hexdigest()
    assert await blobs.read(sha256) == data
    assert all([len(chunk) <= CHUNK_BYTES async for chunk in blobs.chunks(sha256)])


async def test_a_finished_file_is_readable_but_gone_unless_kept(blobs, tmp_path):
    async with blobs.writer() as writer:
        await writer.write(b"ab")
        await writer.write(b"c")
        sha256 = await writer.finish()
        assert (writer.size, writer.path.read_bytes()) == (3, b"abc")
        with pytest.raises(NotFound):
            await blobs.read(sha256)
        assert not await blobs.has(sha256)
    assert not files(tmp_path)


async def test_a_discard_during_a_write_leaves_nothing(blobs, tmp_path):
    for _ in range(20):
        writer = blobs.writer()
        steps = [writer.write(bytes(CHUNK_BYTES)), writer.discard(), writer.discard()]
        outcomes = await asyncio.gather(*steps, return_exceptions=True)
        assert outcomes[1:] == [None, None]
    assert not files(tmp_path)


async def test_the_same_bytes_stored_at_once_are_one_file(blobs, tmp_path):
    (sha256,) = set(await asyncio.gather(*(blobs.put(b"same", "c") for _ in range(10))))
    assert files(tmp_path) == [blobs.path(sha256)]


@pytest.mark.parametrize("sha256", ["", "../" + "a" * 61, "A" * 64, "a" * 64 + "\n"])
def test_only_a_hash_names_a_file(blobs, sha256):
    with pytest.raises(Invalid):
        blobs.path(sha256)


async def test_a_sweep_takes_only_unfinished_files(blobs, tmp_path):
    sha256 = await blobs.put(b"whole", "c")
    writer = blobs.writer()
    await writer.finish()
    Blobs(tmp_path).sweep()
    assert files(tmp_path) == [blobs.path(sha256)]


@pytest.mark.parametrize("size", [10, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
@pytest.mark.parametrize(
    "damage",
    [lambda d: d[: len(d) // 2], lambda d: b"", lambda d: d + b"x", lambda d: b"!" + d[1:]],
    ids=["cut", "emptied", "longer", "changed"],
)
async def test_a_damaged_file_is_refused_by_name_until_good_bytes_repair_it(blobs, size, damage):
    data, read = b"a" * size, b""
    sha256 = await blobs.put(data, "c")
    blobs.path(sha256).write_bytes(damage(data))
    if hasattr(blobs, "bucket"):
        name = blobs.name_of(sha256)
        blobs.bucket.put(name, blobs.path(sha256), hashlib.sha256(damage(data)).hexdigest())
    assert await blobs.has(sha256)
    with pytest.raises(Unavailable, match="a file is damaged"):
        await blobs.check(sha256)
    assert blobs.locate(sha256) is None
    with pytest.raises(Unavailable, match="the input 'a' is damaged"):
        await blobs.checked_path(sha256, "the input 'a'")
    with pytest.raises(Unavailable, match="the input 'a' is damaged"):
        async for chunk in blobs.chunks(sha256, "the input 'a'"):
            read += chunk
    assert len(read) < max(1, len(damage(data)))
    await blobs.put(data, "c")
    await blobs.check(sha256)
    assert await blobs.read(sha256) == data


async def test_a_full_disk_is_named_and_leaves_nothing(blobs, tmp_path):
    if not Path("/dev/full").exists():
        missing("there is no /dev/full")
    with pytest.raises(Unavailable, match="disk is full"):
        async with blobs.writer() as writer:
            await writer.write(b"buffered")
            with open("/dev/full", "wb") as full:
                os.dup2(full.fileno(), writer._file.fileno())
            await writer.write(bytes(CHUNK_BYTES))
    assert not files(tmp_path)
