"""What each tenant and user has used: cells, processor time and stored bytes.

The figures change in the transaction that appends the events, so they always agree with the record.
`daily_usage` has the details, for reports. `totals` has the sums that a quota needs, so that its
check reads a few rows however long the history is. In both, '' stands for no user or no model.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from kernelgateway.errors import Invalid
from kernelgateway.events import CellFinished, CellSubmitted, ConversationStarted, Event
from kernelgateway.evidence import chain
from kernelgateway.evidence.recorded_files import RecordedFile, files_of, outdates_saved_state
from kernelgateway.record.answers import FIGURES, Grouping, Spending, Spent, UsageRow
from kernelgateway.record.database import Connection, value

_COLUMNS: dict[Grouping, str] = {
    "tenant": "tenant",
    "user": "claimed_user",
    "model": "model",
    "day": "day",
}
MOST_ROWS = 100_000
_MICROSECONDS = 1_000_000
# A sandbox reports its own processor time. No claim may lower a sum, or make it overflow.
_MOST_CPU_SECONDS = 1e7

_ADD_TO_THE_DAY = """
INSERT INTO daily_usage (
    conversation, tenant, day, model, claimed_user, cells, cpu_microseconds, kept_bytes, state_bytes
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (conversation, tenant, day, model) DO UPDATE SET
    cells = daily_usage.cells + excluded.cells,
    cpu_microseconds = daily_usage.cpu_microseconds + excluded.cpu_microseconds,
    kept_bytes = daily_usage.kept_bytes + excluded.kept_bytes,
    state_bytes = daily_usage.state_bytes + excluded.state_bytes
"""
_ADD_TO_THE_TOTAL = """
INSERT INTO totals (tenant, claimed_user, gateway, stored_bytes, day, cpu_microseconds)
VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (tenant, claimed_user, gateway) DO UPDATE SET
    stored_bytes = totals.stored_bytes + excluded.stored_bytes,
    day = excluded.day,
    cpu_microseconds = excluded.cpu_microseconds
        + CASE WHEN totals.day = excluded.day THEN totals.cpu_microseconds ELSE 0 END
"""


@dataclass
class _Added:
    cells: int = 0
    cpu_microseconds: int = 0
    kept_bytes: int = 0  # until a purge
    state_bytes: int = 0  # until the saved state is out of date


class Tally:
    """Adds up one append. Call `count` for each event before it is indexed, and then `save`.

    Each gateway adds to rows of its own in `totals`, so that none waits for another's commit.
    """

    def __init__(self, database: Connection, conversation: str, day: str, gateway: str) -> None:
        self._database, self._conversation = database, conversation
        self._day, self._gateway = day, gateway
        self._by_model: defaultdict[str, _Added] = defaultdict(_Added)
        self._freed_bytes = 0
        query = "SELECT tenant, claimed_user, model FROM conversations WHERE id = ?"
        row = database.execute(query, (conversation,)).fetchone()
        self._tenant, self._user, self._model = (each or "" for each in row or ("", "", ""))

    def count(self, event: Event, size: int) -> None:
        """`size` is that of the event as it is stored."""
        if isinstance(event, ConversationStarted):
            self._tenant, self._user = event.tenant, event.user or ""
            self._model = event.model or ""
        if outdates_saved_state(event):
            self._drop_saved_state()
        added = self._by_model[self._model_of(event)]
        added.kept_bytes += size
        added.cells += isinstance(event, CellSubmitted)
        # A recovery, a save, a load and an inspection run user code too.
        seconds = getattr(
            event.usage if isinstance(event, CellFinished) else event, "cpu_seconds", 0
        )
        added.cpu_microseconds += round(min(max(seconds, 0), _MOST_CPU_SECONDS) * _MICROSECONDS)
        for file in files_of(event):
            if file.kind == "state":
                added.state_bytes += file.size
            elif not self._is_stored(file):
                added.kept_bytes += file.size

    def save(self) -> None:
        stored, cpu = -self._freed_bytes, 0
        for model, added in self._by_model.items():
            row = (self._conversation, self._tenant, self._day, model, self._user)
            figures = (added.cells, added.cpu_microseconds, added.kept_bytes, added.state_bytes)
            self._database.execute(_ADD_TO_THE_DAY, (*row, *figures))
            stored += added.kept_bytes + added.state_bytes
            cpu += added.cpu_microseconds
        for user in sorted({"", self._user}):
            values = (self._tenant, user, self._gateway, stored, self._day, cpu)
            self._database.execute(_ADD_TO_THE_TOTAL, values)

    def _model_of(self, event: Event) -> str:
        if isinstance(event, CellSubmitted):
            return event.model or self._model
        if (cell := getattr(event, "cell", None)) is None:
            return self._model
        query = "SELECT model FROM open_cells WHERE conversation = ? AND cell = ?"
        return value(self._database, query, self._conversation, cell) or self._model

    def _is_stored(self, file: RecordedFile) -> bool:
        """Content that the conversation has had under this name costs nothing."""
        query = (
            "SELECT 1 FROM files WHERE conversation = ? AND kind = ? AND name = ? AND sha256 = ?"
        )
        version = (self._conversation, file.kind, file.name, file.sha256)
        return bool(value(self._database, query, *version))

    def _drop_saved_state(self) -> None:
        rows, values = "WHERE conversation = ? AND state_bytes > 0", (self._conversation,)
        query = f"SELECT state_bytes FROM daily_usage {rows}"
        if freed := sum(row[0] for row in self._database.execute(query, values).fetchall()):
            self._database.execute(f"UPDATE daily_usage SET state_bytes = 0 {rows}", values)
            self._freed_bytes += freed
        for added in self._by_model.values():
            added.state_bytes = 0


def forget(database: Connection, conversation: str, today: str) -> None:
    """For a purge, once the conversation has left the table `conversations`.

    Its bytes are free again. Its cells and processor time stay the tenant's, without the user.
    """
    query = (
        "SELECT tenant, claimed_user, day, model, cells, cpu_microseconds, kept_bytes + state_bytes"
        " FROM daily_usage WHERE conversation = ?"
    )
    rows = database.execute(query, (conversation,)).fetchall()
    for tenant, user, day, model, cells, cpu, stored in rows:
        database.execute(_ADD_TO_THE_DAY, ("", tenant, day, model, "", cells, cpu, 0, 0))
        for whose in sorted({"", user}):
            database.execute(_ADD_TO_THE_TOTAL, (tenant, whose, "", -stored, today, 0))
    if rows and rows[0][1]:
        database.execute(
            "DELETE FROM totals WHERE tenant = ? AND claimed_user = ? AND NOT EXISTS ("
            " SELECT 1 FROM conversations c"
            " WHERE c.tenant = totals.tenant AND c.claimed_user = totals.claimed_user)",
            (rows[0][0], rows[0][1]),
        )


def spending(database: Connection, conversation: str, tenant: str, user: str | None) -> Spending:
    """What counts toward the quotas now."""

    def total(whose: str) -> Spent:
        query = (
            "SELECT SUM(stored_bytes), SUM(CASE WHEN day = ? THEN cpu_microseconds ELSE 0 END)"
            " FROM totals WHERE tenant = ? AND claimed_user = ?"
        )
        stored, cpu = database.execute(query, (chain.timestamp()[:10], tenant, whose)).fetchone()
        return Spent(int(stored or 0), int(cpu or 0) / _MICROSECONDS)

    query = "SELECT SUM(kept_bytes + state_bytes) FROM daily_usage WHERE conversation = ?"
    (stored,) = database.execute(query, (conversation,)).fetchone()
    return Spending(Spent(int(stored or 0)), total(user) if user else Spent(), total(""))


def report(
    database: Connection,
    by: Sequence[Grouping],
    tenant: str | None = None,
    user: str | None = None,
    since: date | None = None,
    until: date | None = None,
) -> list[UsageRow]:
    """Sums of the days from `since` up to and including `until`. None leaves a filter out."""
    filters = {"tenant = ?": tenant, "claimed_user = ?": user, "day >= ?": since, "day <= ?": until}
    given = {test: str(wanted) for test, wanted in filters.items() if wanted is not None}
    groups = ", ".join(_COLUMNS[each] for each in by)
    query = (
        f"SELECT {groups}, SUM(cells), SUM(cpu_microseconds), SUM(kept_bytes + state_bytes)"
        f" FROM daily_usage WHERE {' AND '.join(given) or '1 = 1'}"
        f" GROUP BY {groups} ORDER BY {groups} LIMIT ?"
    )
    rows = database.execute(query, (*given.values(), MOST_ROWS + 1)).fetchall()
    if len(rows) > MOST_ROWS:
        message = f"The report has over {MOST_ROWS:,} rows. Ask for fewer days, or group by less."
        raise Invalid("report_too_large", message)
    return [
        UsageRow(
            **{each: name or None for each, name in zip(by, names, strict=True)},
            cells=int(cells),
            cpu_seconds=int(cpu) / _MICROSECONDS,
            stored_bytes=int(stored),
        )
        for *names, cells, cpu, stored in rows
    ]


def summed(rows: Iterable[UsageRow], by: Sequence[Grouping]) -> list[UsageRow]:
    """The reports of several stores as one."""
    groups: dict[tuple[str, ...], UsageRow] = {}
    for row in rows:
        total = groups.setdefault(tuple(getattr(row, name) or "" for name in by), row)
        if total is not row:
            for figure in FIGURES:
                setattr(total, figure, round(getattr(total, figure) + getattr(row, figure), 6))
    return [groups[names] for names in sorted(groups)]
