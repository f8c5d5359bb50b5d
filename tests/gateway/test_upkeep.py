"""What a gateway does by itself: it ends idle conversations, and lets unused ones leave memory."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Unavailable
from kernelgateway.evidence import chain
from kernelgateway.gateway.gateway import Gateway, open_gateway
from tests.talks import CALLER, Talk, eventually, settings_for


@pytest.fixture(scope="module")
async def gateway(tmp_path_factory):
    """It has a retention, and does its upkeep only when a test says so."""
    profiles = {"forgetful": {"save_variables": False}}
    settings = settings_for("local", tmp_path_factory.mktemp("data"), profiles)
    async with open_gateway(settings) as opened:
        retaining = opened.settings.model_copy(update={"retention_days": 9})
        yield Gateway(replace(opened.services, settings=retaining), opened.backend)


async def test_no_failure_in_upkeep_stops_retention(gateway, monkeypatch, caplog):
    async def broken(*_):
        raise ValueError("unforeseen")

    async def expire(days):
        expired.append(days)
        return []

    expired = []
    for name, stand_in in [("pending_approvals", broken), ("idle_since", broken)]:
        monkeypatch.setattr(gateway.record, name, stand_in)
    monkeypatch.setattr(gateway.record, "expire", expire)
    await gateway.upkeep()
    assert expired == [9]
    assert "expire approvals" in caplog.text


@pytest.mark.parametrize("user", ["stays away", "finds it", "runs a cell", "has run a cell"])
async def test_upkeep_spares_a_conversation_whose_user_comes_back_after_it_was_listed(
    gateway, monkeypatch, user
):
    with monkeypatch.context() as earlier:
        long_ago = chain.timestamp(datetime.now(UTC) - timedelta(days=10))
        earlier.setattr(chain, "timestamp", lambda *_: long_ago)
        conversation, _ = await gateway.find_or_create(CALLER, key=user, user=None)
    talk, idle_since, cells = Talk(gateway, conversation), gateway.record.idle_since, []

    async def list_and_come_back(days):
        idle = await idle_since(days)
        assert conversation.id in idle
        if user == "finds it":
            await gateway.find_or_create(CALLER, key=user, user=None)
        elif user == "runs a cell":
            cells.append(await talk.running("import time; print('go'); time.sleep(99)"))
        elif user == "has run a cell":
            await talk.ok("1")
        return idle

    monkeypatch.setattr(gateway.record, "idle_since", list_and_come_back)
    async with talk:
        await gateway.upkeep()
        assert conversation.ended == (user == "stays away")
        assert not any(cell.done() for cell in cells)
    await asyncio.gather(*cells)


async def test_a_conversation_leaves_memory_when_it_is_unused_and_only_then(gateway):
    conversation, released = await gateway.create(CALLER), []
    conversation.when_released.append(released.append)

    async def stays():
        await eventually(lambda: not conversation.busy)
        gateway.in_memory.release_unused(0)
        return gateway.in_memory.get(conversation.id) is conversation

    assert await stays()  # it has a sandbox
    await conversation.suspend()
    for holders in (conversation.users, conversation.connections):
        holders.add(holder := object())
        assert await stays()
        holders.remove(holder)
    gateway.in_memory.release_unused()  # it was in use a moment ago
    assert not released
    assert not await stays()
    assert released == [conversation]

    with pytest.raises(Unavailable, match="Send the request again"):
        await Talk(gateway, conversation).run("1")
    async with await Talk.resume(gateway, conversation.id) as again:
        assert await again.value("1") == "1"


@pytest.mark.parametrize("leaves_memory", [False, True])
async def test_what_results_say_of_a_loss_does_not_depend_on_the_stay_in_memory(
    gateway, leaves_memory
):
    talk, said = await Talk.start(gateway, "forgetful"), []
    await talk.ok("rows = [1]")
    for code in ("if", "if", "1", "if"):
        await talk.conversation.suspend()
        if leaves_memory:
            gateway.in_memory.release(talk.conversation.id)
            talk = await Talk.resume(gateway, talk.conversation.id)
        result = await talk.run(code)
        said.append((result.variables, "rows (cell 1)" in result.text))
    await talk.conversation.end(CALLER)
    assert said == [("lost", True)] * 3 + [("lost", False)]


async def test_a_conversation_that_fails_to_stop_costs_no_other_its_variables(
    tmp_path, monkeypatch, caplog
):
    async def broken():
        raise ValueError("unforeseen")

    async with open_gateway(settings_for("local", tmp_path)) as gateway:
        failing, other = await gateway.create(CALLER), await gateway.create(CALLER)
        await other.execute(CALLER, Cell("x = 1"))
        monkeypatch.setattr(failing, "suspend", broken)
        await gateway.in_memory.drain()
        assert other.journal.kernel_state.is_wholly_saved
    assert f"stop the conversation {failing.id}" in caplog.text
