"""An export holds little in memory, and holds up nothing else."""

import asyncio
import threading
import tracemalloc

import pytest

from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.evidence.verify import verify
from kernelgateway.record import export as exporting
from kernelgateway.record import notebook_files
from tests.evidence import sample as s
from tests.record.test_durability import edit, kept

PICTURE = 200_000
CELLS = 60


@pytest.fixture
async def album(record):
    await record.append("c", s.started())
    for number in range(CELLS):
        picture = s.display({"image/png": f"{number:04}" * (PICTURE // 4)})
        await record.append("c", *s.ran(number, outputs=[picture]))
    return record


async def test_neither_an_export_nor_a_skim_holds_the_whole_chain(album):
    tracemalloc.start()
    try:
        size = sum([len(chunk) async for chunk in album.notebook_chunks("c")])
        entries = await album.entries_without_bulk("c")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size > CELLS * PICTURE > 2 * peak
    assert [entry.hash for entry in entries] == [entry.hash for entry in await album.entries("c")]


async def test_an_export_shows_one_moment_while_the_conversation_goes_on(album):
    chunks = album.notebook_chunks("c")
    first = await anext(chunks)
    await album.append("c", *s.ran(CELLS))
    notebook = first + b"".join([chunk async for chunk in chunks])
    assert len(verify(notebook, keys=[album.public_key_pem]).entries) == 1 + 3 * CELLS


async def test_a_purge_does_not_wait_for_a_slow_reader_and_cuts_its_export_off(album, folder):
    chunks = album.notebook_chunks("c")
    await anext(chunks)
    await album.append("c", s.ended())
    await album.purge("c")
    assert b"0059" * 9 not in b"".join(path.read_bytes() for path in folder.glob("record.db*"))
    with pytest.raises(NotFound):
        await anext(chunks)


async def test_an_edit_during_an_export_is_caught(album, folder):
    chunks = album.notebook_chunks("c")
    await anext(chunks)
    edit(folder, "UPDATE events SET body = replace(body, 'pass', 'evil') WHERE seq > 100")
    with pytest.raises(Unavailable, match="altered"):
        async for chunk in chunks:
            assert b"evil" not in chunk


async def test_an_ending_and_a_purge_do_not_wait_behind_exports(record, folder, monkeypatch):
    for name in ("long", "c"):
        await record.append(name, s.started())
    export, done = exporting.export, threading.Event()

    def slow(store, conversation):
        if conversation == "long":
            done.wait()
        return export(store, conversation)

    monkeypatch.setattr(exporting, "export", slow)
    monkeypatch.setattr(notebook_files, "export", lambda *about: slow(*about[:2]))
    exports = asyncio.gather(*(record.notebook("long") for _ in range(20)))
    try:
        async with asyncio.timeout(60):
            await record.append("c", s.ended())
            assert kept(folder)
            await record.purge("c")
    finally:
        done.set()
        await exports
