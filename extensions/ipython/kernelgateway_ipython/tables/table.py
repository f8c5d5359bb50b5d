"""The one reader: any supported file as named, typed columns, and what is in doubt about them."""

import re
from collections import defaultdict
from pathlib import Path

from kernelgateway_ipython.tables import record_files, text_files, totals, workbooks
from kernelgateway_ipython.tables.arrays import Array
from kernelgateway_ipython.tables.blocks import tables_in
from kernelgateway_ipython.tables.columns import OPTION, SUBJECT, Column
from kernelgateway_ipython.tables.forms import is_blank, kinds_in, tidy
from kernelgateway_ipython.tables.grid import Batch, Grid
from kernelgateway_ipython.tables.header import Header, first_rows, unique_names
from kernelgateway_ipython.tables.report import NotATable, TableError, clip, listed
from kernelgateway_ipython.tables.source import Options, Source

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
_UNNAMED = "Columns with no name of their own are called {}."
_MAY_HOLD_ERRORS = "The empty cells in {} may hold errors such as #N/A. Save as .xlsx to see them."
_DAY_COUNTS = "The numbers in {} may be spreadsheet dates: days since 1899-12-30."
_NOT_COMPUTED = "the formula on line {} was never computed. Save the file from a spreadsheet."
_SET_HIDDEN = "are counted as data. Set hidden to 'skip' or 'keep'."


def open_source(path: str, options: Options) -> Source:
    """The name tells whether a file is meant as a table, and the content which kind it is."""
    suffix = Path(path.lower().removesuffix(".gz")).suffix
    with open(path, "rb") as file:
        magic = file.read(5)
    if not path.lower().endswith(".gz") or suffix in (*_DELIMITED, *_JSON_LINES, ".txt"):
        if magic == b"PAR1\x15" or suffix in (".parquet", ".pq"):
            return record_files.open_parquet(path, options)
        if suffix in _JSON_LINES:
            return record_files.open_json_lines(path, options)
        if suffix in _WORKBOOKS or (suffix in _DELIMITED and magic.startswith(workbooks.STARTS)):
            return workbooks.open_workbook(path, options)
        is_meant = suffix == ".txt" and (options.delimiter or text_files.is_delimited(path))
        if is_meant or suffix in _DELIMITED:
            return text_files.open_delimited(path, options)
    raise NotATable(f"{Path(path).name!r} is not a CSV, workbook, Parquet or JSON Lines file")


