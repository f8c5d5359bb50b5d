"""Tenants that compete for sandboxes, processors and connections."""

import asyncio
import contextlib
import json

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.files.blobs import Writer
from kernelgateway.pool import shares
from kernelgateway.record.record import Record
from kernelgateway.sandbox.cgroups import Cgroup, Parents
from kernelgateway.server import connections
from tests.server.calls import answer, begin, connect, refusal, run, until

FOREVER = json.dumps({"code": "import time; time.sleep(999)"}).encode()


def occupy(shared, tenant, path):
    sent = begin(shared, f"POST {path}/cells", {"Authorization": f"Bearer {tenant.token}"}, FOREVER)
    until(lambda: tenant.http.get(path).json()["running"])
    return sent


def test_no_tenant_takes_every_sandbox_and_the_longest_idle_makes_room(tenant):
    a, b = tenant(), tenant()
    first, second, third = (a.start() for _ in range(3))
    refused = a.http.post("/v1/conversations")
    assert refusal(refused) == (429, "sandbox_quota") and repr(a.name) in refused.text
    for path in (second, first, third):
        run(a.http, path, "x = 42")
    b.start(), b.start()
    assert a.awake() == {first, third}

    woken = run(a.http, second, "x")
    assert (woken["value"], woken["variables"]) == ("42", "restored")
    assert (a.awake(), len(b.awake())) == ({second, third}, 2)


def test_a_user_has_a_quota_of_sandboxes_within_the_tenants(tenant):
    few = tenant("few")
    old = few.start(user="ann")
    refused = few.http.post("/v1/conversations", json={"user": "ann"})
    assert refusal(refused) == (429, "sandbox_quota") and "user 'ann'" in refused.text
    run(few.http, old, "1")
    new, other = few.start(user="ann"), few.start(user="bob")
    assert few.awake() == {new, other}
    refused = few.http.post("/v1/conversations", json={"user": "eve"})
    assert refusal(refused) == (429, "sandbox_quota") and "tenant 'few'" in refused.text
    assert refusal(few.http.post(f"{old}/cells", json={"code": "1"})) == (429, "sandbox_quota")
    assert few.http.get(old).json()["cells"] == 1


@pytest.mark.parametrize(
    ("version", "file", "written"),
    [(1, "cpu.shares", ["256", "2"]), (2, "cpu.weight", ["25", "1"])],
)
def test_a_weight_is_in_the_range_of_each_version_of_cgroups(tmp_path, version, file, written):
    cgroup = Cgroup(Parents(version, tmp_path, tmp_path, tmp_path), "sandbox")
    cgroup.create(1 << 20, 8)
    for weight, expected in zip((1 / 4, 1 / 5000), written, strict=True):
        cgroup.set_cpu_weight(weight)
        assert next(tmp_path.glob(f"*/{file}")).read_text() == expected


def test_neither_strangers_nor_one_tenant_use_up_the_connections(shared, tenant):
    a, b = tenant(), tenant()
    path, waiting = a.start(), {"Expect": "100-continue", "Content-Length": 2}

    def in_use(owner):
        """A request that is let in, and whose body never comes."""
        headers = waiting | {"Authorization": f"Bearer {owner.token}"}
        sent = held.enter_context(begin(shared, f"POST {path}/interrupt", headers))
        assert sent.recv(100).startswith(b"HTTP/1.1 100")
        return sent

    with contextlib.ExitStack() as held:
        first, *_ = [in_use(a) for _ in range(18)]
        assert refusal(a.http.get("/v1/ps")) == (429, "too_many_connections")
        strangers = [held.enter_context(connect(shared)) for _ in range(30)]
        assert b.http.get("/v1/ps").status_code == 200
        assert [stranger.recv(1) for stranger in strangers[:28]] == [b""] * 28

        in_use(b), in_use(b)
        assert held.enter_context(connect(shared)).recv(1) == b""
        first.sendall(b"{}")
        assert answer(first).status_code == 200
    until(lambda: a.http.get("/v1/ps").status_code == 200)


def test_a_refused_body_keeps_its_place_among_the_tenants_connections(shared, tenant, monkeypatch):
    monkeypatch.setattr(connections, "_QUIET_SECONDS", 600)
    monkeypatch.setattr(connections, "_LINGER_SECONDS", 0)
    a, b = tenant(), tenant()
    headers = {"Authorization": f"Bearer {a.token}", "Content-Length": 1 << 40}

    def refused(status):
        sent = held.enter_context(begin(shared, "POST /v1/conversations", headers))
        assert sent.recv(100).startswith(b"HTTP/1.1 %d" % status)
        return sent

    def is_cut_off(sent):
        try:
            sent.send(b" ")
        except ConnectionError:
            return True

    with contextlib.ExitStack() as held:
        *_, last = [refused(413) for _ in range(18)]
        over = refused(429)
        until(lambda: is_cut_off(over))
        last.sendall(bytes(16 << 20))  # more than the sockets hold, so the gateway still reads
        assert b.http.get("/v1/ps").status_code == 200
    until(lambda: a.http.get("/v1/ps").status_code == 200)
    until(lambda: not shared.call(lingering()))


async def lingering():
    return [task for task in asyncio.all_tasks() if "linger." in task.get_coro().__qualname__]


def test_making_room_loses_no_variables_while_a_store_is_down(tenant, monkeypatch):
    few, failures = tenant("few"), []
    path = few.start(user="ann")
    run(few.http, path, "x = 42")
    services = few.conversation(path)._services

    async def fail(*_):
        failures.append(Unavailable("store_unavailable", "The store is down."))
        raise failures[-1]

    with monkeypatch.context() as patch:
        patch.setattr(services, "settings", services.settings.model_copy(update={"replicas": True}))
        patch.setattr(Record, "problem", property(lambda _: failures[0] if failures else None))
        patch.setattr(Writer, "keep", fail)
        patch.setattr(shares, "_HANDOVER_SECONDS", 600)  # the refusal must not wait for this
        # The first request's save finds the outage. The second one does not ask for a save.
        for _ in range(2):
            refused = few.http.post("/v1/conversations", json={"user": "ann"})
            assert refusal(refused) == (429, "sandbox_quota")
            assert (few.awake(), len(failures)) == ({path}, 1)
    assert {few.start(user="ann")} == few.awake()
    few.http.delete(*few.awake())
    assert run(few.http, path, "x")["value"] == "42"
