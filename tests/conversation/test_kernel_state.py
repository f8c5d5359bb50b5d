"""The fold, its wording and the journal, against a model of a kernel. There is no sandbox."""

import random
from collections import Counter

import pytest

from kernelgateway import events
from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.kernel_state import KernelState
from kernelgateway.conversation.variables.report import report
from kernelgateway.record.record import Record
from tests.evidence import sample as s

NAMES = ["alpha", "beta", "gamma", "delta", "unsavable"]
SAVED = events.SaveFinished(sha256=s.sha(b"state"), variables={"rows": 1})
RESTORED = events.RestoreFinished(outcome="restored")
ENDED = events.SandboxEnded(sandbox="s", reason="idle")


def started(number, seed=None):
    return s.submitted(number), events.CellStarted(cell=s.cell_id(number), seed=seed)


FIRST = [*started(1, seed=7), s.finished(1, defined=["rows"])]


def fold(*recorded):
    state = KernelState()
    for event in recorded:
        state.apply(event)
    return state


@pytest.mark.parametrize(
    ("recorded", "variables", "words"),
    [
        (started(1, seed=7), "kept", ""),
        ([*FIRST, *started(2)], "kept", ""),
        ([*FIRST, ENDED, *started(2, seed=8)], "lost", "Lost variables: rows (cell 1)."),
        ([*FIRST, SAVED, ENDED, RESTORED, *started(2)], "restored", ""),
        (
            [*FIRST, SAVED, *started(2), s.finished(2, defined=[]), ENDED, RESTORED, *started(3)],
            "lost",
            "without the work of cell 2",
        ),
        (
            [*FIRST, ENDED, events.RecoveryFinished(recovered=True, detail=""), *started(2)],
            "replayed",
            "not rebuilt: rows (cell 1)",
        ),
    ],
    ids=["first cell", "same kernel", "new kernel", "exact state", "older state", "recovery"],
)
def test_a_result_says_what_became_of_the_variables(recorded, variables, words):
    said, notices = report(fold(*recorded), s.finished(9), started=True, has_kernel=True)
    assert (said, bool(notices)) == (variables, bool(words))
    assert words in " ".join(notice.message for notice in notices)


def test_cells_share_a_kernel_across_a_restore_and_a_recovery_and_not_across_a_loss():
    recovered = events.RecoveryFinished(recovered=True, detail="")
    assert fold(*FIRST, SAVED, ENDED, RESTORED, *started(2)).kernel == 1
    assert fold(*FIRST, ENDED, *started(2, seed=8)).kernel == 2
    assert fold(*FIRST, ENDED, *started(2, seed=8), ENDED, recovered).kernel == 1


def test_a_record_that_cannot_be_read_counts_as_a_loss():
    state = KernelState.of(None, cells=3)
    assert report(state, s.finished(4), started=False, has_kernel=False)[0] == "lost"


def test_in_format_1_variables_are_expected_until_a_stopped_cell_reports_them_lost():
    recorded = []
    for added, expected in [
        ([s.submitted(1), s.finished(1, status="denied")], False),
        (s.ran(2, variables="lost"), True),
        (s.ran(3, status="timeout", stopped="timeout"), True),
        (s.ran(4, status="crashed", stopped="gateway", variables="lost"), True),
        (s.ran(5, status="crashed", stopped="crash", variables="lost"), False),
        ([events.RecoveryFinished(recovered=True, detail="")], True),
    ]:
        recorded += added
        assert KernelState.of(recorded, cells=5).expects_variables is expected


