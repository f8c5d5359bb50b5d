import asyncio
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone

import pytest

from kernelgateway import events as e
from kernelgateway.errors import Conflict, Invalid, NotFound, Unavailable
from kernelgateway.record.record import Record
from tests.evidence import sample as s


async def test_every_kind_of_event_comes_back_as_it_went_in(record):
    events = s.everything()
    kinds = e.Event.__origin__.__args__
    assert {type(event) for event in events} == set(kinds)
    await record.append("c", *events)
    entries = await record.entries("c")
    assert [(entry.seq, entry.event) for entry in entries] == list(enumerate(events, 1))
    some = (e.CellFinished, e.InputAdded)
    assert await record.entries("c", *some) == [x for x in entries if isinstance(x.event, some)]
    assert await record.cell("c", s.cell_id(1)) == entries[4:7]


async def test_the_folder_is_private_and_keeps_its_owner_and_key(record, folder):
    await s.record_everything(record)
    private = [path for path in folder.rglob("*") if "files" not in path.parent.parts[-2:]]
    assert {path.stat().st_mode & 0o077 for path in [folder, *private]} == {0}
    await record.close()
    again = Record(folder)
    await again.close()
    assert (again.owner, again.public_key_pem) == (record.owner, record.public_key_pem)


def test_a_second_gateway_on_the_folder_is_refused(record, folder):
    with pytest.raises(Conflict, match="Another gateway"):
        Record(folder)


async def test_a_newer_schema_is_refused_by_name(record, folder):
    await record.close()
    with closing(sqlite3.connect(folder / "record.db")) as database:
        database.execute("PRAGMA user_version=99")
    with pytest.raises(Conflict, match="schema version 99"):
        Record(folder)


async def test_a_bad_key_is_named_and_leaves_the_folder_free(folder, tmp_path):
    (key := tmp_path / "key.pem").write_text("no key")
    with pytest.raises(Invalid, match=r"key\.pem is not"):
        Record(folder, key)
    await Record(folder).close()


async def test_events_out_of_order_are_refused(record):
    with pytest.raises(NotFound):
        await record.append("c", s.submitted(1))
    with pytest.raises(Invalid):
        await record.append("../c", s.started())
    await record.append("c", s.started())
    with pytest.raises(Conflict):
        await record.append("c", s.started())
    await record.append("c", s.ended())
    for late in (s.submitted(1), s.ended()):
        with pytest.raises(Conflict):
            await record.append("c", late)
    await record.append("c", s.downloaded())
    assert len(await record.entries("c")) == 3


@pytest.fixture
def stalled(record):
    """Keeps the writer busy until it is set, so that appends queue up."""
    go = threading.Event()
    record._store.submit(lambda _: go.wait(10), about="c")
    yield go
    go.set()


async def test_a_bad_append_stores_nothing_and_spares_those_committed_with_it(record, stalled):
    bad = s.finished(1, outputs=[s.display({"application/json": 2**60})])
    appends = asyncio.gather(
        record.append("c", s.started()),
        record.append("c", s.submitted(1), bad),
        record.append("c", s.submitted(2)),
        return_exceptions=True,
    )
    await asyncio.sleep(0)
    stalled.set()
    assert [type(result) for result in await appends] == [type(None), Invalid, type(None)]
    assert [entry.event for entry in await record.entries("c")] == [s.started(), s.submitted(2)]
    assert await record.unfinished() == [("c", s.cell_id(2))]


async def test_an_append_completes_when_its_caller_is_cancelled(record, stalled):
    task = asyncio.create_task(record.append("c", s.started()))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    stalled.set()
    await record.append("c", s.submitted(1))
    assert task.cancelled()
    assert len(await record.entries("c")) == 2


async def test_an_open_read_does_not_hold_up_an_append(record):
    await record.append("c", s.started())
    with record._store.readers.snapshot() as database:
        database.execute("SELECT * FROM events").fetchone()
        await record.append("c", s.submitted(1))
    assert (await record.conversation("c")).cells == 1


async def test_a_closed_record_says_so(record):
    await record.close()
    for late in (record.append("c", s.started()), record.entries("c")):
        with pytest.raises(Unavailable, match="closed"):
            await late


async def test_history_has_the_current_files_and_every_version_can_be_found(record):
    old, new, gone = s.stored("a", b"1"), s.stored("a", b"2"), s.stored("b", b"3")
    await record.append("c", s.started(), s.uploaded("in", b"1"), s.uploaded("in", b"2"))
    await record.append("c", *s.ran(1, files=[old, gone]), *s.ran(2, files=[new], deleted=["b"]))
    history = await record.history("c")
    assert (history.started, history.cells, history.ended) == (s.started(), 2, False)
    assert (history.inputs, history.files) == ({"in": s.uploaded("in", b"2")}, {"a": new})
    for file in (old, new, gone):
        assert await record.find_file("c", file.name, file.sha256) == file
    assert await record.find_file("c", "b", old.sha256) is None
    assert await record.find_file("other", "a", old.sha256) is None
    await record.append("c", *s.ran(3, files=[old]))
    assert (await record.history("c")).files == {"a": old}


