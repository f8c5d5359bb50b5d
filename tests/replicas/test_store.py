"""What the shared store must get right beyond the record's own tests, without a gateway."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kernelgateway.errors import Conflict, Invalid, OutcomeUnknown, Unavailable
from kernelgateway.evidence.keys import Keys
from kernelgateway.record import schema
from kernelgateway.record.record import Record
from kernelgateway.record.shared import postgres
from kernelgateway.settings import load_settings
from tests.evidence import sample as s
from tests.talks import eventually

pytestmark = pytest.mark.replicas


@pytest.fixture
async def pair(stores, tmp_path):
    """Two gateways' records."""
    records = [Record(tmp_path / name, stores.signing_key, stores.replicas()) for name in "ab"]
    for record in records:
        await record.leases.join("http://127.0.0.1:9", None)
    yield records
    for record in records:
        await record.close()


def run_out(stores, record):
    with stores.connect() as database:
        database.execute("UPDATE gateways SET steady_since = '-infinity'")
        database.execute(
            "UPDATE gateways SET expires = now() WHERE id = %s", (record.leases.gateway,)
        )


async def test_both_databases_have_the_same_tables_and_columns(pair, stores):
    with closing(sqlite3.connect(":memory:")) as sqlite, stores.connect() as shared:
        sqlite.executescript(";".join(schema.STEPS))
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for table in {row[0] for row in sqlite.execute(tables)} - {"folder"}:
            ours, theirs = (db.execute(f"SELECT * FROM {table}") for db in (sqlite, shared))
            names = [column[0] for column in theirs.description if column[0] != "rowid"]
            assert names == [column[0] for column in ours.description], table


async def test_only_the_present_lease_can_append(pair, stores):
    first, second = pair
    old = await first.leases.take("c")
    await first.append("c", s.started(), lease=old)
    assert await second.leases.take("c") is None
    with pytest.raises(OutcomeUnknown):
        await second.append("c", s.submitted(1))
    run_out(stores, first)
    assert await second.leases.renew(False, []) == []
    assert await first.leases.renew(False, []) is None
    for taken in (False, True):
        new = await second.leases.take("c") if taken else None
        with pytest.raises(OutcomeUnknown):
            await first.append("c", s.submitted(1), lease=old)
    await second.append("c", s.submitted(2), lease=new)
    assert [entry.event for entry in await first.entries("c")] == [s.started(), s.submitted(2)]
    await second.append("c", s.ended(), lease=new)
    with pytest.raises(OutcomeUnknown):
        await first.append("c", s.finished(2), lease=old)
    await first.append("c", s.downloaded())


async def test_when_all_leases_ran_out_together_none_is_ended(pair, stores):
    for record in pair:
        run_out(stores, record)
    for record in pair:
        assert len(await record.leases.renew(False, [])) == 1


async def test_a_commit_that_gets_no_answer_is_not_called_a_failure(pair, stores, monkeypatch):
    record, execute = pair[0], postgres.Session.execute

    def lose_the_answer(session, query, values=()):
        rows = execute(session, query, values)
        if query.startswith("INSERT INTO events"):
            session.doomed = True
        elif query == "COMMIT" and hasattr(session, "doomed"):
            session.raw.close()
            execute(session, "SELECT 1")
        return rows

    monkeypatch.setattr(postgres.Session, "execute", lose_the_answer)
    with pytest.raises(OutcomeUnknown):
        await record.append("c", s.started())
    assert len(await record.entries("c")) == 1


async def test_a_frozen_database_is_given_up_on_and_found_again(pair, stores, monkeypatch):
    record = pair[0]
    await record.append("c", s.started())
    with stores.postgres.down("pause"), monkeypatch.context() as patch:
        patch.setattr(postgres, "_ANSWER_SECONDS", 0.1)
        with pytest.raises(Unavailable, match="database does not answer"):
            await record.append("c", s.submitted(1))
    await eventually(lambda: record.problem is None)
    assert len(await record.entries("c")) == 1


async def test_a_late_deletion_spares_a_file_that_was_stored_again(pair, stores):
    first, second = pair
    await first.blobs.put(s.INVOICES, "old")
    await first.append("old", s.started(), s.uploaded(), s.ended())
    name = first.blobs.name_of(s.sha(s.INVOICES))
    await first.purge("old")
    await second.blobs.put(s.INVOICES, "new")
    await second.append("new", s.started(), s.uploaded())
    await asyncio.to_thread(first.blobs.bucket.delete, name)
    first.blobs.check_stored(s.sha(s.INVOICES))
    assert stores.stored() == {s.sha(s.INVOICES)}


async def test_another_signing_key_starts_only_if_the_earlier_one_is_listed(pair, stores, tmp_path):
    await pair[0].append("c", s.started())
    (tmp_path / "new").mkdir()
    Keys(tmp_path / "new", None)
    (earlier := tmp_path / "earlier.pem").write_bytes(pair[0].public_key_pem)
    place = tmp_path / "c", tmp_path / "new/signing-key.pem"
    with pytest.raises(Invalid, match="signed with another key"):
        Record(*place, stores.replicas())
    later = Record(*place, stores.replicas(public_keys=[earlier]))
    await later.append("c", s.ended())
    await later.close()


async def test_a_start_that_cannot_work_says_why_and_keeps_the_password(pair, stores, tmp_path):
    url = stores.table["database"].replace("gateway:", "gateway:hunter2")
    for database, error, cause in [
        (url, Unavailable, "authentication failed"),
        (f"{url}?no=such", Invalid, "not a URL"),
    ]:
        with pytest.raises(error, match=cause) as refused:
            Record(tmp_path / "c", stores.signing_key, stores.replicas(database=database))
        assert "hunter2" not in refused.value.message
    with stores.connect() as database:
        database.execute("UPDATE schema_version SET version = 99")
    with pytest.raises(Conflict, match="schema version 99"):
        Record(tmp_path / "c", stores.signing_key, stores.replicas())


def test_the_manuals_settings_load(tmp_path, monkeypatch):
    manual = Path(__file__).parents[2] / "docs/replicas.md"
    monkeypatch.chdir(tmp_path)
    Keys(tmp_path, None)
    (file := tmp_path / "gateway.toml").write_text(
        manual.read_text().split("```")[1][len("toml") :]
    )
    assert load_settings(file, {}, {}).replicas.bucket == "gateway-files"