class Chat:
    """Writes what a gateway would, and knows what the kernel holds and what its caller believes.

    The value of a variable is the number of the cell that bound it.
    """

    def __init__(self, record, seed):
        self.record, self.id, self.random = record, f"chat-{seed}", random.Random(seed)
        self.journal = Journal(record, self.id, KernelState())
        self.kernel, self.saved, self.believed = None, None, {}
        self.cells, self.waiting, self.said = 0, [], Counter()

    @property
    def state(self):
        return self.journal.kernel_state

    async def step(self):
        weights = {
            self.run: 8,
            self.save: 4,
            self.lose_sandbox: 3,
            self.hold_for_approval: 1,
            self.inspect_and_save: 2,
            self.restart: 1,
            self.kill_gateway: 1,
        }
        await self.random.choices(list(weights), weights.values())[0]()

    async def submit(self):
        self.cells += 1
        await self.journal.write(s.submitted(self.cells))
        return self.cells

    async def hold_for_approval(self):
        self.waiting.append(await self.submit())
        await self.journal.write(s.held(self.cells))

    async def wake(self):
        if self.kernel is None and self.state.saved:
            if self.random.random() < 0.1:
                self.journal.defer(events.RestoreFinished(outcome="failed", detail="Damaged."))
                return
            missing = self.state.missing_after_load({})
            self.kernel = {n: v for n, v in self.saved.items() if n not in self.state.changed}
            self.journal.defer(events.RestoreFinished(outcome="restored", missing=missing))

    async def start(self):
        is_approved = self.waiting and self.random.random() < 0.5
        number = self.waiting.pop() if is_approved else await self.submit()
        await self.wake()
        seed = 7 if self.kernel is None else None
        self.kernel = self.kernel or {}
        await self.journal.write(events.CellStarted(cell=s.cell_id(number), seed=seed))
        return number

    async def run(self):
        number = await self.start()
        ending = self.random.choice(["ok", "ok", "ok", "rolled_back", "killed"])
        finished = s.finished(number, status="crashed", stopped="crash")
        if ending == "ok":
            defined = self.random.sample(NAMES, 2)
            deleted = [name for name in self.kernel if name not in defined][: number % 2]
            finished = s.finished(number, defined=defined, undefined=deleted)
            for variables in (self.kernel, self.believed):
                variables.update(dict.fromkeys(defined, number))
                for name in deleted:
                    variables.pop(name)
        elif ending == "rolled_back":
            finished.variables = "rolled_back"
        else:
            await self.lose_sandbox()
            await self.wake()
        has_kernel = self.kernel is not None
        finished.variables, finished.notices = report(
            self.state, finished, started=True, has_kernel=has_kernel
        )
        await self.journal.write(finished)
        self.check_that_every_loss_was_named(finished)

    def check_that_every_loss_was_named(self, finished):
        kernel, text = self.kernel or {}, " ".join(notice.message for notice in finished.notices)
        gone = [name for name, value in self.believed.items() if kernel.get(name) != value]
        assert not gone or finished.variables == "lost"
        assert all(name in text for name in gone)
        assert self.state.names == kernel
        self.believed = dict(kernel)
        self.said[finished.variables] += 1

    async def save(self):
        if self.kernel is None or not self.state.needs_saving:
            return
        finished = events.SaveFinished(postponed=self.random.random() < 0.5)
        if self.random.random() < 0.8:
            self.saved = {n: v for n, v in self.kernel.items() if n != "unsavable"}
            finished = events.SaveFinished(
                sha256=s.sha(repr(self.saved).encode()),
                variables=dict(self.state.names),
                missing=dict.fromkeys(self.kernel.keys() - self.saved.keys(), "it is a socket"),
            )
        await self.journal.write(finished)

    async def inspect_and_save(self):
        """A load for a completion has no result to tell of what it lost."""
        await self.wake()
        self.journal.defer(events.InspectionFinished(status="ok", reply={}))
        await self.save()

    async def restart(self):
        await self.journal.write(events.KernelRestarted(caller="agent"))
        self.kernel = None

    async def lose_sandbox(self):
        self.journal.defer(ENDED)
        self.kernel = None

    async def kill_gateway(self):
        number = await self.start()
        killed = s.finished(number, status="crashed", stopped="gateway", variables="lost")
        await self.record.append(self.id, killed)
        self.journal, self.kernel = Journal(self.record, self.id, await self.rebuilt()), None

    async def rebuilt(self):
        """As a gateway that loads the conversation does it: from the last saved state on."""
        history = await self.record.history(self.id)
        return KernelState.of(history.kernel_events, history.cells)


async def test_the_live_state_equals_the_state_rebuilt_from_the_record(tmp_path):
    record, said = Record(tmp_path), Counter()
    try:
        for seed in range(25):
            chat = Chat(record, seed)
            await chat.journal.write(s.started())
            for _ in range(30):
                await chat.step()
                await chat.journal.write()
                if chat.kernel is None:  # as it is for every conversation that is loaded
                    assert await chat.rebuilt() == chat.state, seed
            assert fold(*(entry.event for entry in await record.entries(chat.id))) == chat.state
            said += chat.said
    finally:
        await record.close()
    assert said.keys() == {"kept", "lost", "restored", "rolled_back"}
