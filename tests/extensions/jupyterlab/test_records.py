"""Verdicts and days, read from a real gateway without JupyterLab."""

import hashlib
from datetime import date

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from kernelgateway.client import AsyncClient
from kernelgateway.errors import Conflict
from kernelgateway.evidence import chain
from kernelgateway_review import origins, pages, records
from kernelgateway_review.records import Records
from tests.evidence import sample


@pytest.fixture
async def client(gateway, request):
    name = request.node.name[:60]
    async with AsyncClient(gateway.url, gateway.make_token(name, ["agent", "reviewer"], name)) as c:
        yield c


async def test_nothing_is_shown_of_a_record_that_another_key_signed(client):
    other = Ed25519PrivateKey.generate().public_key()
    pem = other.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    async with await client.start() as conversation:
        await conversation.upload(b"1", "a.txt")
    record = await Records(client, [pem]).open(await conversation.info())
    (verdict,) = pages.with_verdict(record)["cells"]
    assert "**Not verified.**" in verdict["source"] and "not trusted" in verdict["source"]
    assert record.files == {}
    with pytest.raises(Conflict, match="does not verify"):
        pages.fresh_copy(record)


async def test_an_open_conversation_is_marked_and_its_files_follow_its_cells(client):
    reader = Records(client, [await client.signing_key()])
    async with await client.start() as conversation:
        record = await reader.open(await conversation.info())
        verdict = pages.with_verdict(record)["cells"][0]["source"]
        assert "**Verified.**" in verdict and "has not ended" in verdict
        await conversation.run("open('new.txt', 'w').write('1')")
        assert list((await reader.open(await conversation.info())).files) == ["outputs/new.txt"]


async def test_each_version_of_a_file_has_its_origin_and_its_job(client):
    async with await client.start() as conversation:
        await conversation.upload(b"2", "rate.txt")
        await conversation.run("rate = int(open('/inputs/rate.txt').read())")
        await conversation.run("unrelated = 1")
        await conversation.run(
            "open('out.txt', 'w').write(str(rate)); open('gone.txt', 'w').close()"
        )
        await conversation.upload(b"3", "rate.txt")
        await conversation.run(
            "import os; os.remove('gone.txt'); open('out.txt', 'w').write('new')"
        )
    record = await Records(client, []).open(await conversation.info())
    draft, rate, delivered, last = (
        record.version(path, hashlib.sha256(content).hexdigest())
        for path, content in [
            *(("inputs/rate.txt", content) for content in (b"2", b"3")),
            *(("outputs/out.txt", content) for content in (b"2", b"new")),
        ]
    )
    assert [file.is_latest for file in (draft, rate, delivered, last)] == [False, True, False, True]
    found = {cell: text for text, cell in origins.search(record, f"x {delivered.sha256[:12]}")}
    assert "**This is an earlier version**" in found[3] and "#cell-1)" in found[3]
    assert f"({draft.place}) (**earlier version**)" in found[3] and "#cell-2)" not in found[3]
    (gone,) = (file for file in record.files.values() if file.path == "outputs/gone.txt")
    assert "later deleted" in origins.of_file(record, gone)

    _, warning, *cells = (cell["source"] for cell in pages.job(record, delivered)["cells"])
    assert [cell.partition("\n")[0] for cell in cells] == ["# Cell 1", "# Cell 3"]
    assert warning == pages.fresh_copy(record)["cells"][1]["source"]
    assert "`rate.txt` after [cell 1](record.ipynb#cell-1), [cell 3]" in warning
    _, only = (cell["source"] for cell in pages.job(record, last)["cells"])
    assert only.startswith("# Cell 4")


async def test_every_day_is_found_however_many_conversations_it_has(
    gateway, client, request, monkeypatch
):
    def started(number, time):
        event = sample.started().model_copy(update={"tenant": request.node.name[:60]})
        with monkeypatch.context() as clock:
            clock.setattr(chain, "timestamp", lambda *_: f"{time}.000000Z")
            gateway.call(
                gateway.server.gateway.record.append(f"day-{number}", event, sample.ended())
            )

    monkeypatch.setattr(records, "_PAGE", 2)
    times = ["2020-01-01T23:59:59", *["2020-01-02T00:00:00"] * 3, *["2020-03-01T12:00:00"] * 3]
    for number, time in enumerate(times):
        started(number, time)
    reader, days = Records(client, []), [date(2020, 1, 1), date(2020, 1, 2), date(2020, 3, 1)]
    assert await reader.days() == days
    assert [len(await reader.on(day)) for day in days] == [1, 3, 3]
    started(9, "2020-03-02T08:00:00")
    assert await reader.days() == [*days, date(2020, 3, 2)]
