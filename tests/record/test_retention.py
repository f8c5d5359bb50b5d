import asyncio
import os
import sqlite3
from contextlib import closing
from unittest import mock

import pytest

from kernelgateway.conversation.services import Services
from kernelgateway.errors import Conflict, NotFound, Unavailable
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.record import holds
from kernelgateway.record.folder import sqlite
from kernelgateway.record.record import Record
from kernelgateway.settings import Settings
from tests.evidence import sample as s
from tests.talks import CALLER, eventually


def is_stored(record, content):
    return record.blobs._exists(s.sha(content))


async def test_a_purge_leaves_no_content_but_the_files_that_others_use(record, folder):
    await s.record_everything(record)
    await record.blobs.put(s.INVOICES, "other")
    await record.append("other", s.started(), s.uploaded())
    await record.log_read("sample", "ana", "notebook")
    assert b"duplicated()" in (folder / "record.db-wal").read_bytes()
    await record.purge("sample")
    assert await record.conversation("sample") is None
    assert is_stored(record, s.INVOICES)
    assert not is_stored(record, s.EXCEPTIONS)
    assert not is_stored(record, s.REPLY)
    for path in folder.rglob("*"):
        assert path.is_dir() or b"duplicated()" not in path.read_bytes(), path
    assert [(x.caller, x.what) for x in await record.reads("sample")] == [("ana", "notebook")]
    for again in (record.purge, record.notebook, record.history):
        with pytest.raises(NotFound):
            await again("sample")


