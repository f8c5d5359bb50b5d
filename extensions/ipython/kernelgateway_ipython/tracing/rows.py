"""The ledger of rows: what a cell read, left out, repeated and blanked. It only states counts.

A table that comes from a file carries a trail, which says how many of that file's rows it stands
for. Each operation passes the trail on. One that is not understood passes none, so the record then
says that the rows cannot be followed. `libraries/row_counts.py` makes pandas report here.
"""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from kernelgateway_ipython.kernel import messages

EXAMPLES = 3
_EXAMPLE_CHARACTERS = 60
_MOST_FILES = 40
_MOST_CHANGES = 20
_MOST_FACTS = 200
# For each part of the report. The gateway keeps only so much of a reply.
_PART_BYTES = 6 << 10
_ATTRIBUTE = "_kernelgateway_trail"


class Change(NamedTuple):
    cell: int
    before: int
    after: int


class Origin(NamedTuple):
    """The rows of one file in one table. `reached` is None when they cannot be counted any more.

    `reading` tells two readings of a file apart, such as two of its chunks.
    """

    file: str
    read: int
    reached: int | None
    reading: object
    changes: tuple[Change, ...] = ()

    def changed(self, before: int, after: int) -> "Origin":
        """After a table of `before` rows lost or repeated some."""
        if before == after:
            return self
        # Only if the table was these rows, one for one, does its new length count them.
        reached = after if self.reached == before else None
        earlier = self.changes
        if earlier and earlier[-1].cell == ledger.cell and earlier[-1].before > before > after:
            earlier, before = earlier[:-1], earlier[-1].before
        changes = (*earlier, Change(ledger.cell, before, after))[-_MOST_CHANGES:]
        return self._replace(reached=reached, changes=changes)


def trail_of(table: Any) -> Sequence[Origin]:
    """Empty if it has none, or if rows were added or removed in a way that nobody saw."""
    length, origins = table.__dict__.get(_ATTRIBUTE, (0, ()))
    return origins if origins and length == len(table) else ()


def set_trail(table: Any, origins: Sequence[Origin]) -> None:
    if 0 < len(origins) <= _MOST_FILES:
        table.__dict__[_ATTRIBUTE] = len(table), origins
    else:
        table.__dict__.pop(_ATTRIBUTE, None)


def stacked(origins: Iterable[Origin]) -> list[Origin]:
    """The trail of tables that were put below each other. They may be the chunks of one file."""
    by_file: dict[str, Origin] = {}
    readings = set()
    for origin in origins:
        if origin.reading in readings:  # the parts may overlap
            return []
        readings.add(origin.reading)
        if first := by_file.get(origin.file):
            is_known = first.reached is not None and origin.reached is not None
            origin = origin._replace(
                read=first.read + origin.read,
                reached=(first.reached or 0) + (origin.reached or 0) if is_known else None,
                changes=(first.changes + origin.changes)[-_MOST_CHANGES:],
            )
        by_file[origin.file] = origin
    return list(by_file.values())


@dataclass
class Fact:
    """`count` of `rows` were affected. `subject` is a file, a column or the keys."""

    kind: str
    line: int
    subject: str
    rows: int
    count: int
    examples: list[str]
    # False if the code asked for it, or if the model has been told already.
    is_news: bool


class Ledger:
    def __init__(self) -> None:
        self._told: set[tuple[str, str, int, int]] = set()
        self.begin_cell(0, {})

    def begin_cell(self, number: int, variables: dict[str, Any]) -> None:
        self.cell = number
        self.is_complete = True
        self._lengths = _lengths(variables)
        self._facts: dict[tuple[str, int, str], Fact] = {}
        self._written: dict[tuple[str, str], Sequence[Origin]] = {}

    def note(
        self,
        kind: str,
        line: int,
        subject: object,
        rows: int,
        count: int,
        examples: Iterable[object] = (),
        *,
        is_news: bool = True,
    ) -> None:
        """What one line does in a loop adds up to one fact."""
        key = kind, line, _short(subject, 300)
        if key not in self._facts and len(self._facts) >= _MOST_FACTS:
            self.is_complete = False
            return
        fact = self._facts.setdefault(key, Fact(*key, 0, 0, [], is_news))
        # Grouping or joining the same table again loses the same rows.
        if kind in ("read", "skipped", "blanked") or (fact.rows, fact.count) != (rows, count):
            fact.rows += rows
            fact.count += count
        shown = (_short(example, _EXAMPLE_CHARACTERS) for example in examples)
        fact.examples = list(dict.fromkeys([*fact.examples, *shown]))[:EXAMPLES]

    def note_written(self, path: str, sheet: str, table: Any, *, appends: bool) -> None:
        origins, key = trail_of(table), (path, sheet)
        if appends:
            earlier = self._written.get(key)
            origins = stacked([*earlier, *origins]) if earlier and origins else ()
        self._written[key] = origins

    def end_cell(self, variables: dict[str, Any], bound: Iterable[str]) -> dict[str, Any] | None:
        """The cell's report, or None if it had nothing to do with tables."""
        before, after = self._lengths, _lengths(variables)
        touched = {name for name, _ in before.items() ^ after.items()} | (after.keys() & bound)
        if not (touched or self._facts or self._written) and self.is_complete:
            return None
        tables = [
            {"name": name, "before": before.get(name), "after": after.get(name)}
            for name in sorted(touched)
        ]
        trails = [
            {
                "source": origin.file,
                "target": path,
                "sheet": _short(sheet, _EXAMPLE_CHARACTERS),
                "read": origin.read,
                "reached": origin.reached,
                "changes": [change._asdict() for change in origin.changes],
            }
            for (path, sheet), origins in self._written.items()
            for origin in origins
        ]
        facts = sorted(self._facts.values(), key=lambda fact: not fact.is_news)
        for fact in facts:
            told = fact.kind, fact.subject, fact.rows, fact.count
            fact.is_news &= told not in self._told
            self._told.add(told)
        parts = {"tables": tables, "facts": list(map(asdict, facts)), "trails": trails}
        kept = {name: messages.fitting(part, _PART_BYTES) for name, part in parts.items()}
        return {**kept, "complete": self.is_complete and kept == parts}


def note_read(table: Any, file: str, line: int) -> None:
    """`file` may also name a source."""
    ledger.note("read", line, file, len(table), len(table), is_news=False)
    set_trail(table, [Origin(file, len(table), len(table), reading=object())])


def _lengths(variables: dict[str, Any]) -> dict[str, int]:
    frame = getattr(sys.modules.get("pandas.core.frame"), "DataFrame", None)
    # A cell's thread may still bind names, and `globals()` takes any key.
    tables = ((name, value) for name, value in variables.copy().items() if type(value) is frame)
    return {name: len(table) for name, table in tables if isinstance(name, str)}


def _short(value: object, most: int) -> str:
    text = str(value)
    return text if len(text) <= most else "(too long to show)"  # a cut could leave half a secret


ledger = Ledger()
