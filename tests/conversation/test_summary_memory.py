import io

import pandas as pd

from tests.components import missing


async def test_a_summary_that_runs_out_of_memory_spares_the_kernel(talk):
    if talk.supervisor.sandbox.enforced.limits_by != "cgroup":
        missing("this user can make no cgroup")
    sheet = io.BytesIO()
    pd.DataFrame({"a": [f"row {n}" for n in range(5000)]}).to_excel(sheet)
    await talk.ok("held = b'x' * (490 << 20)")
    added = await talk.upload("table.xlsx", sheet.getvalue())
    assert "memory" in added.summary["error"]
    assert await talk.value("len(held) >> 20") == "490"
