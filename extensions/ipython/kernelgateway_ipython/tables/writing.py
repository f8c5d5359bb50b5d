"""Result files. Text stays text in each format, and a file is written whole or not at all."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernelgateway_ipython.tables import dates
from kernelgateway_ipython.tables.arrays import Texts, bytes_of, changed, joined, matching
from kernelgateway_ipython.tables.columns import Values, values_of
from kernelgateway_ipython.tables.header import unique_names
from kernelgateway_ipython.tables.report import TableError
from kernelgateway_runtime.files import whole_file

Batches = Callable[[], Iterable[list[Values]]]  # each call gives all the rows again

_FORMULA = r"^(?:[\t\r]|[\s\pZ\v\x{1c}-\x{1f}\x{85}]*[-=+@＝＋－＠])"
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SHEET_ROWS, _SHEET_TEXT, _SHEET_DIGITS = 1_048_576, 32_767, 15
_GROUP_CELLS = 65_536  # of a Parquet file. With any other size, a replay would write other bytes


def _is_text(values: Values) -> Any:
    return ~values.valid | (values.kind == "text")


def _write_csv(file: IO[bytes], names: list[str], batches: Batches) -> list[str]:
    escaped = 0

    def fields(values: Values) -> Texts:
        nonlocal escaped
        texts = values.texts.fill_null("")
        if _is_text(values).any():
            runs = _is_text(values) & matching(texts, _FORMULA) & ~matching(texts, r"^-\d[\d.,]*$")
            escaped += int(runs.take(values.codes).sum())
            texts = pc.if_else(runs, joined("'", texts), texts)
        quoted = joined('"', pc.replace_substring(texts, '"', '""'), '"')
        needs_quotes = matching(texts, '[",\r\n]' if len(names) > 1 else '[",\r\n]|^$')
        return pc.if_else(needs_quotes, quoted, texts).take(values.codes)

    for batch in chain([[values_of("text", [name]) for name in names]], batches()):
        file.write(bytes_of(joined(joined(*map(fields, batch), by=","), "\r\n"))[0].data)
    note = "Texts that a spreadsheet would run as formulas now begin with an apostrophe"
    return [f"{note}: {escaped}."] if escaped else []


def _write_json_lines(file: IO[bytes], names: list[str], batches: Batches) -> list[str]:
    encode = json.JSONEncoder(ensure_ascii=False).encode

    def members(name: str, values: Values) -> Texts:
        texts, needs_quotes = values.texts, _is_text(values) | (values.kind == "date")
        if values.kind == "date":
            texts = pc.if_else(values.valid, pc.replace_substring(texts, " ", "T"), texts)
        texts = changed(texts, matching(texts, r'["\\\x00-\x1f]'), lambda text: encode(text)[1:-1])
        texts = pc.if_else(needs_quotes, joined('"', texts, '"'), texts).fill_null("null")
        return joined(encode(name), ":", texts).take(values.codes)

    for batch in batches():
        rows = joined("{", joined(*map(members, names, batch), by=","), "}\n")
        file.write(bytes_of(rows)[0].data)
    return []


def _sheet_value(kind: str, text: str) -> Any:
    """A value as a sheet can hold it, or else its text."""
    if kind == "number" and abs(number := Decimal(text)) < 10**_SHEET_DIGITS:
        return number
    if kind == "date" and text >= "1900" and not re.search(dates.ZONE, text):
        return (datetime if len(text) > 10 else date).fromisoformat(text)
    if len(text := _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)) > _SHEET_TEXT:
        raise TableError(f"a text is longer than the {_SHEET_TEXT} characters that xlsx allows")
    return text == "true" if kind == "boolean" else text


def _write_workbook(file: IO[bytes], names: list[str], batches: Batches) -> list[str]:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("data")
    sheet.freeze_panes = "A2"

    def column(values: Values) -> Iterable[Any]:
        pairs = zip(values.texts.to_pylist(), values.valid.tolist(), strict=True)
        known = [text and _sheet_value(values.kind if ok else "text", text) for text, ok in pairs]
        for code in values.codes.tolist():
            if isinstance(value := known[code], str):
                value = openpyxl.cell.WriteOnlyCell(sheet, value)
                value.data_type = "s"  # openpyxl takes text that begins with = for a formula
            yield value

    if sum(len(batch[0].codes) for batch in batches()) >= _SHEET_ROWS:
        raise TableError(f"a sheet holds {_SHEET_ROWS} rows at most; write csv or parquet")
    try:
        for batch in chain([[values_of("text", [name]) for name in names]], batches()):
            for row in zip(*map(column, batch), strict=True):
                sheet.append(row)
    finally:
        book.save(file)  # also after a failure, as only this removes openpyxl's temporary file
    return []


def _needs(values: Values) -> list[int]:
    """The most characters before a point and after it, and which kinds of value there are."""
    texts = values.or_else("")
    length, point = np.asarray(pc.binary_length(texts)), np.asarray(pc.find_substring(texts, "."))
    whole = np.where(point < 0, length, point)
    is_zoned = values.kind == "date" and matching(texts, dates.ZONE)
    kinds = (values.unparseable, values.valid & is_zoned, values.valid > is_zoned)
    return [whole.max(), max(0, (length - whole - 1).max()), *(int(k.any()) for k in kinds)]


def _arrow_type(kind: str, whole: int, places: int, words: int, zoned: int, local: int) -> Any:
    """The narrowest type that holds all values of a column, if there is one."""
    if kind in ("text", "empty"):
        return pa.string()
    if words or (zoned and local) or whole + places > 76:
        return None
    if kind == "date":
        return pa.timestamp("us", "UTC" if zoned else None) if whole > 10 else pa.date32()
    if kind == "number" and (places or whole > 18):
        return pa.decimal128(38, places) if whole + places <= 38 else pa.decimal256(76, places)
    return pa.int64() if kind == "number" else pa.bool_()


def _write_parquet(file: IO[bytes], names: list[str], batches: Batches) -> list[str]:
    import pyarrow.parquet as pq

    kinds, needs = ["empty"] * len(names), np.zeros((len(names), 5), int)
    for batch in batches():
        kinds, needs = [v.kind for v in batch], np.maximum(needs, list(map(_needs, batch)))
    types = {name: _arrow_type(kinds[n], *needs[n].tolist()) for n, name in enumerate(names)}
    schema = pa.schema({name: kind or pa.string() for name, kind in types.items()})
    size, held = max(1, _GROUP_CELLS // len(names)), pa.RecordBatch.from_pylist([], schema)
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches():
            more = pa.record_batch(list(map(Values.typed, batch, schema.types)), schema)
            held = pa.concat_batches([held, more])
            while len(held) > size:
                writer.write(held[:size])
                held = held[size:]
        if len(held):
            writer.write(held)
    note = "Column {!r} is written as text, as no one type holds all its values."
    return [note.format(name[:60]) for name, kind in types.items() if not kind]


_WRITERS = {
    ".csv": _write_csv,
    ".jsonl": _write_json_lines,
    ".xlsx": _write_workbook,
    ".parquet": _write_parquet,
}


def write(name: str, names: list[str], batches: Batches) -> list[str]:
    """Write a file in the working folder, and give notes on what had to change."""
    suffix = "." + name.rpartition(".")[2]
    if suffix not in _WRITERS or Path(name).name != name:
        raise TableError(f"output must be a file name that ends in {', '.join(_WRITERS)}")
    try:
        with whole_file(name) as file:
            return _WRITERS[suffix](file, unique_names(names, len(names)), batches)
    except OSError as error:
        raise TableError(f"could not write {name!r}: {error.strerror}") from None
