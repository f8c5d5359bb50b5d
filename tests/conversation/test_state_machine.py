"""Requests in any order, and overlapping, against real sandboxes.

Whatever the order, every cell gets exactly one result, and no sandbox outlives its conversation.
"""

import asyncio
import contextlib
import hashlib
import itertools
from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from kernelgateway.access.tokens import Caller
from kernelgateway.conversation.cell import Cell
from kernelgateway.conversation.kernel_state import KernelState
from kernelgateway.conversation.turns import State
from kernelgateway.errors import NotFound, Refusal
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.outputs.result import result_of
from kernelgateway.rerun.fork import fork
from kernelgateway.server.app import new_loop
from tests.talks import CALLER, Talk, eventually, settings_for

APPROVER = Caller("approver", CALLER.tenant, CALLER.roles)
NEEDS_APPROVAL = "import shutil; shutil"
SLOW = "import time; time.sleep(0.05)"  # so that other requests queue behind it
CODES = st.sampled_from([SLOW, NEEDS_APPROVAL, "x = 1", "1 / 0", "if", "import os; os._exit(1)"])
# Which conversation, cell or key: counted back from the newest.
WHICH = st.integers(0, 2)
# How far the loop runs before the next request: not at all, a little, or to the end of all work.
PAUSES = st.sampled_from([0.01, 0, 0.001, 0.003, None])


class Requests(RuleBasedStateMachine):
    def __init__(self, loop, gateway, seen):
        super().__init__()
        self.loop, self.gateway, self.seen = loop, gateway, seen
        self.conversations, self.tasks, self.results = [], [], []
        self.keys = itertools.count()
        self.sent = []

    def send(self, request, pause):
        async def refusable():
            with contextlib.suppress(Refusal):
                await request

        self.tasks.append(self.loop.create_task(refusable()))
        self.loop.run_until_complete(self.settle() if pause is None else asyncio.sleep(pause))

    async def settle(self):
        await asyncio.gather(*self.tasks)
        await eventually(lambda: not any(each.busy for each in self.conversations))

    def pick(self, which):
        return self.conversations[-1 - which % len(self.conversations)]

    @initialize(profile=st.sampled_from(["default", "drowsy"]))
    def start(self, profile):
        started = self.loop.run_until_complete(self.gateway.create(CALLER, profile=profile))
        self.conversations.append(started)

    @rule(which=WHICH, code=CODES, pause=PAUSES)
    def run(self, which, code, pause):
        conversation, key = self.pick(which), f"key-{next(self.keys)}"
        self.sent.append((conversation, key))

        async def request():
            result = await conversation.execute(CALLER, Cell(code, idempotency_key=key))
            self.results.append((conversation, result))

        self.send(request(), pause)

    @rule(which=WHICH, approve=st.sampled_from([True, True, False]), pause=PAUSES)
    def decide(self, which, approve, pause):
        waiting = [each for each in self.results if each[1].status == "pending_approval"]
        if waiting:
            conversation, result = waiting[-1 - which % len(waiting)]
            sha256 = hashlib.sha256(NEEDS_APPROVAL.encode()).hexdigest()
            self.send(conversation.decide(APPROVER, result.id, approve, sha256), pause)

    @rule(which=WHICH, then_end=st.booleans(), pause=PAUSES)
    def approve_behind_a_running_cell(self, which, then_end, pause):
        """Chance alone seldom lines these up."""
        self.run(which, NEEDS_APPROVAL, None)
        self.run(which, SLOW, 0)
        self.decide(0, True, pause)
        if then_end:
            self.end(which, False, 0)

    @rule(which=WHICH, pause=PAUSES)
    def interrupt(self, which, pause):
        self.pick(which).interrupt()
        self.send(asyncio.sleep(0), pause)

    @rule(which=WHICH, pause=PAUSES)
    def interrupt_one_cell(self, which, pause):
        if self.sent:
            conversation, key = self.sent[-1 - which % len(self.sent)]
            self.send(conversation.interrupt_cell(idempotency_key=key), pause)

    @rule(which=WHICH, pause=PAUSES)
    def upload(self, which, pause):
        self.send(Talk(self.gateway, self.pick(which)).upload("a.bin", b"\0"), pause)

    @rule(which=WHICH)
    def idle(self, which):
        self.loop.run_until_complete(self.settle())
        if (conversation := self.pick(which)).profile_name == "drowsy":
            self.loop.run_until_complete(eventually(lambda: not holds_a_sandbox(conversation)))

    @rule(which=WHICH, pause=PAUSES)
    def fork(self, which, pause):
        async def request():
            child, _ = await fork(self.gateway, CALLER, self.pick(which), None, False)
            self.conversations.append(child)

        self.send(request(), pause)

    @rule(which=WHICH, purge=st.booleans(), pause=PAUSES)
    def end(self, which, purge, pause):
        conversation = self.pick(which)
        ending = self.gateway.purge(CALLER, conversation.id) if purge else conversation.end(CALLER)
        self.send(ending, pause)

    @invariant()
    def an_ended_conversation_has_no_sandbox(self):
        for conversation in self.conversations:
            assert not (conversation.state is State.ended and holds_a_sandbox(conversation))

    def teardown(self):
        self.loop.run_until_complete(self.check_the_end())

    async def check_the_end(self):
        await self.settle()
        for conversation in self.conversations:
            await conversation.end(CALLER)
            with contextlib.suppress(NotFound):  # it was purged
                self.check_record(conversation, await Talk(self.gateway, conversation).events())
        pool = self.gateway.services.pool
        await eventually(lambda: len(pool._live) == sum(map(len, pool._warm.values())))

    def check_record(self, conversation, events):
        def cells(kind):
            return Counter(event.cell for event in events if event.type == kind)

        assert cells("cell_finished") == cells("cell_submitted") >= cells("cell_started")
        assert set(cells("cell_submitted").values()) <= {1}
        kinds = Counter(event.type for event in events)
        assert (kinds["sandbox_started"], events[-1].type) == (
            kinds["sandbox_ended"],
            "conversation_ended",
        )
        submitted = cells("cell_submitted").total()
        assert conversation.journal.kernel_state == KernelState.of(events, submitted)
        recorded = {e.cell: result_of(e) for e in events if e.type == "cell_finished"}
        for owner, result in self.results:
            if owner is conversation and result.status != "pending_approval":
                assert recorded[result.id] == result
        self.seen.update(result.status for result in recorded.values())


def holds_a_sandbox(conversation):
    return conversation._workspace.has_sandbox


@pytest.mark.parametrize("examples", [20, pytest.param(80, marks=pytest.mark.slow)])
def test_every_cell_gets_one_result_and_no_sandbox_outlives_its_conversation(tmp_path, examples):
    policy = {"policy": {"names": {"shutil": "approve"}}}
    profiles = {"default": policy, "drowsy": policy | {"limits": {"idle_seconds": 0.003}}}
    opening, seen = open_gateway(settings_for("local", tmp_path, profiles)), set()
    with asyncio.Runner(loop_factory=new_loop) as runner:
        gateway = runner.run(opening.__aenter__())
        try:
            run_state_machine_as_test(
                lambda: Requests(runner.get_loop(), gateway, seen),
                settings=settings(max_examples=examples, stateful_step_count=12),
            )
        finally:
            runner.run(opening.__aexit__(None, None, None))
    assert seen >= {"ok", "denied", "interrupted"}
