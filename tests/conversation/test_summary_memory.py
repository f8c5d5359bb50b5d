from tests.components import missing


async def test_a_summary_that_runs_out_of_memory_spares_the_kernel(talk):
    if talk.supervisor.sandbox.enforced.limits_by != "cgroup":
        missing("this user can make no cgroup")
    table = b"a\n" + b"".join(b"row %040d\n" % n for n in range(500_000))
    await talk.ok("held = b'x' * (490 << 20)")
    added = await talk.upload("table.csv", table)
    assert "memory" in added.summary["error"]
    assert await talk.value("len(held) >> 20") == "490"
