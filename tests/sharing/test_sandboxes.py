"""Tenants that compete for sandboxes, processors and connections."""

import contextlib
import json

import pytest

from kernelgateway.sandbox.cgroups import Cgroup, Parents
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