class Table:
    def __init__(self, source: Source) -> None:
        self.source, self._options = source, source.options
        self.data = Grid.of(source.batches)
        self.notes, self.features = list(source.notes), list(source.features)
        self.doubts = list(source.doubts)  # about which rows are the table's
        self.unusual = dict.fromkeys(_UNUSUAL, Grid(()))
        # Parquet and JSON Lines have names and no header, and all their rows are data.
        self.header: Header | None = None
        if source.names is None:
            self._choose_table()
            self.header = Header(self.data, source.merged, source.options.header_line)
            self.notes += self.header.notes
            self._sift(self.header)
        self._given_names = self.header.names if self.header else source.names or []
        self._survey()
        if self.header and source.options.totals_rows != "keep":
            self._judge_totals()
        self._add_notes()
        self._add_doubts()
        # A DataFrame gets these columns' texts without the spaces around them.
        texts = [column for column in self.columns if self.header and column.stays_text]
        self.padded = [column for column in texts if any(form.padded for form in column.forms)]

    def _choose_table(self) -> None:
        """If there are several and the caller has not chosen, the first, in doubt."""
        number, header_line = self._options.table, self._options.header_line
        tables = [] if number == 0 else tables_in(self.data)
        if header_line and not number:  # what ends above the header is no table
            tables = [each for each in tables if first_rows(each, header_line)]
        if (number or 0) > len(tables):
            raise TableError(f"table is {number}, but the file has {len(tables)}")
        if len(tables) < 2:
            return
        self.data, self.source.irregular = tables[(number or 1) - 1], True
        self.features.append("other_tables")
        if not number:
            starts = enumerate((min(first_rows(table).items()) for table in tables[:8]), 1)
            cells = ((n, line, listed([*filter(None, row)], 3)) for n, (line, row) in starts)
            shown = "; ".join(f"{n} starts on line {line} with {texts}" for n, line, texts in cells)
            self.doubts.append(
                f"There are {len(tables)} tables, of which the first is read: {shown}. "
                "Set table to the number of one, or to 0 if they are one table."
            )

    def _set_apart(self, code: str, rows: Array, *, skip: bool = True) -> None:
        self.unusual[code] = self.data.only(rows)
        self.data = self.data.only(~rows) if skip else self.data

    def _sift(self, header: Header) -> None:
        self.data = self.data.only(slice(header.data_row, None))
        remarks = _remarks(self.data) if header.usual_width > 1 else []
        self._set_apart("empty_rows", self.data.filled == 0)
        self._set_apart("remarks", self.data.on_lines(remarks))
        is_hidden = self.data.on_lines(self.source.hidden_lines)
        self._set_apart("hidden_rows", is_hidden, skip=self._options.hidden == "skip")
        if len(header.cells) > 1:
            self._set_apart("repeated_header", self.data.scan(lambda b: _repeats(header.cells, b)))
        if self.data and not self.source.is_sheet:
            least, most = sorted((header.width, header.usual_width))
            is_short, is_long = self.data.scan(lambda b: [b.widths < least, b.filled(most) > 0])
            self._set_apart("short_rows", is_short, skip=False)
            self._set_apart("long_rows", is_long, skip=False)

    def _survey(self) -> None:
        given, options, source = self._given_names, self._options, self.source
        width = max([len(given), *(len(batch.columns) for batch in self.data)])
        self.names = unique_names(given, width)  # also of the empty columns without a name
        columns = [Column(n, name, options.first_year) for n, name in enumerate(self.names)]
        for batch in self.data:
            for column in columns:
                column.count(batch)
        for column in columns:
            column.classify()
        named = {place for place, name in enumerate(given) if name.strip()}
        self.columns = [c for c in columns if c.kind != "empty" or c.place in named]
        self.hidden = [column for column in self.columns if column.place in source.hidden_columns]
        if options.hidden == "skip":
            self.columns = [column for column in self.columns if column not in self.hidden]
        if not self.columns:
            raise TableError("the file has no columns")
        self._settled_by: defaultdict[str, list[str]] = defaultdict(list)
        for kind, what in SUBJECT.items():
            elsewhere = {way for c in columns if c.kind == kind for way in c.votes(kind)}
            for column in columns:
                reason = column.settle(kind, getattr(options, OPTION[kind]), elsewhere)
                if reason and column.kind == kind:
                    self._settled_by[f"The {what} in {{}} follows {reason}."].append(column.name)
        for column in columns:
            column.conclude(is_float=column.place in source.fractional)

    def _judge_totals(self) -> None:
        found = totals.suspects(self.columns, self.data, self.unusual["empty_rows"])
        lines = sorted({n for s in found if s.likelihood != totals.POSSIBLE for n in s.lines})
        is_clear = len(lines) == 1 and found[0].likelihood == totals.CERTAIN
        if lines and (is_clear or self._options.totals_rows == "skip"):
            self._set_apart("totals", self.data.on_lines(lines))
            self._survey()
        elif lines:
            doubt = _may_be_totals(lines, found[0].reason)
            self.doubts.append(f"{doubt} Set totals_rows to 'skip' or 'keep'.")
        others = [each for each in found if not set(each.lines) <= set(lines)]
        self.notes += [_may_be_totals(each.lines, each.reason) for each in others[:1]]

    def _add_notes(self) -> None:
        found = [code for code, rows in self.unusual.items() if rows]
        self.notes += [_UNUSUAL[code].format(_where(self.unusual[code])) for code in found]
        others = {
            "units": self.header and self.header.has_units,
            "hidden_columns": self.hidden,
            "unparseable": any(column.bad for column in self.columns),
        }
        self.features += [*found, *filter(others.get, others)]
        given = set(map(tidy, self._given_names))
        hides_errors = self.source.is_sheet and self.source.format != "xlsx"
        about_columns = {
            _UNNAMED: [c.name for c in self.columns if given and c.name not in given],
            _MAY_HOLD_ERRORS: [c.name for c in self.columns if hides_errors and c.of_kind("empty")],
            _DAY_COUNTS: [column.name for column in self.columns if column.holds_day_counts],
            **self._settled_by,
        }
        self.notes += [note.format(listed(names)) for note, names in about_columns.items() if names]

    def _add_doubts(self) -> None:
        self.hidden_doubt = None
        if self.unusual["hidden_rows"] and not self._options.hidden:
            self.doubts.append(f"Hidden rows ({_where(self.unusual['hidden_rows'])}) {_SET_HIDDEN}")
        if self.hidden and not self._options.hidden:
            names = listed([column.name for column in self.hidden])
            self.hidden_doubt = f"Hidden columns ({names}) {_SET_HIDDEN}"
        for column in self.columns:
            reason = self.source.column_doubts.get(column.place)
            if missing := column.examples(form for form in column.forms if form.uncomputed):
                reason = _NOT_COMPUTED.format(missing[0]["line"])
            column.doubt = reason and f"In column {clip(column.name)!r}, {reason}"
        doubts = [self.source.encoding_doubt, *self.doubts, self.hidden_doubt]
        doubts += [column.doubt or column.ambiguity() for column in self.columns]
        self.ambiguities = list(filter(None, doubts))

    def column(self, name: str) -> Column:
        """The column of this name, or else the only one that differs from it in case alone."""
        wanted = tidy(name)
        found = [column for column in self.columns if column.name == wanted]
        found = found or [c for c in self.columns if c.name.casefold() == wanted.casefold()]
        if len(found) != 1:
            names = listed([column.name for column in self.columns], 40)
            raise TableError(f"no column {clip(name)!r}; the columns are {names}")
        return found[0]


