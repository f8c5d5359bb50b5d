"""Verdicts and days, read from a real gateway without JupyterLab."""

from datetime import date

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from kernelgateway.client import AsyncClient
from kernelgateway.errors import Conflict
from kernelgateway.evidence import chain
from kernelgateway_review import pages, records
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
