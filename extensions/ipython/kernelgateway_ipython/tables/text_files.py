"""Delimited text and JSON Lines: their encoding, their delimiter and their rows."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from decimal import Decimal
from functools import partial
from itertools import chain, islice, zip_longest
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kernelgateway_ipython.tables.arrays import matching, numpy_of
from kernelgateway_ipython.tables.cells import (
    BATCH_CELLS,
    NATIVE,
    Batch,
    Cells,
    Remembered,
    text_batch,
)
from kernelgateway_ipython.tables.forms import kind_of
from kernelgateway_ipython.tables.source import Options, Source, TableError, check_width, clip

_FIRST_BLOCK = 1 << 16  # small, since it has the titles, which Arrow does not read
_BLOCK, _LONGEST_ROW = 8 << 20, 4 << 20
_DELIMITERS = "\t;|,"  # a tie goes to the first: commas are also found in numbers and prose
_GZIP = b"\x1f\x8b"
_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp932", "gb18030", "cp949", "big5"),
    *(f"cp{page}" for page in range(1250, 1258)),
]


def _is_packed(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == _GZIP


def _bytes(path: str) -> Iterator[bytes]:
    try:
        with gzip.open(path) if _is_packed(path) else open(path, "rb") as file:
            yield file.read(_FIRST_BLOCK)
            yield from iter(partial(file.read, _BLOCK), b"")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise TableError(f"not a readable gzip file: {error}") from None


def _encoding(path: str, chosen: str | None) -> tuple[str, str | None]:
    """The encoding, and the reason to doubt it, if there is one."""
    sample = next(_bytes(path))[:4096]
    is_wide = b"\0" in sample
    if not (is_wide or chosen or all(map(bytes.isascii, _bytes(path)))):
        # Only the lines with accents tell encodings apart.
        lines = chain.from_iterable(b.splitlines(True) for b in _blocks(path) if not b.isascii())
        sample = b"".join(islice((line for line in lines if not line.isascii()), 1000))
    found = charset_normalizer.from_bytes(
        sample, threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    best = found.best()
    by_name = {name: match for match in found for name in match.could_be_from_charset}
    if best and best.bom:
        return "utf-8-sig" if best.encoding == "utf_8" else codecs.lookup(best.encoding).name, None
    if chosen:
        return chosen, None
    if best is None:
        raise TableError("the file holds binary data, not text")
    if is_wide and best.encoding.startswith("utf_16"):
        return codecs.lookup(best.encoding).name, None
    if "utf_8" in by_name or sample.isascii():
        return "utf-8", None
    # Windows-1252 is the usual one. It stands if the other Latin code pages give the same text, or
    # if there is enough text to judge, and none reads better.
    name, western = best.encoding, by_name.get("cp1252")
    latin = [by_name[page] for page in ("cp1250", "cp1252", "cp1254") if page in by_name]
    if western and western.coherence == max(match.coherence for match in found):
        name, is_tidiest = "cp1252", western.chaos == min(match.chaos for match in latin)
        if all(match is western for match in latin) or (western.coherence and is_tidiest):
            return name, None
    return name, (
        f"The file is not UTF-8. It is read as {name}, and its text may be garbled. "
        "Set encoding, such as 'cp1252', 'cp1250', 'cp1251', 'cp932' or 'gb18030'."
    )


def _blocks(path: str, encoding: str = "utf-8") -> Iterator[bytes]:
    """The file as UTF-8, in pieces of whole lines."""
    pieces, rest = _bytes(path), b""
    if encoding != "utf-8":
        pieces = map(str.encode, codecs.iterdecode(pieces, encoding))
    for piece in pieces:
        cut = piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1
        if cut:
            yield b"".join((rest, memoryview(piece)[:cut]))
        rest = piece[cut:] if cut else rest + piece
        if len(rest) > _LONGEST_ROW:
            raise TableError("a row is longer than 4 MiB")
    yield rest


def _start(path: str, name: str, options: Options) -> tuple[Source, str]:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * _LONGEST_ROW))
    encoding, doubt = _encoding(path, options.encoding)
    try:
        b"a".decode(encoding, "ignore")
        start = next((block for block in _blocks(path, encoding) if block.strip()), b"").decode()
    except UnicodeError as error:
        raise _not_valid(encoding, error) from None
    except LookupError:
        raise TableError(f"unknown encoding {encoding!r}") from None
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", start[:4096])) > 2 + len(start[:4096]) / 50:
        raise TableError("the file holds binary data, not text")
    if not start.strip():
        raise TableError("the file is empty")
    source = Source(name, facts={"encoding": encoding}, encoding_doubt=doubt)
    if encoding == "cp1252" and not doubt and not options.encoding:
        source.notes.append("The file is not UTF-8, and is read as Windows-1252.")
    if is_packed := _is_packed(path):
        source.facts["compression"] = "gzip"
    source.irregular = "\0" in start or bool(re.search(r"\r(?!\n)", start))
    source.irregular |= is_packed != path.lower().endswith(".gz")  # pandas goes by the name
    return source, start.lstrip("\r\n")[: 1 << 18]


def _not_valid(encoding: str, error: UnicodeError) -> TableError:
    return TableError(f"the file is not valid {encoding}; set encoding ({clip(str(error), 120)})")


def _widths(sample: str, delimiter: str) -> list[int]:
    rows = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    return list(islice((len(row) for row in rows if "".join(row).strip()), 200))


def _delimiter(sample: str) -> str:
    if declared := re.match(r'"?sep=([\t;|,])', sample):
        return declared[1]
    first, *rest = [line for line in sample.splitlines() if line.strip()][:200] or [""]
    if "," not in first and any("," in line for line in rest):
        numbers = sum(kind_of(line) == "number" for line in rest if '"' not in line)
        if numbers > 0.8 * len(rest):
            return ";"  # one column, whose commas belong to its numbers

    def score(delimiter: str) -> tuple[float, bool]:
        widths = _widths(sample, delimiter)
        split = Counter(width for width in widths if width > 1)
        if not split or (widths[0] == 1 and split.total() * 2 < len(widths)):
            return 0, delimiter == ","
        # Rows that split at all count too, or a ragged file would lose to a chance character.
        return (max(split.values()) + split.total()) / len(widths), False

    return max(_DELIMITERS, key=score)


def is_delimited(path: str) -> bool:
    """Whether a .txt file is a table. Prose has commas, so they need three even rows."""
    try:
        _, sample = _start(path, "csv", Options())
    except TableError:
        return False
    delimiter = _delimiter(sample)
    widths = _widths(sample, delimiter)[:100]
    least_rows = 3 if delimiter == "," else 2
    return len(widths) >= least_rows and len(set(widths)) == 1 and widths[0] > 1


def open_delimited(path: str, options: Options) -> Source:
    source, sample = _start(path, "csv", options)
    if re.match(r"\s*<(!doctype|html|\?xml)", sample, re.IGNORECASE):
        raise TableError("the file holds HTML or XML, not delimited text; try pd.read_html")
    delimiter = options.delimiter or _delimiter(sample)
    unquoted = re.sub(r'"[^"]*"', "_", sample)
    source.spaced = unquoted.count(delimiter + " ") * 2 > unquoted.count(delimiter)
    source.format = "tsv" if delimiter == "\t" else "csv"
    source.facts["delimiter"] = delimiter
    source.batches = Remembered(lambda: iter(_Splitter(path, source)))
    return source


class _Splitter:
    """Arrow splits each block whose rows are even and well quoted, and `csv` splits the others."""

    def __init__(self, path: str, source: Source) -> None:
        self._path, self._source, self._delimiter = path, source, source.facts["delimiter"]
        self._line, self._width = 1, 0

    def __iter__(self) -> Iterator[Batch]:
        encoding, open_row = self._source.facts["encoding"], b""
        try:
            for block in _blocks(self._path, encoding):
                if len(open_row) > _LONGEST_ROW:
                    break
                if not open_row and (batch := self._even_rows(block)):
                    yield batch
                else:
                    open_row = yield from self._any_rows((open_row + block).decode())
        except UnicodeError as error:
            raise _not_valid(encoding, error) from None
        if open_row:
            raise self._not_closed()

    def _not_closed(self) -> TableError:
        return TableError(f"a quote in the row at line {self._line} is not closed")

    def _even_rows(self, block: bytes) -> Batch | None:
        if not self._width or len(block) < _FIRST_BLOCK:
            return None
        # Arrow lets a stray quote swallow the rows after it in silence.
        field = rf'(?:"(?:[^"]|"")*"|[^"\r\n{self._delimiter}][^\r\n{self._delimiter}]*)?'
        well_quoted = rf"^(?:{field}[\r\n{self._delimiter}])*{field}$"
        has_quotes, is_spaced = b'"' in block, self._source.spaced
        if has_quotes and (is_spaced or not matching(pa.array([block]), well_quoted)[0]):
            return None
        names = list(map(str, range(self._width)))
        types = dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))
        try:
            [table] = pyarrow.csv.open_csv(
                pa.py_buffer(block),
                pyarrow.csv.ReadOptions(
                    column_names=names, use_threads=False, block_size=len(block) + 1
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(column_types=types),
            )
        except ValueError:  # uneven rows or bad bytes, which `_any_rows` reports
            return None
        heights = np.ones(len(table), np.int64)
        columns = [Cells.of(column) for column in table.columns]
        for distinct, codes in columns:
            if is_spaced:
                distinct.texts = pc.utf8_ltrim(distinct.texts, " ")
            if has_quotes:
                heights += numpy_of(pc.count_substring_regex(distinct.texts, r"\r\n?|\n"))[codes]
        lines = self._line + heights.cumsum() - heights
        self._line += int(heights.sum())
        return Batch(lines, columns, np.broadcast_to(self._width, len(lines)))

    def _any_rows(self, text: str) -> Generator[Batch, None, bytes]:
        """Gives back the last row if it ends inside a quote."""
        split = partial(csv.reader, delimiter=self._delimiter, skipinitialspace=self._source.spaced)
        stream, first_line = io.StringIO(text, newline=""), self._line
        reader, done, widest = split(stream, strict=True), 0, 1
        rows: dict[int, list[str]] = {}
        while done < len(text):
            try:
                row = next(reader)
            except csv.Error as error:
                if "end of data" in str(error):
                    break
                if first_line + reader.line_num > self._line + 1:
                    raise self._not_closed() from None
                row = next(split([text[done : stream.tell()].rstrip("\r\n")]))
                self._source.irregular = True
            if len(rows) * (widest := max(widest, len(row))) > BATCH_CELLS // 4:
                yield self._batch(rows)
                rows, widest = {}, max(1, len(row))
            rows[self._line] = row
            self._line, done = first_line + reader.line_num, stream.tell()
        if rows:
            yield self._batch(rows)
        return text[done:].encode()

    def _batch(self, rows: dict[int, list[str]]) -> Batch:
        widths = np.array(list(map(len, rows.values())))
        check_width(widths.max())
        self._width = int(np.bincount(widths).argmax())
        columns = zip_longest(*rows.values(), fillvalue="")
        return text_batch(list(rows), columns, has_types=False)._replace(widths=widths)


def open_json_lines(path: str, options: Options) -> Source:
    source, _ = _start(path, "jsonl", options)
    source.names = []
    source.batches = Remembered(partial(_json_batches, path, source, source.names))
    return source


def _json_cell(value: Any) -> str:
    if isinstance(value, int | Decimal):
        return NATIVE + str(value).lower()
    if not isinstance(value, str | None):
        value = json.dumps(value, ensure_ascii=False, sort_keys=True, default=float)
    return (value or "").encode(errors="backslashreplace").decode()  # it may hold half a pair


def _json_batches(path: str, source: Source, names: list[str]) -> Iterator[Batch]:
    """Arrow's reader would make floats of exact amounts."""
    decode = json.JSONDecoder(parse_float=Decimal, parse_constant=str).decode
    keys: dict[str, None] = {}
    records: dict[int, dict[str, Any]] = {}
    size = 0

    def batch() -> Batch:
        names.extend(map(_json_cell, islice(keys, len(names), None)))
        columns = ([_json_cell(record.get(key)) for record in records.values()] for key in keys)
        return text_batch(list(records), columns, has_types=True)

    blocks = _blocks(path, source.facts["encoding"])
    for number, line in enumerate(chain.from_iterable(map(bytes.splitlines, blocks)), 1):
        if not line.strip():
            continue
        try:
            records[number] = record = decode(line.decode())
            keys |= dict.fromkeys(record.keys())
        except (ValueError, ArithmeticError, RecursionError, AttributeError) as error:
            reason = getattr(error, "msg", "another kind of value, or too large")
            reason = "a JSON array" if line.lstrip().startswith(b"[") else reason
            raise TableError(
                f"JSON Lines has one object on each line, but line {number} is "
                f"{clip(line.decode(errors='replace').strip())!r} ({reason})"
            ) from None
        check_width(len(keys))
        if (size := size + len(line)) > _LONGEST_ROW or len(records) * len(keys) > BATCH_CELLS:
            yield batch()
            records, size = {}, 0
    if records:
        yield batch()
