"""Workbooks: which sheet is meant, and its cells, which calamine reads.

The library is imported only when it is needed.
"""

import io
import math
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from itertools import zip_longest
from typing import Any
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from kernelgateway_ipython.office.formulas import with_results
from kernelgateway_ipython.tables import xlsx
from kernelgateway_ipython.tables.cells import BATCH_CELLS, NATIVE, Batch, Cells, Remembered
from kernelgateway_ipython.tables.header import find_header, first_rows, folded
from kernelgateway_ipython.tables.source import (
    MAX_COLUMNS,
    Options,
    Source,
    TableError,
    check_width,
    listed,
    reading,
)

ZIP, COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")
_ODS_PARTS = {f"table:table-{kind}": kind for kind in ("row", "column", "cell")}
_ODS_PARTS["table:covered-table-cell"] = "cell"
_HEAD_BYTES, _HEAD_ROWS = 1 << 16, 250


def _kind(path: str) -> str:
    with reading("xlsx"), open(path, "rb") as file:
        if file.read(4) == COMPOUND_FILE:
            if _ENCRYPTED in file.read(1 << 20):
                raise TableError("the workbook has a password; save it without one")
            return "xls"
        parts = zipfile.ZipFile(file).namelist()
    return "ods" if "content.xml" in parts else "xlsb" if "xl/workbook.bin" in parts else "xlsx"


def open_workbook(path: str, options: Options) -> Source:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    source = Source(_kind(path))
    with reading(source.format):
        book = xlsx.Workbook(path) if source.format == "xlsx" else None
        with open(path, "rb") as file:  # calamine would go by a path's ending
            heads = book.load({}) if book else CalamineWorkbook.from_filelike(file)
        is_visible = {
            sheet.name: sheet.visible == SheetVisibleEnum.Visible
            for sheet in heads.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }
        source.sheets = titles = list(is_visible)
        title = titles[0] if options.sheet is None else options.sheet
        if title not in titles:
            raise TableError(f"no sheet {title!r}; the sheets are {listed(titles, 20)}")
        if options.sheet is None and len(titles) > 1:
            if book:
                heads = book.load({t: next(book.pieces(t, _HEAD_BYTES), b"") for t in titles})
            title = _choose(source, heads, [t for t in titles if is_visible[t]] or titles)
        source.facts["sheet"] = title
        if book is None:
            sheet = heads.get_sheet_by_name(title)
            source.merged = list(sheet.merged_cell_ranges or ())
            if inspect := {"xls": _inspect_xls, "ods": _inspect_ods}.get(source.format):
                inspect(path, title, source)
            source.batches = Remembered(lambda: _batches([sheet], source, options))
            return source
        if book.inspect(title, source):
            source.irregular = True
            source.notes.append(
                "Some formulas have no saved result. They are computed if possible."
            )
            if computed := with_results(path):
                book = xlsx.Workbook(io.BytesIO(computed), is_computed=True)
                book.inspect(title, Source("xlsx"))
    source.batches = Remembered(lambda: _batches(book.sheets(title), source, options))
    return source


def _inspect_xls(path: str, title: str, source: Source) -> None:
    """calamine does not tell what is hidden."""
    import xlrd

    with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, on_demand=True) as book:
        sheet = book.sheet_by_name(title)
        source.hidden_lines = [n + 1 for n, row in sheet.rowinfo_map.items() if row.hidden]
        source.hidden_columns = {n for n, column in sheet.colinfo_map.items() if column.hidden}


def _inspect_ods(path: str, title: str, source: Source) -> None:
    """Nor what is merged, in this format."""
    name, at = None, Counter[str]()  # how many rows, columns and cells of this row came before

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal name
        said = {key.partition(":")[2]: text for key, text in attributes.items()}
        if tag == "table:table":
            name = said.get("name")
        if name != title or not (kind := _ODS_PARTS.get(tag)):
            return
        times = int(said.get("number-rows-repeated") or said.get("number-columns-repeated") or 1)
        own = range(at[kind], at[kind] + min(times, 1 << 20))
        if said.get("visibility", "visible") != "visible" and kind == "row":
            source.hidden_lines += (n + 1 for n in own if n < 1 << 20)
        elif said.get("visibility", "visible") != "visible":
            source.hidden_columns.update(own[:MAX_COLUMNS])
        if "number-rows-spanned" in said:
            rows, columns = (int(said.get(f"number-{k}-spanned", 1)) for k in ("rows", "columns"))
            top, left = at["row"] - 1, own.start
            source.merged.append(((top, left), (top + rows - 1, left + columns - 1)))
        at[kind] = own.stop
        if kind == "row":
            at["cell"] = 0

    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    with zipfile.ZipFile(path) as parts, parts.open("content.xml") as xml:
        parser.ParseFile(xml)


