"""Quotas on stored bytes and CPU time, and each tenant's share of the disk."""

import hashlib
import re
import tomllib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernelgateway import client as sdk
from kernelgateway.errors import Conflict
from kernelgateway.server.incoming import IncomingFiles
from kernelgateway.settings import Settings
from tests.pool.test_sandboxes import occupy
from tests.server.calls import answer, begin, refusal, run, until
from tests.talks import pickled_by

MIB = 1 << 20
WRITE = "import os; open('a.txt', 'w').write(os.urandom({} << 19).hex())"
SPIN = "import time\nuntil = time.process_time() + 0.3\nwhile time.process_time() < until: pass"


def upload(tenant, path, mebibytes, fill):
    return tenant.http.put(f"{path}/inputs/a.bin", content=fill * int(mebibytes * MIB))


def is_refused(reply, code, *words):
    return refusal(reply) == (429, code) and all(word in reply.text for word in words)


def test_rewriting_one_file_reaches_the_conversations_quota_and_nobody_elses(tenant):
    hoarder = tenant("hoarder")
    path = hoarder.start()
    *fitted, over = [run(hoarder.http, path, WRITE.format(4)) for _ in range(3)]
    assert [result["status"] for result in (*fitted, over)] == ["ok", "ok", "artifact_limit"]
    assert over["error"]["name"] == "StorageQuotaError"
    assert "quotas.conversation.stored_bytes" in over["text"]
    kept = run(
        hoarder.http, path, "import hashlib; hashlib.sha256(open('a.txt', 'rb').read()).hexdigest()"
    )
    assert kept["value"] == repr(fitted[1]["artifacts"][0]["sha256"])
    assert "StorageQuotaError" in hoarder.http.get(f"{path}/notebook").text
    assert run(hoarder.http, hoarder.start(), WRITE.format(4))["status"] == "ok"


def test_uploading_one_name_again_reaches_the_users_quota_and_then_the_tenants(tenant):
    small = tenant("small")
    anns, bobs = small.start(user="ann"), small.start(user="bob")
    assert [upload(small, anns, 1.25, fill).status_code for fill in (b"1", b"2")] == [201, 201]
    assert is_refused(upload(small, anns, 1.25, b"3"), "storage_quota", "user 'ann'")
    assert upload(small, bobs, 2, b"4").status_code == 201
    assert is_refused(upload(small, bobs, 0.75, b"5"), "storage_quota", "tenant 'small'")
    large = small.http.post(f"{bobs}/cells", json={"code": "#" * 900_000})
    assert is_refused(large, "storage_quota") and small.http.get(bobs).json()["cells"] == 0

    # A long upload is refused while it arrives, and what came of it then counts no more.
    chunks = (bytes(MIB) for _ in range(20))
    long = small.http.put(f"{bobs}/inputs/b.bin", content=chunks)
    assert is_refused(long, "storage_quota") and int(long.headers["Retry-After"]) > 60
    assert int(re.search(r"([\d,]+) more", long.text)[1].replace(",", "")) < 5 * MIB
    assert small.http.delete(f"{anns}/record").status_code == 204
    assert upload(small, bobs, 0.75, b"5").status_code == 201


@pytest.mark.slow
def test_conversations_that_race_for_the_last_room_do_not_all_get_it(tenant):
    racer = tenant("racer")
    paths = [racer.start() for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda path: run(racer.http, path, WRITE.format(2)), paths)
    assert sorted(r["status"] for r in results) == ["artifact_limit", "artifact_limit", "ok"]


@pytest.mark.slow
def test_cpu_time_is_limited_for_a_user_and_for_a_tenant(tenant):
    brief, briefer = tenant("brief"), tenant("briefer")
    for owner, whose in ((brief, "user 'ann'"), (briefer, "tenant 'briefer'")):
        path, key = owner.start(user="ann"), {"Idempotency-Key": "spin"}
        result = run(owner.http, path, SPIN, key)
        refused = owner.http.post(f"{path}/cells", json={"code": "1"})
        assert result["status"] == "ok" and is_refused(refused, "cpu_quota", whose)
        assert run(owner.http, path, SPIN, key) == result
    assert run(brief.http, brief.start(user="bob"), "1")["status"] == "ok"


def test_a_refusal_inside_a_stream_keeps_its_kind_and_its_wait(shared, tenant):
    brief = tenant("brief")
    path = brief.start(user="streamer")
    with ThreadPoolExecutor() as threads, sdk.Client(shared.url, brief.token) as client:
        # The stream opens while this cell, which uses the quota up, is ahead in the queue.
        threads.submit(run, brief.http, path, f"{SPIN}\nimport time; time.sleep(1)")
        until(lambda: brief.conversation(path).busy)
        with pytest.raises(sdk.TooMany) as raised:
            client.attach(path.rpartition("/")[2]).run("1")
    assert (raised.value.code, raised.value.status) == ("cpu_quota", 429)
    assert raised.value.retry_after > 0


