"""The one reader: any supported file as named, typed columns, a batch of rows at a time."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import parquet_files, text_files, totals, workbooks
from kernelgateway_ipython.tables.arrays import Array, flags
from kernelgateway_ipython.tables.blocks import chosen_table
from kernelgateway_ipython.tables.cells import Batch, Cells, Remembered
from kernelgateway_ipython.tables.columns import CHOICES, OPTION, Column
from kernelgateway_ipython.tables.forms import Row, is_blank, kind_of, kinds_in, tidy
from kernelgateway_ipython.tables.header import Header, find_header, folded, unique_names
from kernelgateway_ipython.tables.source import Options, Source, TableError, clip, listed

_FOOTER_ROWS = 60
_DELIMITED = (".csv", ".tsv", ".tab", ".xls")  # banks also call their text exports .xls
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
# "* Estimated", "(1) Revised", "Source: the ledger", or five words and more.
_REMARK = re.compile(r"[*†#©]|[(\[]\w[)\]] |.{1,30}(: |：)|(\S+\s+){4}\S")
# The rows that are not ordinary: the code of each kind, and its note.
_UNUSUAL = {
    "empty_rows": "Skipped empty rows: {}.",
    "totals": "Skipped totals: {}.",
    "repeated_header": "Skipped repeats of the header: {}.",
    "remarks": "Skipped remarks below the table: {}.",
    "hidden_rows": "Hidden or filtered out in the sheet: {}.",
    "short_rows": "Too few fields on {}. The missing ones count as empty.",
    "long_rows": "Too many fields on {}. Their values may be in the wrong columns.",
}
_SET_TOTALS, _SET_HIDDEN = (
    f"Set {name} to 'skip' or 'keep'." for name in ("totals_rows", "hidden")
)


def _source(path: str, options: Options) -> Source | None:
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


class NotATable(TableError):
    pass


@contextmanager
def open_source(path: str, options: Options) -> Iterator[Source]:
    if (source := _source(path, options)) is None:
        raise NotATable(f"{Path(path).name!r} is not a CSV, workbook, Parquet or JSON Lines file")
    try:
        yield source
    finally:
        assert isinstance(source.batches, Remembered)
        source.batches.forget()  # or the kernel would hold them until it next collects garbage


class Lines:
    """How many rows are of some kind, and where the first are."""

    def __init__(self, lines: Sequence[int] = ()) -> None:
        self.count, self.first = len(lines), list(lines[:5])

    def __str__(self) -> str:
        return f"line{'s' * (self.count > 1)} {listed(sorted(self.first), count=self.count)}"


class Table:
    """Goes through all rows when it is made, and again for each call of `batches`."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source = chosen_table(source, options)
        self._options = options
        # Parquet and JSON Lines have names and no header, and all their rows are data.
        self.header = find_header(source, options.header_line) if source.names is None else None
        self.notes = source.notes + (self.header.notes if self.header else [])
        self.doubts = list(source.doubts)  # about which rows are the table's
        self.names: list[str] = []  # of every column, with the empty, nameless ones
        self._skip_labelled = options.totals_rows != "keep"
        self._found_totals: list[int] = []  # the lines that are skipped for their figures
        self._first_column = next((n for n, name in enumerate(self._given_names) if name), 0)
        self._footer_line = _footer_line(source, self.header)
        self._survey()
        if self.header and options.totals_rows != "keep":
            self._judge_totals()
        self._add_notes()
        self._add_doubts()

    @property
    def _given_names(self) -> list[str]:
        return self.header.names if self.header else self.source.names or []

    def _survey(self) -> None:
        self.rows, self._held, self._gap = 0, totals.Held(), 0
        columns: list[Column] = []
        for batch in self.batches():
            columns += [Column(n, self.rows) for n in range(len(columns), len(batch.columns))]
            for column, cells in zip(columns, batch.columns, strict=True):
                column.count(batch.lines, cells)
            self.rows += len(batch.lines)
            if self.header:
                self._held.add(batch, self._first_column)
        given = self._given_names
        columns += [Column(n, self.rows) for n in range(len(columns), len(given))]
        self.names = unique_names(given, len(columns))
        for column, name in zip(columns, self.names, strict=True):
            column.name, column.first_year = name, self._options.first_year
            column.is_fractional = column.place in self.source.fractional
            column.classify()
        named = {place for place, name in enumerate(given) if name.strip()}
        self.columns = [c for c in columns if c.kind != "empty" or c.place in named]
        self.hidden = [c for c in self.columns if c.place in self.source.hidden_columns]
        if self._options.hidden == "skip":
            self.columns = [column for column in self.columns if column not in self.hidden]
        if not self.columns:
            raise TableError("the file has no columns")
        self._settled_by: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        for kind in CHOICES:
            elsewhere = {way for c in columns if c.kind == kind for way in c.votes(kind)}
            for column in columns:
                reason = column.settle(kind, getattr(self._options, OPTION[kind]), elsewhere)
                if reason and column.kind == kind:
                    self._settled_by[kind, reason].append(column.name)

    def _judge_totals(self) -> None:
        """The first survey has skipped the labelled rows, and no others. Survey again if wrong."""
        may_skip, held = self._options.totals_rows == "skip", self._held
        is_vouched_for = False  # a labelled total below the last row counts that row as data
        if labelled := self.unusual.get("totals"):
            [(line, row)] = self._last_total.rows().items()
            is_vouched_for = line > max(held.last, default=0) and totals.adds_up(self.columns, row)
            if not may_skip and not (is_vouched_for and labelled.count == 1):
                self.doubts.append(
                    f"Rows labelled as totals ({labelled}) are counted as data, as they are not "
                    f"one last row with the sum of the others. {_SET_TOTALS}"
                )
                self._skip_labelled = False
                self._survey()
                return
        found = totals.suspects(self.columns, held, self._gap)
        found = [each for each in found if not is_vouched_for or each.likelihood != "possible"]
        if not found:
            if named := held.named_totals():
                self.notes.append(
                    f"A row with a total's label, as on line {named[0]}, is counted as data, "
                    "but may be a total."
                )
            return
        lines = sorted({n for each in found if each.likelihood != "possible" for n in each.lines})
        doubt = f"Line {(lines or found[0].lines)[0]} is counted as data, but may be a total"
        if len(lines) > 1:
            doubt = f"The rows on {Lines(lines)} are counted as data, but may be totals"
        if is_vouched_for or not lines:
            self.notes.append(f"{doubt}: {found[0].reason}.")
        elif may_skip or (found[0].likelihood == "certain" and len(lines) == 1):
            self._found_totals = lines
            self._survey()
        else:
            self.doubts.append(f"{doubt}: {found[0].reason}. {_SET_TOTALS}")

    def _add_notes(self) -> None:
        found = [code for code in _UNUSUAL if code in self.unusual]
        self.notes += [_UNUSUAL[code].format(self.unusual[code]) for code in found]
        others = {
            "units": self.header and self.header.has_units,
            "hidden_columns": self.hidden,
            "unparseable": any(column.bad for column in self.columns),
        }
        self.features = [*self.source.features, *found, *filter(others.get, others)]
        given = set(map(tidy, self._given_names))
        if given and (made := [c.name for c in self.columns if c.name not in given]):
            self.notes.append(f"Columns with no name of their own are called {listed(made)}.")
        gaps = [c.name for c in self.columns if c.tally(lambda form: form.kind == "empty")]
        if gaps and self.source.is_sheet and self.source.format != "xlsx":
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

    def _add_doubts(self) -> None:
        self.hidden_doubt = None
        if "hidden_rows" in self.unusual and not self._options.hidden:
            where = self.unusual["hidden_rows"]
            self.doubts.append(f"Hidden rows ({where}) are counted as data. {_SET_HIDDEN}")
        if self.hidden and not self._options.hidden:
            names = listed([column.name for column in self.hidden])
            self.hidden_doubt = f"Hidden columns ({names}) are counted as data. {_SET_HIDDEN}"
        for column in self.columns:
            if missing := column.examples(form for form in column.forms if form.uncomputed):
                column.doubt = (
                    f"In column {clip(column.name)!r}, the formula on line {missing[0]['line']} "
                    "was never computed. Open the file in a spreadsheet program, and save it."
                )
            elif line := self.source.merged_numbers.get(column.place):
                column.doubt = (
                    f"In column {clip(column.name)!r}, the number on line {line} is merged over "
                    "several rows, and counted once. Set merged_numbers to 'once' or 'repeat'."
                )

    @property
    def ambiguities(self) -> list[str]:
        doubts = [self.source.encoding_doubt, *self.doubts, self.hidden_doubt]
        return list(filter(None, doubts + [c.doubt or c.ambiguity() for c in self.columns]))

    @property
    def padded(self) -> list[Column]:
        """The columns whose texts a DataFrame gets without the spaces around them."""
        return [column for column in self.columns if self.header and column.is_padded]

    def column(self, name: str) -> Column:
        """The column of this name, or else the only one that differs from it in case alone."""
        wanted = tidy(name)
        found = [c for c in self.columns if c.name == wanted] or [
            c for c in self.columns if c.name.casefold() == wanted.casefold()
        ]
        if len(found) != 1:
            names = listed([column.name for column in self.columns], 40)
            raise TableError(f"no column {clip(name)!r}; the columns are {names}")
        return found[0]

    def overlong(self, batch: Batch) -> Array:
        """The rows of a text file with too many fields, whose values may have shifted."""
        if not self.header or batch.widths is None:
            return np.zeros(len(batch.lines), bool)
        return batch.filled(max(self.header.width, self.header.usual_width)) > 0

    def batches(self) -> Iterator[Batch]:
        """The data rows. Once they are all read, `unusual` says which rows were not ordinary."""
        self.unusual: defaultdict[str, Lines] = defaultdict(Lines)
        self.has_untidy_blank = False  # an empty row has spaces, or more fields than the header
        width = len(self.names or self._given_names)
        for batch in self.source.batches:
            width = max(width, len(batch.columns))
            padding = [Cells.empty(len(batch.lines))] * (width - len(batch.columns))
            batch = batch._replace(columns=batch.columns + padding)
            if self.header and not (keep := self._sift(self.header, batch)).all():
                batch = batch.only(keep)
            if len(batch.lines):
                yield batch

    def _sift(self, header: Header, batch: Batch) -> Array:
        """Which rows are data."""
        lines, keep = batch.lines, batch.lines >= header.data_line

        def note(code: str, rows: Array, *, skip: bool = True) -> Array:
            if (rows := rows & keep).any():
                self.unusual[code].count += int(rows.sum())
                self.unusual[code].first += lines[rows][:5].tolist()
                keep[rows] = not skip
            return rows

        blanks = note("empty_rows", batch.filled() == 0)
        for cells in batch.columns if blanks.any() else ():
            has_text = flags(pc.not_equal(cells.distinct.texts, ""))
            self.has_untidy_blank |= bool(cells.where(has_text)[blanks].any())
        note("remarks", lines >= self._footer_line)
        if self.source.hidden_lines:
            is_hidden = np.isin(lines, self.source.hidden_lines)
            note("hidden_rows", is_hidden, skip=self._options.hidden == "skip")
        if header.width > 1 and keep.any():
            note("repeated_header", _repeats(header.cells, batch))
            is_total = totals.labelled(batch, self._first_column, header.width)
            if self._skip_labelled and (is_total := note("totals", is_total)).any():
                self._last_total = batch.only(np.flatnonzero(is_total)[-1:])
        if self._found_totals:
            note("totals", np.isin(lines, self._found_totals))
        if batch.widths is not None:
            self.has_untidy_blank |= bool((batch.widths[blanks] > header.width).any())
            note("short_rows", batch.widths < min(header.width, header.usual_width), skip=False)
            note("long_rows", self.overlong(batch), skip=False)
        if keep.any() and len(gaps := lines[blanks & (lines < lines[keep][-1])]):
            self._gap = int(gaps[-1])
        return keep