def _where(rows: Grid) -> str:
    return f"line{'s' * (len(rows) > 1)} {listed(rows.only(slice(5)).lines(), count=len(rows))}"


def _may_be_totals(lines: list[int], reason: str) -> str:
    if len(lines) == 1:
        return f"Line {lines[0]} is counted as data, but may be a total: {reason}."
    return f"Lines {listed(lines)} are counted as data, but may be totals: {reason}."


def _repeats(names: list[str], batch: Batch) -> Array:
    """The rows that have the header's names."""
    found: Array = batch.filled(len(names)) == 0
    for place, name in enumerate(names):
        if found.any():
            literal = "".join(f"\\x{{{ord(letter):x}}}" for letter in name.strip())
            found &= batch.column(place).matching(rf"(?i)^[\s\xa0\x{{feff}}]*{literal}\s*$")
    return found


def _remarks(grid: Grid) -> list[int]:
    """The lines of the remarks among a table's last rows.

    They are lone texts: after an empty row or a code fence, or else unlike the first column.
    """
    stop = len(grid.filled.tobytes().rstrip(b"\0"))
    found = grid.only(slice(max(0, stop - _FOOTER_ROWS), stop)).rows()
    rows = list(found.values())
    start = end = len(rows)  # the rows before `end` are the table's own
    while end and list(kinds_in(rows[end - 1]).values()) in ([], ["text"]):
        end -= 1
        if is_blank(rows[end]) or rows[end][0].strip() == "```":
            start = end
    if 0 < end < start:
        place = min((min(kinds_in(row)) for row in rows[:end] if not is_blank(row)), default=0)
        firsts = ["".join(row[place : place + 1]).strip() for row in rows[:start]]
        remarks = [n for n, text in enumerate(firsts) if _REMARK.match(text)]
        start = remarks[0] if remarks and remarks[0] >= end else start
    return list(found)[start:]