async def test_a_key_finds_its_cell_in_its_own_conversation(record):
    await record.append("c", s.started(), s.submitted(1, idempotency_key="k"))
    assert await record.cell_for_key("c", "k") == s.cell_id(1)
    assert await record.cell_for_key("c", "K") is None
    assert await record.cell_for_key("d", "k") is None


async def test_a_cell_is_unfinished_except_while_it_waits_for_approval(record):
    cell = s.cell_id(1)
    await record.append("c", s.started(), s.submitted(1, "risky()"), s.held(1))
    assert await record.unfinished() == []
    [pending] = await record.pending_approvals("acme")
    assert (pending.conversation, pending.cell, pending.code) == ("c", cell, "risky()")
    assert await record.pending_approvals(None) == [pending]
    assert await record.pending_approvals("other") == []
    await record.append("c", e.ApprovalDecided(cell=cell, decision="approved", caller="boss"))
    assert (await record.unfinished(), await record.pending_approvals(None)) == ([("c", cell)], [])
    await record.append("c", s.finished(1), s.submitted(2), s.held(2), s.ended())
    assert (await record.unfinished(), await record.pending_approvals(None)) == ([], [])


async def test_listing_filters_and_stays_in_the_tenant(record):
    await record.append("a", s.started(), s.uploaded(), *s.ran(1, status="error"), s.ended())
    between = datetime.now(timezone(timedelta(hours=9)))
    await record.append("b", s.started(caller="bo", model=None), *s.ran(1, files=[s.stored()]))
    await record.append("b", s.submitted(2, model="model-2"))
    await record.append("x", s.started(tenant="other"), s.uploaded())
    for filters, expected in [
        ({}, "ba"),
        ({"since": between}, "b"),
        ({"until": between}, "a"),
        ({"since": datetime(1, 1, 1, tzinfo=UTC)}, "ba"),
        ({"model": "model-1"}, "a"),
        ({"model": "model-2"}, "b"),
        ({"model": "' OR 1 --"}, ""),
        ({"caller": "bo"}, "b"),
        ({"status": "open"}, "b"),
        ({"status": "ended"}, "a"),
        ({"status": "error"}, "a"),
        ({"status": "error", "caller": "bo"}, ""),
        ({"sha256": s.sha(s.INVOICES).upper()}, "a"),
        ({"sha256": s.sha(s.EXCEPTIONS)}, "b"),
    ]:
        page = await record.conversations("acme", **filters)
        assert "".join(info.id for info in page.conversations) == expected, filters
    assert await record.conversation("nobody") is None


async def test_a_search_ignores_case_beyond_ascii_and_finds_what_json_escapes(record):
    await record.append("a", s.started(user="Özil", metadata={"login": "CORP\\jo", "size": '5"'}))
    await record.append("b", s.started(user="Brazil"), s.uploaded("Отчёт.csv"))
    for search, expected in [
        ("özil", "a"),
        ("corp\\JO", "a"),
        ('5" ÖZIL', "a"),
        ('"login":"corp', "a"),
        ("отчёт", "b"),
        ("özil отчёт", ""),
        ("\0", ""),
    ]:
        page = await record.conversations("acme", search=search, limit=1)
        assert ("".join(info.id for info in page.conversations), page.next) == (expected, None)


async def test_a_search_finds_a_figure_in_each_conversation_that_shows_it(record):
    for name, total in (("a", "180667.75"), ("b", "180667.7999"), ("c", "180,667.75")):
        printed = {"output_type": "stream", "name": "stdout", "text": f"total {total}"}
        await record.append(name, s.started(), *s.ran(1, outputs=[printed]))
    page = await record.conversations("acme", search="180,667.75")
    assert [info.id for info in page.conversations] == ["c", "a"]


async def test_a_search_finds_part_of_a_hash_that_also_reads_as_a_figure(record):
    await record.append("c", s.started(), *s.ran(1, files=[s.stored(sha256="1234567b" * 8)]))
    for search in ("1234567b", "1234567B"):
        assert len((await record.conversations("acme", search=search)).conversations) == 1


async def test_pages_neither_skip_nor_repeat_while_conversations_start(record):
    for name in "abcd":
        await record.append(name, s.started())
    first = await record.conversations("acme", limit=2)
    await record.append("e", s.started())
    second = await record.conversations("acme", limit=2, cursor=first.next)
    assert [info.id for info in first.conversations + second.conversations] == list("dcba")
    assert second.next is None


async def test_bad_filters_are_refused(record):
    for bad in (
        *({"cursor": cursor} for cursor in ("", "a", "é", "bm90", "____")),
        {"limit": 0},
        {"limit": 10**30},
        {"status": "fine"},
        {"model": "\ud800"},
        {"since": datetime(1, 1, 1, tzinfo=timezone(timedelta(hours=1)))},
    ):
        with pytest.raises(Invalid):
            await record.conversations("acme", **bad)
