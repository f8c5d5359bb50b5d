"""What a notebook says of rows: those of each input on the sheet, and a cell's own under it."""

from collections import defaultdict
from collections.abc import Iterator

from kernelgateway.events import Rows
from kernelgateway.evidence.format_1.timeline import Cell
from kernelgateway.evidence.lineage import version_of
from kernelgateway.evidence.notebook import Json
from kernelgateway.evidence.wording.timeline import Timeline
from kernelgateway.files.summaries import features, unparseable
from kernelgateway.wording import rows as words
from kernelgateway.wording.markdown import code, count, some

_MOST = 6
_TABLES = 20
_OTHERS = {"other_sheets", "other_tables"}
_Version = tuple[str, str]


def under(finished: Json) -> Iterator[str]:
    if not finished.get("rows"):
        return
    rows = Rows.model_validate(finished["rows"])
    # What was news stands among the notices.
    yield from (words.sentence(fact, code) for fact in rows.facts if not fact.is_news)
    if rows.tables and finished["defined"] is not None:
        yield f"Rows of its tables: {some(words.lengths(rows, code), _TABLES)}."
    if not rows.complete:
        yield "Its ledger of rows is not complete."


def has_other_sheets(summary: Json | None) -> bool:
    """A workbook's summary covers one sheet."""
    return "other_sheets" in features(summary)


def _unreadable(summary: Json | None) -> str:
    """Summaries of earlier releases lack the feature, so their notebooks keep their text."""
    if "unparseable" not in features(summary) or not (found := unparseable(summary)):
        return ""
    _, name, line, value = max(found)
    return (
        f", with **{count(sum(each[0] for each in found), 'unreadable value')}** "
        f"(such as {code(value)} in column {code(name)}, line {line})"
    )


class Ledger:
    """The cells' reports of rows, by the version of the input that they are about."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._most_read: dict[_Version, int] = {}
        self._journeys: defaultdict[_Version, list[str]] = defaultdict(list)
        self._unfollowed: defaultdict[_Version, list[str]] = defaultdict(list)
        # Rows that vanished or multiplied, and values that were blanked, unasked.
        self.surprises: list[str] = []
        self._of_queries: list[str] = []
        self._has_changes = False
        for cell in timeline.cells.values():
            if cell.finished:
                self._add(cell, cell.finished["event"])

    def _add(self, cell: Cell, finished: Json) -> None:
        lineage = self._timeline.lineage
        rows = Rows.model_validate(finished.get("rows") or {})
        current = [
            f["name"] for f in finished["files"] if self._timeline.makers.get(f["name"]) is cell
        ]
        self._has_changes |= not rows.complete
        self.surprises += (
            f"Cell {cell.number}: {words.sentence(fact, code)}"
            for fact in rows.facts
            if fact.is_news
        )
        if not (rows.facts or current) or cell.number not in lineage.of_cell:
            return
        inputs = lineage.inputs(lineage.of_cell[cell.number])
        versions = {f"/inputs/{added['name']}": version_of(added) for added in inputs}
        for fact in rows.facts:
            if fact.kind == "read" and (version := versions.get(fact.subject)):
                self._most_read[version] = max(self._most_read.get(version, 0), fact.rows)
        followed = set()
        for trail in rows.trails:
            name = trail.target.removeprefix("/outputs/")
            if name in current and trail.source.startswith("sources."):
                self._of_queries.append(f"{code(trail.source)}: {words.journey(trail, code)}.")
                self._has_changes |= trail.reached != trail.read
            elif name in current and (version := versions.get(trail.source)):
                followed.add((version, name))
                self._journeys[version].append(words.journey(trail, code))
                self._has_changes |= trail.reached != trail.read or bool(trail.changes)
                self._has_changes |= trail.read != self._rows_in(self._timeline.versions[version])
        for version in versions.values():
            self._unfollowed[version] += (n for n in current if (version, n) not in followed)

    def verdict(self) -> str:
        versions = self._timeline.versions
        counted = {key: self._rows_in(added) for key, added in versions.items()}
        read = {key: rows for key, rows in self._most_read.items() if counted[key] is not None}
        if any(rows < (counted[key] or 0) for key, rows in read.items()):
            return "**No.** Only a part of an input was read."
        if self.surprises:
            return "**Rows or values were lost or repeated on the way.**"
        is_whole = not any(_OTHERS & features(added["summary"]) for added in versions.values())
        if not read or len(read) < len(versions) or not is_whole:
            return "**Not shown for every input.**" if read else "**Not shown.**"
        if self._has_changes:
            return "**Every input was read whole, and only a part of its rows was used.**"
        if self._journeys and not any(self._unfollowed.values()):
            return "**Yes.** Every row was read, and reached each file that was made from it."
        return "**Every input was read whole.** Not every row can be followed from there."

    def lines(self) -> list[str]:
        """One for each input. The list may be cut, so those in doubt come first."""
        versions = self._timeline.versions

        def trust(key: _Version) -> tuple[bool, bool]:
            is_read = self._most_read.get(key, -1) == self._rows_in(versions[key])
            return is_read, bool(self._timeline.opened_by[key])

        return [self._line(versions[key]) for key in sorted(versions, key=trust)] + self._of_queries

    def _line(self, added: Json) -> str:
        timeline, version, rows = self._timeline, version_of(added), self._rows_in(added)
        text = "rows not counted" if rows is None else f"{count(rows, 'row')} in the file"
        if has_other_sheets(added["summary"]):
            text += "'s first table, **other sheets not counted**"
        if "other_tables" in features(added["summary"]):
            text += ", **other tables not counted**"
        text += _unreadable(added["summary"])
        cells = [str(number) for number in timeline.opened_by[version]]
        if journeys := self._journeys.get(version):
            text += f", {some(journeys, _MOST, '. Also ')}."
        elif version in self._most_read:
            text += f", {self._most_read[version]:,} read."
        elif cells:
            text += ". **Its rows cannot be followed**: that needs pandas, and stops at SQL."
        else:
            text += "."
        if version in self._most_read and (names := self._unfollowed.get(version)):
            text += f" **They cannot be followed** to {some(list(map(code, names)), _MOST)}."
        unopened = "No cell reported opening it" if timeline.unwatched else "No cell opened it"
        openers = f"Opened by cell{'s' if cells[1:] else ''} {some(cells, _MOST)}"
        replaced = " (replaced later)" if timeline.lineage.is_replaced(added) else ""
        return (
            f"{code(added['name'])}{replaced}: {text} {openers if cells else f'**{unopened}**'}. "
            f"SHA-256 {code(added['sha256'])}"
        )

    @staticmethod
    def _rows_in(added: Json) -> int | None:
        rows = (added["summary"] or {}).get("rows")
        return rows if type(rows) is int else None