def _repeats(names: list[str], batch: Batch) -> Array:
    """The rows that have the header's names."""
    found = np.full(len(batch.lines), bool(names))
    for place, cells in enumerate(batch.columns):
        if not found.any():
            break
        name = names[place] if place < len(names) else ""
        texts = pc.utf8_lower(pc.utf8_trim(cells.distinct.texts, " \t\xa0\ufeff"))
        found &= cells.where(flags(pc.is_in(texts, pa.array([name.strip().lower(), folded(name)]))))
    return found


def _footer_line(source: Source, header: Header | None) -> float:
    """Where the remarks among a table's last rows begin.

    They are lone texts: after an empty row or a code fence, or else unlike the first column.
    """
    if not header or header.usual_width == 1:
        return np.inf
    ends: deque[Batch] = deque(maxlen=_FOOTER_ROWS)
    for batch in source.batches:
        is_filled = batch.filled() > 0
        stop = len(is_filled) - int(is_filled[::-1].argmax()) if is_filled.any() else 1
        ends.append(batch.only(slice(max(0, stop - _FOOTER_ROWS), stop)))
        while sum(len(end.lines) for end in ends) - len(ends[0].lines) >= _FOOTER_ROWS:
            ends.popleft()
    found = {n: row for end in ends for n, row in end.rows().items() if n >= header.data_line}
    lines, rows = [*found, np.inf], list(found.values())
    start = end = len(rows)  # the rows before `end` are the table's own
    while end and list(kinds_in(rows[end - 1]).values()) in ([], ["text"]):
        end -= 1
        if is_blank(rows[end]) or rows[end][0].strip() == "```":
            start = end
    if 0 < end < start:
        place = min((min(kinds_in(row)) for row in rows[:end] if not is_blank(row)), default=0)
        remarks = [n for n, row in enumerate(rows[:start]) if _is_remark(row[place:])]
        start = remarks[0] if remarks and remarks[0] >= end else start
    return lines[start]


def _is_remark(row: Row) -> bool:
    return bool(row and kind_of(row[0]) == "text" and _REMARK.match(row[0].strip()))


def _holds_day_counts(column: Column) -> bool:
    if column.kind != "number" or not re.search("date|datum|day|time", column.name.lower()):
        return False
    samples = (text for form in column.good for text in column.samples[form])
    return all(re.fullmatch(r"[2-5]\d{4}([.,]\d+)?", text) for text in samples)
