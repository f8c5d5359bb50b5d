"""The one reader: any supported file as named, typed columns, a batch of rows at a time."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, compress, islice, zip_longest
from pathlib import Path
from typing import NamedTuple

from kernelgateway_ipython.tables import binary_files, layout, text_files
from kernelgateway_ipython.tables.columns import CHOICES, OPTION, Column
from kernelgateway_ipython.tables.source import (
    MAX_COLUMNS,
    Cell,
    Chunk,
    Options,
    Row,
    Source,
    TableError,
    clip,
    listed,
)
from kernelgateway_ipython.tables.values import as_text, kind_of

_FOOTER_ROWS = 12
_DELIMITED = (".csv", ".tsv", ".tab")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls")
_JSON_LINES = (".jsonl", ".ndjson")


def open_source(path: str, options: Options) -> Source | None:
    """The name tells whether a file is meant as a table, and the content which kind it is."""
    suffix = Path(path).suffix.lower()
    with open(path, "rb") as file:
        magic = file.read(5)
    if magic == b"PAR1\x15" or suffix in (".parquet", ".pq"):
        return binary_files.open_parquet(path)
    if suffix in _JSON_LINES:
        return text_files.open_json_lines(path, options)
    if suffix not in _DELIMITED + _WORKBOOKS and not (
        suffix == ".txt" and (options.delimiter or text_files.is_delimited(path))
    ):
        return None
    if not magic:
        raise TableError("the file is empty")
    if magic.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError("the workbook is an old .xls file, or has a password; save it as .xlsx")
    if magic.startswith(b"PK\x03\x04") or suffix in (".xlsx", ".xlsm"):
        return binary_files.open_workbook(path, options)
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
        return f"line{'s' * (self.count > 1)} {listed(self.first)}{more}"


@dataclass
class Oddities:
    """The rows that one reading of the file found not to be ordinary."""

    blank: Lines = field(default_factory=Lines)
    short: Lines = field(default_factory=Lines)
    overlong: Lines = field(default_factory=Lines)
    footer: Lines = field(default_factory=Lines)
    totals: Lines = field(default_factory=Lines)
    last_totals: Row = ()
    untidy_blank: bool = False  # an empty row has spaces, or more fields than the header


class Table:
    """Reads the whole file once when it is made, and again for each call of `batches`."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source
        self.is_grid = source.names is None
        self.notes = list(source.notes)
        self.header: list[str] = []
        self.header_line = 0
        self.names: list[str] = []  # of every column, with the empty, nameless ones
        self.above = 0  # rows before the header, or before the data where there is no header
        self.skipped = 0  # rows before the data
        self.totals_doubt: str | None = None
        self._skip_totals = self.is_grid and options.totals_rows != "keep"
        if self.is_grid:
            self._find_header(options.header_line)
        self._survey(options)
        totals = self.oddities.totals
        if totals.count and not options.totals_rows and not self._totals_add_up():
            self.totals_doubt = (
                f"Rows labelled as totals ({totals}) are counted as data, as they are not one "
                "last row with the sum of the others. Set totals_rows to 'skip' or 'keep'."
            )
            self._skip_totals = False
            self._survey(options)
        self._note_oddities()

    def _find_header(self, chosen: int | None) -> None:
        lines: list[int] = []
        rows: list[Row] = []
        for more_lines, more_rows in islice(self.source.chunks(), 4):
            lines += more_lines[: layout.HEAD_ROWS]
            rows += more_rows[: layout.HEAD_ROWS]
            _check_width(max(map(len, rows), default=0))
            if len(rows) >= layout.HEAD_ROWS:
                break
        if all(map(layout.is_blank, rows)):
            raise TableError(f"the first {layout.HEAD_ROWS} rows hold no values")
        head = layout.Head(rows)
        if chosen is None:
            self.above, has_header = head.find()
        elif chosen and (chosen not in lines or layout.is_blank(rows[lines.index(chosen)])):
            raise TableError(f"header_line is {chosen}, but no row with names starts there")
        else:
            self.above, has_header = lines.index(chosen) if chosen else 0, bool(chosen)
        self.skipped = self.above + has_header
        if has_header:
            self.header = list(map(as_text, rows[self.above]))
            self.header_line = lines[self.above]
        elif chosen is None:
            self.notes.append(
                f"Line {lines[self.above]} holds values, so it is read as data and the columns "
                "are numbered. If it is the header, set header_line."
            )
        titles = [" ".join(map(as_text, row)).strip() for row in rows[: self.above]]
        if any(titles):
            self.notes.append(f"Skipped above the table: {listed(list(filter(None, titles)), 3)}.")
        if has_header and head.is_units(self.skipped):
            units = [as_text(cell) for cell in rows[self.skipped] if layout.is_filled(cell)]
            self.notes.append(f"Skipped the units on line {lines[self.skipped]}: {listed(units)}.")
            self.skipped += 1
        self._width = max(len(self.header), 0 if has_header else len(rows[self.above]))
        # A header that lacks its last names: most rows are longer, so none of them has shifted.
        lengths = sorted(len(row) for row in rows[self.above :] if not layout.is_blank(row))
        self._usual = lengths[(len(lengths) - 1) // 2]

    def _survey(self, options: Options) -> None:
        self.rows = self._last_line = 0
        columns: list[Column] = []
        for batch in self.batches():
            columns += [Column(n, self.rows) for n in range(len(columns), len(batch.cells))]
            for column, cells in zip(columns, batch.cells, strict=True):
                column.count(batch.lines, cells)
            self.rows += len(batch.lines)
            self._last_line = batch.lines[-1]
        header = self.header if self.source.names is None else self.source.names
        columns += [Column(n, self.rows) for n in range(len(columns), len(header))]
        self.names = layout.unique_names(header, len(columns))
        for column, name in zip(columns, self.names, strict=True):
            column.name = name
            column.classify()
        named = {place for place, name in enumerate(header) if name.strip()}
        self.columns = [c for c in columns if c.kind != "empty" or c.place in named]
        if not self.columns:
            raise TableError("the file has no columns")
        self._borrowed: dict[str, list[str]] = {}
        for kind in CHOICES:
            elsewhere = {way for c in columns if c.kind == kind for way in c.votes(kind)}
            chosen = getattr(options, OPTION[kind])
            self._borrowed[kind] = [c.name for c in columns if c.settle(kind, chosen, elsewhere)]

    def _totals_add_up(self) -> bool:
        totals, row = self.oddities.totals, self.oddities.last_totals
        if totals.count > 1 or totals.first[0] < self._last_line:
            return False
        claims = {
            column: column.read([row[column.place]], "number", column.reading["number"] or ".")[0]
            for column in self.columns
            if column.place < len(row) and kind_of(row[column.place]) == "number"
        }
        sums = dict.fromkeys(claims, Decimal())
        for batch in self.batches() if claims else ():
            for column in claims:
                mark = column.reading["number"] or "."
                read = column.read(batch.cells[column.place], "number", mark)
                sums[column] += sum(value for value in read if isinstance(value, int | Decimal))
        return not claims or any(
            isinstance(claim, int | Decimal) and abs(claim - sums[column]) <= Decimal("0.01")
            for column, claim in claims.items()
        )

    def _note_oddities(self) -> None:
        found = self.oddities
        for lines, note in (
            (found.blank, "Skipped empty rows: {}."),
            (found.totals, "Skipped totals: {}."),
            (found.footer, "Skipped remarks below the table: {}."),
            (found.short, "Too few fields on {}. The missing ones count as empty."),
            (found.overlong, "Too many fields on {}. Their values may be in the wrong columns."),
        ):
            if lines.count:
                self.notes.append(note.format(lines))
        given = set(map(layout.tidy, self.source.names or self.header))
        if given and (made := [c.name for c in self.columns if c.name not in given]):
            self.notes.append(f"Columns with no name of their own are called {listed(made)}.")
        if serial := [column.name for column in self.columns if _holds_day_counts(column)]:
            self.notes.append(
                f"The numbers in {listed(serial)} may be spreadsheet dates: days since 1899-12-30."
            )
        for kind, names in self._borrowed.items():
            if names:
                what = "decimal mark" if kind == "number" else "order of day and month"
                self.notes.append(f"The {what} in {listed(names)} follows the other columns.")

    @property
    def ambiguities(self) -> list[str]:
        doubts = [self.source.encoding_doubt, self.totals_doubt]
        return list(filter(None, doubts + [column.ambiguity() for column in self.columns]))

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
        self.oddities = Oddities()
        width = len(self.names or self.header)
        for lines, rows in self._body() if self.is_grid else self.source.chunks():
            overlong: frozenset[int] = frozenset()
            if self.is_grid:
                lines, rows, overlong = self._sift(lines, rows)
            if not rows:
                continue
            _check_width(max(map(len, rows)))
            cells: list[Sequence[Cell]] = list(zip_longest(*rows, fillvalue=""))
            if self._skip_totals and self._width > 1 and (totals := layout.totals_among(cells)):
                lines, cells = self._without_totals(lines, cells, totals)
            width = max(width, len(cells))
            if lines:
                yield Batch(lines, cells + [("",) * len(lines)] * (width - len(cells)), overlong)

    def _body(self) -> Iterator[Chunk]:
        """The rows between the header and the remarks. Only the end shows which those are."""
        skip = self.skipped
        lines: list[int] = []
        rows: list[Row] = []
        for more_lines, more_rows in self.source.chunks():
            lines, rows = lines + more_lines[skip:], rows + more_rows[skip:]
            skip = max(0, skip - len(more_rows))
            yield lines[:-_FOOTER_ROWS], rows[:-_FOOTER_ROWS]
            lines, rows = lines[-_FOOTER_ROWS:], rows[-_FOOTER_ROWS:]
        end = layout.footer_start(rows) if self._usual > 1 else len(rows)
        for line, row in zip(lines[end:], rows[end:], strict=True):
            if not layout.is_blank(row):
                self.oddities.footer.add(line)
        blank = [n for n in range(end, len(rows)) if rows[n] and layout.is_blank(rows[n])]
        kept = list(chain(range(end), blank))
        yield [lines[n] for n in kept], [rows[n] for n in kept]

    def _sift(
        self, lines: list[int], rows: list[Row]
    ) -> tuple[list[int], list[Row], frozenset[int]]:
        """Drop empty rows, and note those with the wrong number of fields."""
        found, width = self.oddities, self._width
        is_text = self.source.format != "xlsx"
        keep = [True] * len(rows)
        overlong = set()
        for n, row in enumerate(rows):
            if len(row) == width and str(row[0]).strip():
                continue
            if layout.is_blank(row):
                keep[n] = False
                found.blank.add(lines[n])
                found.untidy_blank |= any(row) or len(row) > width
            elif is_text and len(row) < min(width, self._usual):
                found.short.add(lines[n])
            elif is_text and not layout.is_blank(row[max(width, self._usual) :]):
                found.overlong.add(lines[n])
                overlong.add(lines[n])
        return list(compress(lines, keep)), list(compress(rows, keep)), frozenset(overlong)

    def _without_totals(
        self, lines: list[int], cells: list[Sequence[Cell]], totals: list[int]
    ) -> tuple[list[int], list[Sequence[Cell]]]:
        keep = [True] * len(lines)
        for n in totals:
            keep[n] = False
            self.oddities.totals.add(lines[n])
        self.oddities.last_totals = [column[totals[-1]] for column in cells]
        return list(compress(lines, keep)), [list(compress(column, keep)) for column in cells]


def _holds_day_counts(column: Column) -> bool:
    if column.kind != "number" or not re.search("date|datum|day|time", column.name.lower()):
        return False
    samples = (text for form in column.good for text in column.samples[form])
    return all(re.fullmatch(r"[2-5]\d{4}([.,]\d+)?", text) for text in samples)


def _check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise TableError(f"the table has more than {MAX_COLUMNS} columns")


def open_table(path: str, options: Options) -> Table:
    source = open_source(path, options)
    if source is None:
        raise TableError(f"{Path(path).name!r} is not a CSV, TSV, xlsx, Parquet or JSON Lines file")
    return Table(source, options)