def test_with_no_quota_set_a_tenant_leaves_a_tenth_of_the_disk(tenant, monkeypatch):
    a, b = tenant(), tenant()
    theirs, ours = a.start(), b.start()
    assert upload(a, theirs, 19, b"1").status_code == 201
    disk = SimpleNamespace(used=1000 * MIB, free=3 * MIB)
    with monkeypatch.context() as patch:
        patch.setattr(
            "kernelgateway.pool.quotas.shutil", SimpleNamespace(disk_usage=lambda _: disk)
        )
        over = run(a.http, theirs, WRITE.format(1))
        assert over["status"] == "artifact_limit"
        assert f"tenant {a.name!r}" in over["text"] and "share of the disk" in over["text"]
        assert run(b.http, ours, WRITE.format(1))["status"] == "ok"


def test_the_manuals_quotas_load_and_an_exception_keeps_the_rest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("tls.crt", "tls.key"):
        Path(name).touch()
    manual = (Path(__file__).parents[2] / "docs/guides/operator.md").read_text()
    quotas = Settings(**tomllib.loads(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])).quotas
    acme, other = quotas.for_tenant("acme"), quotas.for_tenant("other")
    assert (acme.tenant.stored_bytes, other.tenant.stored_bytes) == (1 << 40, 100 << 30)
    assert (acme.tenant.sandboxes, acme.user) == (200, other.user)


@pytest.mark.slow
def test_a_state_over_the_quota_is_not_saved_and_the_loss_is_told(tenant):
    hoarder = tenant("hoarder")
    path = hoarder.start()
    run(hoarder.http, path, "import os; big = os.urandom(10 << 20)")
    hoarder.put_to_sleep(path)
    result = run(hoarder.http, path, "1")
    assert result["variables"] == "lost" and "big" in result["text"]
    assert "quotas.conversation.stored_bytes" in hoarder.http.get(f"{path}/notebook").text


@pytest.mark.slow
def test_code_that_runs_in_a_save_counts_as_cpu_time(tenant):
    brief = tenant("brief")
    path = brief.start(user="sly")
    slow = pickled_by(f"exec({SPIN!r}, {{}}); return int, ()")
    assert run(brief.http, path, slow)["status"] == "ok"
    brief.put_to_sleep(path)
    assert is_refused(brief.http.post(f"{path}/cells", json={"code": "1"}), "cpu_quota")


def test_an_upload_that_waits_for_its_turn_counts_once_until_it_is_added_or_dropped(shared, tenant):
    parker = tenant("parker")
    path, headers = parker.start(), {"Authorization": f"Bearer {parker.token}"}
    conversation = parker.conversation(path)

    def send(name, size):
        return begin(shared, f"PUT {path}/inputs/{name}", headers, bytes(size))

    def park(name, size):
        sent = send(name, size)
        until(lambda: parker.http.get("/v1/ps").json()["conversations"][0]["queued"])
        return sent

    with occupy(shared, parker, path), park("first.bin", 2 * MIB) as first:
        assert is_refused(answer(send("second.bin", 2 * MIB)), "storage_quota")
        parker.http.post(f"{path}/interrupt")
        assert answer(first).status_code == 201
    with occupy(shared, parker, path), park("third.bin", MIB // 2) as third:
        parker.http.delete(path)
        assert refusal(answer(third)) == (409, "conversation_ended")
    assert not conversation._services.quotas.claims


def test_each_file_of_a_form_takes_its_own_part_of_the_claim(shared, tenant):
    parker = tenant("parker")
    conversation = parker.conversation(parker.start())
    claims = conversation._services.quotas.claims
    state = SimpleNamespace(
        gateway=shared.server.gateway, settings=shared.settings, uploads=Counter(), unanswered=set()
    )

    async def send_form():
        files = IncomingFiles(state, conversation)
        for size in (2 * MIB, 20, 1):
            files.begin_file()
            await files.write(bytes(size))
        await files.add_first(parker.caller, "a.bin")
        assert [claim.size for claim in claims] == [21]
        with pytest.raises(Conflict):
            await files.add_first(parker.caller, "a.bin/b.bin")
        assert [claim.size for claim in claims] == [1]
        files.close()
        assert not claims

    shared.call(send_form())


def test_an_approved_cell_does_not_run_once_the_cpu_quota_is_used_up(tenant):
    brief, code = tenant("brief"), "import shutil"
    path = brief.start(user="patient", profile="careful")
    cell = f"{path}/cells/{run(brief.http, path, code)['id']}"
    run(brief.http, path, SPIN)
    decision = {"approve": True, "code_sha256": hashlib.sha256(code.encode()).hexdigest()}
    approver = brief.client(brief.make_token("approver"))
    assert approver.post(f"{cell}/approval", json=decision).status_code == 200
    result = brief.http.get(cell, params={"wait": 60}).json()
    assert result["status"] == "unavailable" and "cpu_seconds_per_day" in result["text"]