def _choose(source: Source, book: Any, titles: list[str]) -> str:
    """The first sheet that begins like a table. It is in doubt if another has the same header."""
    likeness, names = {}, {}
    for title in titles:
        head = Source(source.format, facts={"sheet": title})
        head.batches = list(_batches([book.get_sheet_by_name(title)], head, Options(), _HEAD_ROWS))
        filled = [len(row) - row.count("") for row in first_rows(head)[1].values()]
        likeness[title] = 2 if sum(count > 1 for count in filled[:30]) > 1 else int(any(filled))
        header = find_header(head, None).names if likeness[title] else []
        names[title] = set(map(folded, header)) - {""} if len(filled) > 1 else set()
    chosen = max(titles, key=likeness.__getitem__)
    own = names[chosen]
    alike = [
        t for t in titles if own and 3 * len(own & names[t]) >= 2 * max(map(len, (own, names[t])))
    ]
    if len(alike) > 1:
        source.doubts.append(f"The sheets {listed(alike, 20)} have the same columns. Set sheet.")
    others = listed([title for title in source.sheets if title != chosen], 20)
    source.notes.append(f"Other sheets, not read: {others}. Set sheet to read one.")
    source.features.append("other_sheets")
    return chosen


def _batches(
    pieces: Iterable[Any], source: Source, options: Options, most_rows: int | None = None
) -> Iterator[Batch]:
    line, merges = 1, _Merges(source, options)
    with reading(source.format):
        for piece in pieces:
            if not (rows := piece.to_python(nrows=most_rows)):
                continue
            (top, left), width = piece.start, len(rows[0])
            check_width(left + width)
            if line <= top:
                yield Batch(np.arange(line, top + 1), [])
            merges.fill(rows := [[""] * left + row for row in rows] if left else rows, top, left)
            for start in range(0, len(rows), step := BATCH_CELLS // (left + width)):
                some = rows[start : start + step]
                lines = np.arange(top + start + 1, line := top + start + len(some) + 1)
                yield Batch(lines, list(map(_cells, zip_longest(*some, fillvalue=""))))


class _Merges:
    """A cell that is merged downwards stands in each of its rows, unless it may be an amount."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._choice = source, options.merged_numbers
        self._values: dict[tuple[int, int], Any] = {}  # a range may reach into the next piece

    def fill(self, rows: list[list[Any]], start: int, first_column: int) -> None:
        for (top, place), (bottom, _) in self._source.merged:
            if 0 <= top - start < len(rows) and place < len(rows[top - start]):
                self._values[top, place] = rows[top - start][place]
            value = self._values.get((top, place), "")
            below = rows[max(0, top + 1 - start) : max(0, bottom + 1 - start)]
            if value == "" or not (below := [row for row in below if row.count("") < len(row)]):
                continue
            is_number = type(value) in (int, float) or str(value).startswith(NATIVE)
            if is_number and place > first_column and value not in range(1900, 2101):
                if not self._choice:
                    self._source.merged_numbers.setdefault(place, top + 1)
                if self._choice != "repeat":
                    continue
            self._source.irregular = True
            for row in below:
                row += [""] * (place + 1 - len(row))
                row[place] = value


def _cells(column: Sequence[Any]) -> Cells:
    places = dict.fromkeys(column, 0)
    if (0 in places or 1 in places) and bool in set(map(type, column)):  # True is equal to 1
        places = dict.fromkeys(column := list(map(_text, column)), 0)
    texts = Cells.of(pa.array(list(map(_text, places)), pa.string()), has_types=True)
    places = dict(zip(places, texts.codes.tolist(), strict=True))
    return Cells(
        texts.distinct, np.fromiter(map(places.get, column), texts.codes.dtype, len(column))
    )


def _text(value: Any) -> str:
    if isinstance(value, float) and math.isfinite(value):
        # A spreadsheet shows 15 digits. The rest is noise from binary arithmetic.
        text = f"{value:.15g}"
        return NATIVE + (
            f"{Decimal(text):f}" if "e" in text and 1e-30 < abs(value) < 1e30 else text
        )
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return NATIVE + str(value).lower() if isinstance(value, int | date) else str(value)
