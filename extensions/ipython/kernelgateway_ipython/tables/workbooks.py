"""Workbooks: which sheet is meant, and its cells, which calamine reads.

The library is imported only when it is needed.
"""

import html
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from kernelgateway_ipython.office.formulas import with_results
from kernelgateway_ipython.tables import xlsx
from kernelgateway_ipython.tables.grid import NATIVE, Batch, Cells, Grid
from kernelgateway_ipython.tables.header import Header, first_rows, folded
from kernelgateway_ipython.tables.report import TableError, listed, reading
from kernelgateway_ipython.tables.source import Options, Source, batches_of, text_of

STARTS = _ZIP, _COMPOUND_FILE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ODS_TAG = re.compile(r"<table:(?:covered-)?table(?:-(row|column|cell))?(?![-\w])([^>]*)")
_MERGED_NUMBER = (
    "the number on line {} is merged over several rows, and counted once. "
    "Set merged_numbers to 'once' or 'repeat'."
)
_HEAD_BYTES, _HEAD_ROWS = 1 << 16, 250


def _kind(path: str) -> str:
    with reading("xlsx"), open(path, "rb") as file:
        if file.read(4) == _COMPOUND_FILE:
            if "EncryptedPackage".encode("utf-16-le") in file.read(1 << 20):
                raise TableError("the workbook has a password; save it without one")
            return "xls"
        parts = zipfile.ZipFile(file).namelist()
    return "ods" if "content.xml" in parts else "xlsb" if "xl/workbook.bin" in parts else "xlsx"


def open_workbook(path: str, options: Options) -> Source:
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    source = Source(_kind(path), options)
    with reading(source.format):
        book = xlsx.Workbook(path) if source.format == "xlsx" else None
        with open(path, "rb") as file:  # calamine would go by a path's ending
            heads = book.load({}) if book else CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in heads.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        source.sheets = titles = [sheet.name for sheet in sheets]
        title = titles[0] if options.sheet is None else options.sheet
        if title not in titles:
            raise TableError(f"no sheet {title!r}; the sheets are {listed(titles, 20)}")
        if options.sheet is None and len(titles) > 1:
            if book:
                heads = book.load({t: next(book.rows(t, _HEAD_BYTES), b"") for t in titles})
            title = _choose(source, heads, visible or titles)
        source.facts["sheet"] = title
        if book is None:
            pieces: Iterable[Any] = [sheet := heads.get_sheet_by_name(title)]
            source.merged = dict.fromkeys(sheet.merged_cell_ranges or (), "")
            if inspect := {"xls": _inspect_xls, "ods": _inspect_ods}.get(source.format):
                inspect(path, title, source)
        else:
            if book.inspect(title, source):
                source.irregular = True
                source.notes.append("Formulas with no saved result are computed if possible.")
                if computed := with_results(path):
                    book = xlsx.Workbook(io.BytesIO(computed), is_computed=True)
            pieces = (book.load({title: xml}).get_sheet_by_name(title) for xml in book.rows(title))
    source.batches = _batches(pieces, source)
    return source


def _inspect_xls(path: str, title: str, source: Source) -> None:
    """calamine does not tell what is hidden, nor what a format shows."""
    import xlrd

    with xlrd.open_workbook(path, io.StringIO(), formatting_info=True, on_demand=True) as book:
        sheet = book.sheet_by_name(title)
        source.hidden_lines = [n + 1 for n, row in sheet.rowinfo_map.items() if row.hidden]
        source.hidden_columns = {n for n, column in sheet.colinfo_map.items() if column.hidden}
        styles = [xlsx.shown_by(book.format_map[xf.format_key].format_str) for xf in book.xf_list]
        for row, place in product(range(sheet.nrows), range(sheet.ncols)) if any(styles) else ():
            cell = sheet.cell(row, place)
            if cell.ctype == xlrd.XL_CELL_NUMBER and (shown := styles[cell.xf_index]):
                source.formats[row, place] = shown


