import asyncio
import hashlib
import os
from pathlib import Path

import pytest

from kernelgateway.errors import Invalid, NotFound, Unavailable
from kernelgateway.files.blobs import CHUNK_BYTES, Blobs
from tests.components import missing


@pytest.fixture
def blobs(tmp_path):
    return Blobs(tmp_path)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
async def test_bytes_come_back_under_their_hash(blobs, size):
    data = os.urandom(size)
    sha256 = await blobs.put(data)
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
    assert not files(tmp_path)


async def test_a_discard_during_a_write_leaves_nothing(blobs, tmp_path):
    for _ in range(20):
        writer = blobs.writer()
        steps = [writer.write(bytes(CHUNK_BYTES)), writer.discard(), writer.discard()]
        outcomes = await asyncio.gather(*steps, return_exceptions=True)
        assert outcomes[1:] == [None, None]
    assert not files(tmp_path)


async def test_the_same_bytes_stored_at_once_are_one_file(blobs, tmp_path):
    (sha256,) = set(await asyncio.gather(*(blobs.put(b"same") for _ in range(10))))
    assert files(tmp_path) == [blobs.path(sha256)]


@pytest.mark.parametrize("sha256", ["", "../" + "a" * 61, "A" * 64, "a" * 64 + "\n"])
def test_only_a_hash_names_a_file(blobs, sha256):
    with pytest.raises(Invalid):
        blobs.path(sha256)


async def test_a_sweep_takes_only_unfinished_files(blobs, tmp_path):
    sha256 = await blobs.put(b"whole")
    writer = blobs.writer()
    await writer.finish()
    Blobs(tmp_path).sweep()
    assert files(tmp_path) == [blobs.path(sha256)]


async def test_a_purge_spares_what_is_used_or_was_just_stored_again(blobs, tmp_path):
    used, again, unused = [await blobs.put(data) for data in (b"used", b"again", b"unused")]
    for sha256 in (used, again, unused):
        os.utime(blobs.path(sha256), (0, 0))
    await blobs.put(b"again")
    assert blobs.delete_unused(used.__eq__, older_than=60) == 1
    assert {path.name for path in files(tmp_path)} == {used, again}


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