async def test_a_purge_empties_the_log_also_when_a_reader_is_in_its_way(record, folder):
    await s.record_everything(record)
    with closing(sqlite3.connect(folder / "record.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM events").fetchone()
        purging = asyncio.create_task(record.purge("sample"))
        await eventually(lambda: not is_stored(record, s.EXCEPTIONS))
        await asyncio.wait([purging], timeout=0.2)
    await purging
    assert b"duplicated()" not in (folder / "record.db-wal").read_bytes()


def made_undeletable(path):
    """A folder in a file's place stops even root."""
    path.unlink()
    path.mkdir()
    return path


async def test_a_file_that_cannot_be_deleted_is_named_and_holds_up_nothing(record, folder):
    await s.record_everything(record)
    await record.blobs.put(b"other", "other")
    await record.append("other", s.started(), s.uploaded(content=b"other"), s.ended())
    stuck = made_undeletable(record.blobs.path(s.sha(s.INVOICES)))
    with pytest.raises(Unavailable, match=f"purged, but its stored file {stuck.name}"):
        await record.purge("sample")
    for path in folder.rglob("*"):
        assert path.is_dir() or b"duplicated()" not in path.read_bytes(), path
    await record.purge("other")
    assert not any(is_stored(record, content) for content in (s.EXCEPTIONS, s.REPLY, b"other"))
    (folder / "mended").write_bytes(s.INVOICES)
    stuck.rmdir()
    (folder / "mended").rename(stuck)
    await record.expire(1)
    assert not stuck.exists()


async def test_a_notebook_that_cannot_be_deleted_does_not_stop_retention(record, folder):
    for name in ("first", "second"):
        await record.append(name, s.started(), s.ended())
    made_undeletable(next(folder.glob("notebooks/*/first.ipynb")))
    assert await record.expire(0) == ["second"]
    assert await record.conversation("first")


async def test_an_open_conversation_is_not_purged(record):
    await record.append("c", s.started())
    with pytest.raises(Conflict):
        await record.purge("c")
    assert await record.conversation("c")


async def test_a_purge_spares_a_file_that_is_stored_but_not_yet_recorded(record):
    await record.append("slow", s.started())
    await record.blobs.put(s.EXCEPTIONS, "slow")
    await s.record_everything(record)
    await record.purge("sample")
    assert is_stored(record, s.EXCEPTIONS)
    await record.append("slow", *s.ran(1, files=[s.stored()]), s.ended())
    await record.purge("slow")
    assert not is_stored(record, s.EXCEPTIONS)


async def test_a_hold_ends_with_its_turn_unless_an_unwritten_event_names_the_file(record):
    for content in (b"refused", s.INVOICES):
        await record.blobs.put(content, "c")
    record.release_files("c", unwritten=[s.uploaded()])
    await record.expire(1)
    assert (is_stored(record, b"refused"), is_stored(record, s.INVOICES)) == (False, True)
    record.release_files("c")
    await eventually(lambda: not is_stored(record, s.INVOICES))


async def test_the_end_of_one_hold_spares_a_file_that_a_later_one_is_on(record):
    await record.blobs.put(b"twice", "c")
    record.release_files("c")
    await record.blobs.put(b"twice", "c")
    await record.expire(1)
    assert is_stored(record, b"twice")


async def test_a_purge_deletes_what_the_conversation_stored_and_never_recorded(record):
    await record.append("c", s.started(), s.ended())
    await record.blobs.put(b"refused", "c")
    await record.purge("c")
    assert not is_stored(record, b"refused")


async def test_a_file_that_was_never_recorded_goes_in_the_end(record, monkeypatch):
    monkeypatch.setattr(holds, "HOLD_SECONDS", 0)
    await record.blobs.put(b"orphan", "c")
    await record.expire(1)
    assert not is_stored(record, b"orphan")


async def test_only_what_ended_long_enough_ago_expires(record):
    await s.record_everything(record)
    await record.append("open", s.started())
    for name in ("sample", "open"):
        await record.log_read(name, "ana", "notebook")
    for days in (1, 1e30):
        assert (await record.expire(days), await record.idle_since(days)) == ([], [])
    assert is_stored(record, s.INVOICES)
    assert await record.idle_since(0) == ["open"]
    assert await record.expire(0) == ["sample"]
    assert not is_stored(record, s.INVOICES)
    assert [len(await record.reads(name)) for name in ("sample", "open")] == [0, 1]


async def test_records_of_a_withdrawn_key_can_be_deleted_and_hold_up_no_other(record, folder):
    opening = s.started(tenant=CALLER.tenant, profile="gone")
    expired = s.held(1).model_copy(update={"expires": "2020-01-01T00:00:00+00:00"})
    await record.append("purged", opening)
    await record.append("idle", opening, s.submitted(1), expired)
    await record.append("ended", opening, s.ended())
    await record.close()
    for key in (folder / "signing-key.pem", *(folder / "public-keys").iterdir()):
        key.unlink()

    later = Record(folder)
    try:
        await later.append("new", opening)
        settings = Settings(data_dir=folder).model_copy(update={"retention_days": 1e-12})
        no_pool = mock.Mock()  # nothing here starts a sandbox
        gateway = Gateway(Services(settings, later, no_pool, {"default": None}), "local")
        await gateway.purge(CALLER, "purged")
        await gateway.upkeep()
        assert (await later.conversations(CALLER.tenant)).conversations == []
    finally:
        await later.close()


async def test_a_purge_deletes_a_file_whose_time_lies_in_the_future(record, folder):
    await s.record_everything(record)
    os.utime(record.blobs.path(s.sha(s.INVOICES)), (1 << 32, 1 << 32))
    await record.purge("sample")
    assert not is_stored(record, s.INVOICES)


async def test_a_file_that_the_record_loses_while_it_runs_is_not_deleted(record, folder):
    await s.record_everything(record)
    await record.append("other", s.started(), s.ended())
    with closing(sqlite3.connect(folder / "record.db")) as database, database:
        database.execute("DELETE FROM files")
    await record.purge("other")
    await record.expire(1)
    assert is_stored(record, s.INVOICES)


async def test_a_purge_and_retention_cost_no_more_in_a_larger_store(record, folder, monkeypatch):
    """Counted in steps of SQLite's virtual machine, and in folders listed."""
    record._store.stopping.set()  # the upkeep thread's steps would count too
    steps, connect, listdir = [], sqlite.connect, os.listdir

    def only_the_holds(path):
        assert os.path.basename(path) == "unrecorded"
        return listdir(path)

    def counted(database):
        database.set_progress_handler(lambda: steps.append(1), 1)
        return database

    async def cost():
        await s.record_everything(record)
        steps.clear()
        with monkeypatch.context() as listing:
            listing.delattr(os, "scandir")
            listing.setattr(os, "listdir", only_the_holds)
            await record.purge("sample")
            await record.idle_since(1)
            await record.expire(1)
        return len(steps)

    monkeypatch.setattr(sqlite, "connect", lambda path: counted(connect(path)))
    for database in (*record._store.readers._idle, record._store.writer._database):
        counted(database)
    small = await cost()
    for number in range(100):
        await record.blobs.put(b"%d" % number, f"c{number}")
        await record.append(
            f"c{number}", s.started(), s.uploaded(content=b"%d" % number), s.ended()
        )
        record.release_files(f"c{number}")
        await record.log_read(f"c{number}", "ana", "notebook")
    await record.expire(1)  # does what the stopped upkeep would have done meanwhile
    assert await cost() < small + 100
