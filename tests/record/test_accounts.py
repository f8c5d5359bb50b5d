"""What the record counts toward quotas and reports."""

import shutil
from datetime import date

from kernelgateway import events as e
from kernelgateway.evidence import chain
from kernelgateway.record.record import Record
from kernelgateway.results import Usage
from tests.evidence import sample as s
from tests.evidence.test_format_1 import FIXTURES
from tests.record.test_durability import edit

MB = 1_000_000


def cell(number, cpu=0.0, model=None, **result):
    usage = Usage(cpu_seconds=cpu)
    return s.submitted(number, model=model), s.finished(number, usage=usage, **result)


def version(content, megabytes):
    return s.stored("a.csv", content).model_copy(update={"size": megabytes * MB})


def state(content, megabytes):
    return e.SaveFinished(sha256=s.sha(content), size=megabytes * MB)


async def megabytes(record, conversation="c", user="ann"):
    """Of the conversation, the user and the tenant. Events alone make far less than one."""
    spent = await record.spending(conversation, "acme", user)
    return [each.stored_bytes // MB for each in (spent.conversation, spent.user, spent.tenant)]


async def rows(record, *by, **filters):
    found = await record.usage(by, **filters)
    return [(*(getattr(row, each) for each in by), row.cells, row.cpu_seconds) for row in found]


def on(monkeypatch, day):
    monkeypatch.setattr(chain, "timestamp", lambda *_: f"{day}T12:00:00.000000Z")


async def test_every_version_counts_once_and_only_the_latest_saved_state(record):
    await record.append("other", s.started(tenant="acme"), *cell(1, files=[version(b"0", 100)]))
    await record.append("c", s.started(tenant="acme", user="ann"))
    for number, content in enumerate([b"1", b"2", b"1"]):
        await record.append("c", *cell(number, files=[version(content, 3)]))
    await record.append("c", *cell(4, deleted=["a.csv"]))
    assert await megabytes(record) == [6, 6, 106]
    await record.append("c", state(b"first", 40), state(b"second", 20))
    assert await megabytes(record) == [26, 26, 126]
    await record.append("c", state(b"third", 10))
    assert await megabytes(record) == [16, 16, 116]
    await record.append("c", s.ended())
    assert await megabytes(record) == [6, 6, 106]


async def test_code_and_outputs_count_too(record):
    await record.append("c", s.started(tenant="acme", user="ann"), *s.ran(1, "#" * 2 * MB))
    assert await megabytes(record) == [2, 2, 2]


async def test_usage_is_grouped_and_filtered_and_a_day_starts_afresh(record, monkeypatch):
    on(monkeypatch, "2030-01-01")
    await record.append("c", s.started(tenant="acme", user="ann", model="big"), *cell(1, 1.5))
    await record.append("d", s.started(tenant="zeta", model=None), *cell(1, 8))
    submitted, finished = cell(2, 2, "small")
    await record.append("c", submitted)
    await record.append("c", finished, *cell(3, -5))
    assert (await record.spending("c", "acme", "ann")).user.cpu_seconds == 3.5
    on(monkeypatch, "2030-01-02")
    assert (await record.spending("c", "acme", "ann")).user.cpu_seconds == 0
    await record.append("c", *cell(4, 0.25))
    assert (await record.spending("c", "acme", "ann")).tenant.cpu_seconds == 0.25

    assert await rows(record, "tenant", "user", "model", "day") == [
        ("acme", "ann", "big", "2030-01-01", 2, 1.5),
        ("acme", "ann", "big", "2030-01-02", 1, 0.25),
        ("acme", "ann", "small", "2030-01-01", 1, 2),
        ("zeta", None, None, "2030-01-01", 1, 8),
    ]
    assert await rows(record, "tenant", until=date(2030, 1, 1)) == [
        ("acme", 3, 3.5),
        ("zeta", 1, 8),
    ]
    assert await rows(record, "user", tenant="acme", since=date(2030, 1, 2)) == [("ann", 1, 0.25)]


async def test_a_purge_frees_the_bytes_and_forgets_the_user_but_not_the_time(record, monkeypatch):
    on(monkeypatch, "2030-01-01")
    for name in "cd":
        started = s.started(tenant="acme", user="ann")
        await record.append(name, started, *cell(1, 2, files=[version(b"1", 3)]), s.ended())
    await record.purge("d")
    assert await megabytes(record) == [3, 3, 3]
    await record.purge("c")
    spent = await record.spending("c", "acme", "ann")
    assert (spent.tenant.stored_bytes, spent.tenant.cpu_seconds, spent.user.cpu_seconds) == (
        0,
        4,
        0,
    )
    assert await rows(record, "tenant", "user") == [("acme", None, 2, 4)]


async def test_a_migration_counts_what_appending_would_have(tmp_path, monkeypatch):
    old = shutil.copytree(FIXTURES / "data", tmp_path / "old")
    migrated, new = Record(old), Record(tmp_path / "new")
    try:
        for (conversation,) in edit(old, "SELECT id FROM conversations"):
            for entry in await migrated.entries(conversation):
                monkeypatch.setattr(chain, "timestamp", lambda *_, time=entry.time: time)
                await new.append(conversation, entry.event)
        by = ("tenant", "user", "model", "day")
        assert await rows(migrated, *by) == await rows(new, *by) != []
    finally:
        await migrated.close()
        await new.close()
    # Format 2 gives events more fields, so only the bytes of files are equal.
    events = "(SELECT sum(length(body)) FROM events)"
    for total in ("sum(kept_bytes) - {} FROM daily_usage", "sum(stored_bytes) - {} FROM totals"):
        query = f"SELECT {total.format(events)}"
        assert edit(old, query) == edit(tmp_path / "new", query) != [(0,)]