def _inspect_ods(path: str, title: str, source: Source) -> None:
    """Nor what is merged, in this format."""
    name, at = None, Counter[str]()  # how many rows, columns and cells of this row came before
    for tag in _ODS_TAG.finditer(zipfile.Path(path, "content.xml").read_text("utf-8")):
        kind, said = tag[1], dict(re.findall(r':([\w-]+)="([^"]*)"', tag[2]))
        name = name if kind else html.unescape(said["name"])
        if name != title or not kind:
            continue
        times = int(said.get("number-rows-repeated") or said.get("number-columns-repeated") or 1)
        own, top = range(1 << 20)[at[kind] : at[kind] + times], at["row"] - 1
        if said.get("visibility", "visible") != "visible" and kind == "row":
            source.hidden_lines += (n + 1 for n in own)
        elif said.get("visibility", "visible") != "visible":
            source.hidden_columns.update(own)
        if "number-rows-spanned" in said:
            rows, columns = (int(said.get(f"number-{k}-spanned", 1)) for k in ("rows", "columns"))
            source.merged[(top, own.start), (top + rows - 1, own.start + columns - 1)] = ""
        if "currency" in said and "value" in said:
            shown = xlsx.shown_by(f"0 {said['currency']}") or "¤"
            source.formats |= {(top, place): shown for place in own}
        at[kind], at["cell"] = own.stop, own.stop * (kind == "cell")


def _choose(source: Source, book: Any, titles: list[str]) -> str:
    """The first sheet that begins like a table. It is in doubt if another has the same header."""
    likeness, names = {}, {}
    for title in titles:
        sheet = book.get_sheet_by_name(title)
        head = Grid.of(_batches([sheet], Source(source.format, Options()), _HEAD_ROWS))
        filled = [len(row) - row.count("") for row in first_rows(head).values()]
        likeness[title] = 2 if sum(count > 1 for count in filled[:30]) > 1 else int(any(filled))
        header = Header(head, [], None).names if likeness[title] else []
        names[title] = set(folded(header)) - {""} if len(filled) > 1 else set()
    chosen = max(titles, key=likeness.__getitem__)
    own = names[chosen]
    alike = [t for t in titles if 3 * len(own & names[t]) >= 2 * max(len(own), len(names[t]), 1)]
    if len(alike) > 1:
        source.doubts.append(f"The sheets {listed(alike, 20)} have the same columns. Set sheet.")
    others = listed([title for title in source.sheets if title != chosen], 20)
    source.notes.append(f"Other sheets, not read: {others}. Set sheet to read one.")
    source.features.append("other_sheets")
    return chosen


def _batches(
    pieces: Iterable[Any], source: Source, most_rows: int | None = None
) -> Iterator[Batch]:
    done = 0
    with reading(source.format):
        for piece in pieces:
            if rows := piece.to_python(nrows=most_rows):
                top, left = piece.start
                if left:
                    rows = [[""] * left + row for row in rows]
                rows[:0] = [[]] * (top - done)
                for (row, place), shown in source.formats.items():
                    rows[row][place] = xlsx.as_shown(rows[row][place], shown) or rows[row][place]
                _fill_merged(rows, done, left, source)
                for batch in batches_of(enumerate(rows, done + 1), _cells):
                    yield batch._replace(widths=None)
                done += len(rows)


def _fill_merged(rows: list[list[Any]], start: int, first_column: int, source: Source) -> None:
    """A cell that is merged downwards stands in each of its rows, unless it may be an amount."""
    for ((top, place), (bottom, right)), value in source.merged.items():
        if 0 <= top - start < len(rows) and place < len(rows[top - start]):
            source.merged[(top, place), (bottom, right)] = value = rows[top - start][place]
        below = rows[max(0, top + 1 - start) : max(0, bottom + 1 - start)]
        if value == "" or not (below := [row for row in below if row.count("") < len(row)]):
            continue
        is_number = type(value) in (int, float) or str(value).startswith(NATIVE)
        if is_number and place > first_column and value not in range(1900, 2101):
            if not source.options.merged_numbers:
                source.column_doubts.setdefault(place, _MERGED_NUMBER.format(top + 1))
            if source.options.merged_numbers != "repeat":
                continue
        source.irregular = True
        for row in below:
            row += [""] * (place + 1 - len(row))
            row[place] = value


def _cells(column: Sequence[Any]) -> Cells:
    places = dict.fromkeys(column, 0)
    if (0 in places or 1 in places) and bool in set(map(type, column)):  # True is equal to 1
        places = dict.fromkeys(column := list(map(text_of, column)), 0)
    texts = Cells.of(list(map(text_of, places)), has_types=True)
    places = dict(zip(places, texts.codes.tolist(), strict=True))
    return replace(texts, codes=np.fromiter(map(places.get, column), texts.codes.dtype))
