"""Result files. Text stays text in each format, and a file is written whole or not at all."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

from kernelgateway_ipython.tables.source import CHUNK_ROWS, Cell, TableError
from kernelgateway_ipython.tables.values import as_text

Values = Sequence[Cell | None]
Rows = Callable[[], Iterable[Values]]  # each call gives all the rows again

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@＝＋－＠]")
_SIGNED_NUMBER = re.compile(r"-[0-9][0-9.,]*")
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff\ud800-\udfff]")
_SHEET_ROWS, _SHEET_TEXT, _SHEET_DIGITS = 1_048_576, 32_767, 15


def _write_csv(path: Path, names: list[str], rows: Rows) -> list[str]:
    escaped = 0

    def field(value: Cell | None) -> str:
        nonlocal escaped
        if not isinstance(value, str):
            return as_text(value)
        if _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
            escaped += 1
            return "'" + value
        return value

    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        csv.writer(file).writerows(map(field, row) for row in chain([names], rows()))
    note = (
        f"Texts that a spreadsheet would run as formulas now begin with an apostrophe: {escaped}."
    )
    return [note] if escaped else []


def _write_json_lines(path: Path, names: list[str], rows: Rows) -> list[str]:
    encode = json.JSONEncoder(ensure_ascii=False, default=lambda when: when.isoformat()).encode
    keys = [encode(name) + ":" for name in names]
    with path.open("w", encoding="utf-8", errors="backslashreplace") as file:
        for row in rows():
            texts = (as_text(v) if isinstance(v, Decimal) else encode(v) for v in row)
            file.write("{" + ",".join(map(str.__add__, keys, texts)) + "}\n")
    return []


def _fits_a_sheet(value: Cell) -> bool:
    if isinstance(value, date):
        return value.year >= 1900 and not (isinstance(value, datetime) and value.tzinfo)
    return not isinstance(value, str) and -(10**_SHEET_DIGITS) < value < 10**_SHEET_DIGITS


def _write_workbook(path: Path, names: list[str], rows: Rows) -> list[str]:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("data")
    sheet.freeze_panes = "A2"

    def cell(value: Cell | None) -> Any:
        if value is None or _fits_a_sheet(value):
            return value
        text = _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", as_text(value))
        if len(text) > _SHEET_TEXT:
            raise TableError(f"a text is longer than the {_SHEET_TEXT} characters that xlsx allows")
        made = openpyxl.cell.WriteOnlyCell(sheet, text)
        made.data_type = "s"  # openpyxl takes text that begins with = for a formula
        return made

    try:
        for count, row in enumerate(chain([names], rows()), 1):
            if count > _SHEET_ROWS:
                raise TableError(f"a sheet holds {_SHEET_ROWS} rows at most; write csv or parquet")
            sheet.append(list(map(cell, row)))
    finally:
        book.save(path)  # also after a failure, as only this removes openpyxl's temporary file
    return []


def _arrow_type(kinds: set[object], whole: int, places: int) -> Any:
    import pyarrow as pa

    if kinds and kinds <= {int, Decimal} and whole + places <= 76:
        if not places and whole <= 18:
            return pa.int64()
        return pa.decimal128(38, places) if whole + places <= 38 else pa.decimal256(76, places)
    simple: dict[object, Any] = {
        bool: pa.bool_(),
        date: pa.date32(),
        datetime: pa.timestamp("us"),
        "zoned": pa.timestamp("us", "UTC"),
    }
    return simple.get(next(iter(kinds)), pa.string()) if len(kinds) == 1 else pa.string()


def _batches(rows: Rows, width: int) -> Iterator[list[Values]]:
    """The rows, some at a time, as columns."""
    remaining = iter(rows())
    while batch := list(islice(remaining, max(1, 32 * CHUNK_ROWS // width))):
        yield list(zip(*batch, strict=True))


def _write_parquet(path: Path, names: list[str], rows: Rows) -> list[str]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    kinds: list[set[object]] = [set() for _ in names]
    whole, places = [0] * len(names), [0] * len(names)
    for columns in _batches(rows, len(names)):
        for n, column in enumerate(columns):
            found = set[object](map(type, column)) - {type(None)}
            if datetime in found:
                found.remove(datetime)
                found |= {"zoned" if v.tzinfo else datetime for v in column if type(v) is datetime}
            kinds[n] |= found
            if found & {int, Decimal}:
                numbers = (as_text(v).lstrip("-") for v in column if type(v) in (int, Decimal))
                before, _, after = zip(*(text.partition(".") for text in numbers), strict=True)
                whole[n] = max(whole[n], *map(len, before))
                places[n] = max(places[n], *map(len, after))
    types = list(map(_arrow_type, kinds, whole, places))

    def array(values: Any, kind: Any) -> Any:
        if kind == pa.string():
            values = [
                v if v is None else as_text(v).encode(errors="backslashreplace") for v in values
            ]
        elif kind == pa.int64():
            values = [v if v is None else int(v) for v in values]
        return pa.array(values, kind)

    valid = [name.encode(errors="backslashreplace").decode() for name in names]
    schema = pa.schema(list(zip(valid, types, strict=True)))
    with pq.ParquetWriter(path, schema) as writer:
        for columns in _batches(rows, len(names)):
            arrays = list(map(array, columns, types))
            writer.write_batch(pa.record_batch(arrays, schema=schema))
    return [
        f"Column {name[:60]!r} is written as text, as no one type holds all its values."
        for name, found, kind in zip(names, kinds, types, strict=True)
        if kind == pa.string() and found - {str}
    ]


_WRITERS = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}


def write(name: str, names: list[str], rows: Rows) -> list[str]:
    """Write a file in the working folder, and give notes on what had to change."""
    suffix = "." + name.rpartition(".")[2]
    if suffix not in _WRITERS or Path(name).name != name:
        raise TableError(f"output must be a file name that ends in {', '.join(_WRITERS)}")
    partial = Path(".partial" + suffix)
    try:
        notes = _WRITERS[suffix](partial, names, rows)
        partial.replace(name)
    except OSError as error:
        raise TableError(f"could not write {name!r}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)
    return notes
