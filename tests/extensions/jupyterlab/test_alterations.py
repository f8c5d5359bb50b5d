"""Whatever is altered in a gateway's data folder, the record gets the red page."""

import contextlib
import sqlite3

import pytest

from kernelgateway.client import AsyncClient
from kernelgateway_review import pages
from kernelgateway_review.records import Records
from tests.gateways import RunningGateway
from tests.server.calls import conversation_on, run

_TEXT = "CAST(replace(CAST(body AS TEXT), '{}', '{}') AS BLOB)"


@pytest.fixture(scope="module")
def own():
    with RunningGateway(profiles={"default": {"pool": 0}}) as running:
        with conversation_on(running.http, model="true-model", metadata={"a": 1}) as path:
            running.http.put(f"{path}/inputs/in.bin", content=b"an input")
            run(running.http, path, "open('out.txt', 'w').write('an artifact'); 1 / 0")
        running.id = path.rpartition("/")[2]
        yield running


@pytest.fixture
async def records(own):
    async with AsyncClient(own.url, own.token, retries=0) as client:
        yield Records(client, [await client.signing_key()])


async def shown(records, id):
    """The banner, and how many cells stand under it."""
    banner, *cells = pages.with_verdict(await records.open(await records.info(id), anew=True))[
        "cells"
    ]
    return banner["source"], len(cells)


@contextlib.contextmanager
def altered(own, statement):
    table = statement.removeprefix("DELETE FROM ").removeprefix("UPDATE ").split()[0]
    path = own.data_dir / "record.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as database:
        database.execute(f"CREATE TEMP TABLE kept AS SELECT * FROM {table}")
        assert database.execute(statement).rowcount
        try:
            yield
        finally:
            database.executescript(f"DELETE FROM {table}; INSERT INTO {table} SELECT * FROM kept")


@pytest.mark.parametrize(
    ("statement", "reason", "marked_in_the_list"),
    [
        ("UPDATE conversations SET model = 'false-model'", "model as", True),
        ("UPDATE conversations SET claimed_user = 'another'", "user as", True),
        ("UPDATE conversations SET metadata = x'00'", "metadata as", True),
        ("UPDATE conversations SET created = '2020-01-01T00:00:00.000000Z'", "start as", True),
        ("UPDATE conversations SET ended = NULL", "state as", False),
        ("DELETE FROM facets WHERE kind = 'status'", "statuses as", False),
        ("UPDATE heads SET cells = 9", "number of cells", False),
        ("UPDATE heads SET length = 2", "altered", False),
        (f"UPDATE events SET body = {_TEXT.format('1 / 0', '1 / 1')}", "altered", False),
        (f"UPDATE events SET body = {_TEXT.format('true-model', 'false-model')}", "altered", True),
        ("UPDATE events SET body = x'00' WHERE seq = 1", "cannot give it whole", True),
        ("DELETE FROM events WHERE seq = 3", "altered", False),
    ],
)
async def test_an_altered_table_gives_the_red_page(
    own, records, statement, reason, marked_in_the_list
):
    with altered(own, statement):
        banner, cells = await shown(records, own.id)
        (listed,) = await records.newest()
    assert "**Not verified.**" in banner and reason in banner and cells == 0
    assert (listed.altered, records.failed) == (marked_in_the_list, {own.id})
    banner, cells = await shown(records, own.id)
    assert "**Verified.**" in banner and cells and not records.failed


@pytest.mark.parametrize("path", ["inputs/in.bin", "outputs/out.txt"])
@pytest.mark.parametrize("harm", ["damaged", "missing"])
async def test_an_altered_file_gives_the_red_page(own, records, path, harm):
    record = await records.open(await records.info(own.id))
    (stored,) = own.files_named(record.files[path].sha256)
    whole = stored.read_bytes()
    stored.unlink()
    try:
        if harm == "damaged":
            stored.write_bytes(whole.upper())
        banner, cells = await shown(records, own.id)
    finally:
        stored.write_bytes(whole)
    assert "**Not verified.**" in banner and harm in banner and cells == 0


async def test_the_banner_says_whether_the_image_is_approved(own, records):
    (image,) = (await records.open(await records.info(own.id))).verdict.images
    keys = [await records.client.signing_key()]
    banner, _ = await shown(Records(records.client, keys, ["0" * 64, image]), own.id)
    assert "alert-success" in banner and "**approved image**" in banner
    banner, cells = await shown(Records(records.client, keys, ["0" * 64]), own.id)
    assert "alert-danger" in banner and "**Not approved.**" in banner and image in banner and cells
