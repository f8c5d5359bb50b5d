"""A load that is killed, and a state that does not fit, cost no more than they must."""

import asyncio
import sys
from pathlib import Path

import pytest

from kernelgateway.events import RestoreFinished
from kernelgateway.gateway.gateway import open_gateway
from tests.components import run_on_a_small_disk
from tests.talks import Talk, settings_for


@pytest.mark.parametrize("victim", ["kernel", "sandbox"])
async def test_a_load_that_is_killed_from_outside_gets_a_second_try(core, monkeypatch, victim):
    async with await Talk.start(core) as talk:
        await talk.ok("rows = [1]")
        await talk.conversation.suspend()
        workspace = talk.conversation._workspace
        send = workspace.send

        async def killed_once(*arguments):
            monkeypatch.undo()
            if victim == "kernel":
                await talk.supervisor.kill()
            else:
                talk.supervisor.remove()
            return await send(*arguments)

        monkeypatch.setattr(workspace, "send", killed_once)
        result = await talk.ok("rows")
        assert (result.value, result.variables) == ("[1]", "restored")
        outcomes = [event.outcome for event in await talk.events(RestoreFinished)]
        assert outcomes == ["interrupted", "restored"]


async def after_a_sleep(data_dir, mebibytes, **settings):
    """What the model reads after a sleep with a small variable and one of that size."""
    async with (
        open_gateway(settings_for("local", data_dir, **settings)) as gateway,
        await Talk.start(gateway) as talk,
    ):
        await talk.ok(f"import os; large = os.urandom({mebibytes} << 20); small = [1, 2]")
        await talk.conversation.suspend()
        result = await talk.ok("small, 'large' in dir()")
    assert (result.value, result.variables) == ("([1, 2], False)", "lost")
    assert "Lost: large (cell 1)" in result.text
    return result.text


@pytest.mark.parametrize("mebibytes", [3, 12], ids=["found at the end", "found on the way"])
async def test_a_state_over_a_quota_keeps_its_small_variables(tmp_path, mebibytes):
    quotas = {"conversation": {"stored_bytes": "2MiB"}}
    text = await after_a_sleep(tmp_path, mebibytes, quotas=quotas)
    assert "quotas.conversation.stored_bytes" in text


def test_a_state_over_the_free_disk_keeps_its_small_variables(tmp_path):
    run_on_a_small_disk(__name__, tmp_path)


if __name__ == "__main__":
    assert "disk is full" in asyncio.run(after_a_sleep(Path(sys.argv[1], "data"), 60))
