"""The one reader: any supported file as named, typed columns, a batch of rows at a time."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, zip_longest
from pathlib import Path
from typing import NamedTuple

from kernelgateway_ipython.tables import layout, parquet_files, text_files, totals, workbooks
from kernelgateway_ipython.tables.columns import CHOICES, OPTION, Column
from kernelgateway_ipython.tables.header import Header, find_header
from kernelgateway_ipython.tables.source import (
    Cell,
    Chunk,
    Options,
    Row,
    Source,
    TableError,
    clip,
    listed,
)
from kernelgateway_ipython.tables.values import as_text

_FOOTER_ROWS = 60
_DELIMITED = (".csv", ".tsv", ".tab", ".xls")  # banks also call their text exports .xls
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
# The rows that are not ordinary: the code of each kind, and its note.
_UNUSUAL = {
    "empty_rows": "Skipped empty rows: {}.",
    "totals": "Skipped totals: {}.",
    "repeated_header": "Skipped repeats of the header: {}.",
    "remarks": "Skipped remarks below the table: {}.",
    "short_rows": "Too few fields on {}. The missing ones count as empty.",
    "long_rows": "Too many fields on {}. Their values may be in the wrong columns.",
}


def open_source(path: str, options: Options) -> Source | None:
    """The name tells whether a file is meant as a table, and the content which kind it is."""
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    with open(path, "rb") as file:
        magic = file.read(5)
    if path.lower().endswith(".gz") and suffix not in (*_DELIMITED, *_JSON_LINES, ".txt"):
        return None
    if magic == b"PAR1\x15" or suffix in (".parquet", ".pq"):
        return parquet_files.open_parquet(path)
    if suffix in _JSON_LINES:
        return text_files.open_json_lines(path, options)
    if suffix not in _DELIMITED + _WORKBOOKS and not (
        suffix == ".txt" and (options.delimiter or text_files.is_delimited(path))
    ):
        return None
    if not magic:
        raise TableError("the file is empty")
    if magic.startswith((workbooks.ZIP, workbooks.COMPOUND_FILE)) or suffix in _WORKBOOKS:
        return workbooks.open_workbook(path, options)
    return text_files.open_delimited(path, options)


class Batch(NamedTuple):
    lines: list[int]
    cells: list[Sequence[Cell]]  # one sequence for each column
    overlong: frozenset[int]  # lines with too many fields, whose values may have shifted


@dataclass
class Lines:
    """How many rows are of some kind, and where the first are."""

    count: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, line: int) -> None:
        self.count += 1
        if self.count <= 5:
            self.first.append(line)

    def __str__(self) -> str:
        more = f" and {self.count - 5} more" if self.count > 5 else ""
        noun = "lines" if self.count > 1 else "line"
        return f"{noun} {listed(self.first)}{more}"


class Table:
    """Reads the whole file once when it is made, and again for each call of `batches`."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source
        # Parquet and JSON Lines have names and no header, and all their rows are data.
        self.header = find_header(source, options.header_line) if source.names is None else None
        self.notes = source.notes + (self.header.notes if self.header else [])
        self.names: list[str] = []  # of every column, with the empty, nameless ones
        self.totals_doubt: str | None = None
        self._skip_labelled = options.totals_rows != "keep"
        self._found_totals: set[int] = set()  # the lines that are skipped for their figures
        self._noted: list[int] = []  # the lines that a note calls possible totals
        self._survey(options)
        if self.header and options.totals_rows != "keep":
            self._judge_totals(options)
            named = [line for line in self._marked.named_totals() if line not in self._noted]
            if named and not self.totals_doubt:
                self.notes.append(
                    f"A row with a total's label, as on line {named[0]}, is counted as data, "
                    "but may be a total."
                )
        self._add_notes()

    @property
    def _given_names(self) -> list[str]:
        return self.header.names if self.header else self.source.names or []

    def _survey(self, options: Options) -> None:
        self.rows = 0
        columns: list[Column] = []
        ends: list[tuple[int, Row]] = []
        self._marked = totals.Marked()
        for batch in self.batches():
            columns += [Column(n, self.rows) for n in range(len(columns), len(batch.cells))]
            for column, cells in zip(columns, batch.cells, strict=True):
                column.count(batch.lines, cells)
            self.rows += len(batch.lines)
            if self.header:
                self._marked.add(columns, batch.lines, batch.cells)
            places = range(len(batch.lines))
            for n in sorted({0, *places[-totals.LAST_ROWS :]}):
                ends.append((batch.lines[n], [cells[n] for cells in batch.cells]))
            del ends[1 : -totals.LAST_ROWS]
        self._ends = dict(ends)  # the first row and the last few, by their lines
        given = self._given_names
        columns += [Column(n, self.rows) for n in range(len(columns), len(given))]
        self.names = layout.unique_names(given, len(columns))
        for column, name in zip(columns, self.names, strict=True):
            column.name = name
            column.classify()
        named = {place for place, name in enumerate(given) if name.strip()}
        self.columns = [c for c in columns if c.kind != "empty" or c.place in named]
        if not self.columns:
            raise TableError("the file has no columns")
        self._settled_by: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for kind in CHOICES:
            elsewhere = {way for c in columns if c.kind == kind for way in c.votes(kind)}
            for column in columns:
                reason = column.settle(kind, getattr(options, OPTION[kind]), elsewhere)
                if reason and column.kind == kind:
                    self._settled_by[kind, reason].append(column.name)

    def _judge_totals(self, options: Options) -> None:
        """The first survey has skipped the labelled rows, and no others. Survey again if wrong."""
        advice = "Set totals_rows to 'skip' or 'keep'."
        is_vouched_for = False  # a labelled total below the last row counts that row as data
        if labelled := self.unusual.get("totals"):
            line, row = self._last_total
            is_vouched_for = line > max(self._ends, default=0) and totals.adds_up(self.columns, row)
            if not options.totals_rows and not (is_vouched_for and labelled.count == 1):
                self.totals_doubt = (
                    f"Rows labelled as totals ({labelled}) are counted as data, as they are not "
                    f"one last row with the sum of the others. {advice}"
                )
                self._skip_labelled = False
                self._survey(options)
                return
        found = totals.suspect(self.columns, self._ends, self._marked)
        if not found or (is_vouched_for and found.likelihood == "possible"):
            return
        doubt = f"Line {found.lines[0]} is counted as data, but may be a total: {found.reason}."
        if len(found.lines) > 1:
            where = Lines(len(found.lines), found.lines[:5])
            doubt = f"The rows on {where} are counted as data, but may be totals: {found.reason}."
        if is_vouched_for or found.likelihood == "possible":
            self.notes.append(doubt)
            self._noted = found.lines
        elif found.likelihood == "likely" and not options.totals_rows:
            self.totals_doubt = f"{doubt} {advice}"
        else:
            self._found_totals = set(found.lines)
            self._survey(options)

    def _add_notes(self) -> None:
        found = [code for code in _UNUSUAL if code in self.unusual]
        self.notes += [_UNUSUAL[code].format(self.unusual[code]) for code in found]
        units = ["units"] if self.header and self.header.has_units else []
        self.features = [*self.source.features, *units, *found]
        given = set(map(layout.tidy, self._given_names))
        if given and (made := [c.name for c in self.columns if c.name not in given]):
            self.notes.append(f"Columns with no name of their own are called {listed(made)}.")
        gaps = [c.name for c in self.columns if c.tally(lambda form: form.kind == "empty")]
        if gaps and self.source.hides_errors:
            self.notes.append(
                f"The empty cells in {listed(gaps)} may hold errors such as #N/A, which count as "
                f"empty in a .{self.source.format} file. Save it as .xlsx to tell them apart."
            )
        if serial := [column.name for column in self.columns if _holds_day_counts(column)]:
            self.notes.append(
                f"The numbers in {listed(serial)} may be spreadsheet dates: days since 1899-12-30."
            )
        for (kind, reason), names in self._settled_by.items():
            what = "decimal mark" if kind == "number" else "order of day and month"
            self.notes.append(f"The {what} in {listed(names)} follows {reason}.")

    @property
    def ambiguities(self) -> list[str]:
        doubts = [self.source.encoding_doubt, self.totals_doubt]
        return list(filter(None, doubts + [column.ambiguity() for column in self.columns]))

    @property
    def padded(self) -> list[Column]:
        """The columns whose texts a DataFrame gets without the spaces around them."""
        return [column for column in self.columns if self.header and column.is_padded]

    def column(self, name: str) -> Column:
        """The column of this name, or else the only one that differs from it in case alone."""
        wanted = layout.tidy(name)
        found = [c for c in self.columns if c.name == wanted] or [
            c for c in self.columns if c.name.casefold() == wanted.casefold()
        ]
        if len(found) != 1:
            names = listed([column.name for column in self.columns], 40)
            raise TableError(f"no column {clip(name)!r}; the columns are {names}")
        return found[0]

    def batches(self) -> Iterator[Batch]:
        """The data rows. Once they are all read, `unusual` says which rows were not ordinary."""
        self.unusual: defaultdict[str, Lines] = defaultdict(Lines)
        self.has_untidy_blank = False  # an empty row has spaces, or more fields than the header
        header = self.header
        width = len(self.names or (header.names if header else ()))
        for lines, rows in self._body(header) if header else self.source.chunks():
            overlong: frozenset[int] = frozenset()
            if header:
                lines, rows, overlong = self._sift(header, lines, rows)
            if not rows:
                continue
            layout.check_width(max(map(len, rows)))
            cells: list[Sequence[Cell]] = list(zip_longest(*rows, fillvalue=""))
            if header:
                lines, cells = self._without_totals(header, lines, cells)
            width = max(width, len(cells))
            if lines:
                yield Batch(lines, cells + [("",) * len(lines)] * (width - len(cells)), overlong)

    def _body(self, header: Header) -> Iterator[Chunk]:
        """The rows between the header and the remarks. Only the end shows which those are."""
        skip = header.skipped
        lines: list[int] = []
        rows: list[Row] = []
        for more_lines, more_rows in self.source.chunks():
            lines, rows = lines + more_lines[skip:], rows + more_rows[skip:]
            skip = max(0, skip - len(more_rows))
            yield lines[:-_FOOTER_ROWS], rows[:-_FOOTER_ROWS]
            lines, rows = lines[-_FOOTER_ROWS:], rows[-_FOOTER_ROWS:]
        end = layout.footer_start(rows) if header.usual_width > 1 else len(rows)
        for line, row in zip(lines[end:], rows[end:], strict=True):
            if not layout.is_blank(row):
                self.unusual["remarks"].add(line)
        blank = [n for n in range(end, len(rows)) if rows[n] and layout.is_blank(rows[n])]
        kept = list(chain(range(end), blank))
        yield [lines[n] for n in kept], [rows[n] for n in kept]

    def _sift(
        self, header: Header, lines: list[int], rows: list[Row]
    ) -> tuple[list[int], list[Row], frozenset[int]]:
        """Drop empty rows and repeats of the header. Note rows with a wrong number of fields."""
        width, is_text = header.width, not self.source.is_sheet
        shortest, longest = sorted((width, header.usual_width))
        names = list(map(_folded, header.cells)) if width > 1 else []
        starts = {"", *names[:1], *(f"\ufeff{name}" for name in names[:1])}
        keep = [True] * len(rows)
        overlong = set()
        for n, row in enumerate(rows):
            if len(row) == width and str(row[0]).strip().lower() not in starts:
                continue
            if layout.is_blank(row):
                keep[n] = False
                self.unusual["empty_rows"].add(lines[n])
                self.has_untidy_blank |= any(row) or len(row) > width
            elif len(row) == len(names) and list(map(_folded, row)) == names:
                keep[n] = False
                self.unusual["repeated_header"].add(lines[n])
            elif is_text and len(row) < shortest:
                self.unusual["short_rows"].add(lines[n])
            elif is_text and not layout.is_blank(row[longest:]):
                self.unusual["long_rows"].add(lines[n])
                overlong.add(lines[n])
        return list(compress(lines, keep)), list(compress(rows, keep)), frozenset(overlong)

    def _without_totals(
        self, header: Header, lines: list[int], cells: list[Sequence[Cell]]
    ) -> tuple[list[int], list[Sequence[Cell]]]:
        places = totals.labelled(cells) if self._skip_labelled and header.width > 1 else []
        if self._found_totals:
            places = sorted([*places, *map(lines.index, self._found_totals.intersection(lines))])
        if not places:
            return lines, cells
        keep = [True] * len(lines)
        for n in places:
            keep[n] = False
            self.unusual["totals"].add(lines[n])
        self._last_total = lines[places[-1]], [column[places[-1]] for column in cells]
        return list(compress(lines, keep)), [list(compress(column, keep)) for column in cells]


def _folded(cell: Cell) -> str:
    return layout.tidy(as_text(cell)).lower()


def _holds_day_counts(column: Column) -> bool:
    if column.kind != "number" or not re.search("date|datum|day|time", column.name.lower()):
        return False
    samples = (text for form in column.good for text in column.samples[form])
    return all(re.fullmatch(r"[2-5]\d{4}([.,]\d+)?", text) for text in samples)


def open_table(path: str, options: Options) -> Table:
    source = open_source(path, options)
    if source is None:
        raise TableError(f"{Path(path).name!r} is not a CSV, workbook, Parquet or JSON Lines file")
    return Table(source, options)
