"""Text files: their encoding, and the delimiter and the rows of those that have one."""

import codecs
import csv
import gzip
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, repeat, takewhile
from typing import Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from kernelgateway_ipython.tables.arrays import bytes_of, matching
from kernelgateway_ipython.tables.forms import kind_of
from kernelgateway_ipython.tables.grid import Batch, Cells
from kernelgateway_ipython.tables.report import TableError, clip, reading
from kernelgateway_ipython.tables.source import Options, Source, batches_of

_FIRST_BLOCK = 1 << 16  # small, since it has the titles, which Arrow does not read
_SCANNED_BLOCK = 1 << 18  # stays in the processor's cache
# Small blocks use the same memory again. Large batches have fewer distinct texts for their rows.
_BLOCK = 4 << 20
_BATCH_CELLS, _BATCH_ROWS = 5_000_000, 400_000
_LONGEST_ROW = 4 << 20
_DELIMITERS = "\t;|,"  # a tie goes to the first: commas are also found in numbers and prose
_ENCODINGS = [
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp932", "gb18030", "cp949", "big5"),
    *(f"cp{page}" for page in range(1250, 1258)),
]


def _is_gzip(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"\x1f\x8b"


def blocks_of(path: str, encoding: str | None, size: int = _SCANNED_BLOCK) -> Iterator[bytes]:
    """The file in pieces of whole lines. If its encoding is given, they are valid UTF-8."""
    with reading("gzip"), gzip.open(path) if _is_gzip(path) else open(path, "rb") as file:
        sizes, rest = chain([_FIRST_BLOCK], repeat(size)), b""
        pieces: Iterator[bytes] = takewhile(bool, map(file.read, sizes))
        if encoding:
            pieces = map(str.encode, codecs.iterdecode(pieces, encoding))
        try:
            for piece in pieces:
                if cut := piece.rfind(b"\n") + 1 or piece.rfind(b"\r", 0, -1) + 1:
                    yield b"".join((rest, memoryview(piece)[:cut]))
                if len(rest := piece[cut:] if cut else rest + piece) > _LONGEST_ROW:
                    raise TableError("a row is longer than 4 MiB")
        except (LookupError, TypeError):  # the latter from a codec that gives no text, such as zip
            raise TableError(f"unknown encoding {encoding!r}") from None
        except UnicodeError as error:
            reason = clip(str(error), 120)
            raise TableError(f"the file is not valid {encoding}; set encoding ({reason})") from None
        yield rest


def _encoding(path: str, chosen: str | None) -> tuple[str | None, str | None]:
    """The encoding, or None if all is ASCII, and the reason to doubt it, if there is one."""
    sample = b"".join(islice(blocks_of(path, None), 2))[:4096]
    if not (chosen or b"\0" in sample):
        # Only the lines with accents tell encodings apart.
        lines = (x for b in blocks_of(path, None) if not b.isascii() for x in b.splitlines(True))
        sample = b"".join(islice((line for line in lines if not line.isascii()), 1000))
    found = charset_normalizer.from_bytes(
        sample, threshold=1e9, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    best = found.best()
    by_name = {name: match for match in found for name in match.could_be_from_charset}
    if best and (best.bom or (not chosen and b"\0" in sample and "utf_16" in best.encoding)):
        return "utf-8-sig" if best.encoding == "utf_8" else codecs.lookup(best.encoding).name, None
    if chosen or "utf_8" in by_name or sample.isascii():
        return chosen or ("utf-8" if sample else None), None
    if best is None:
        raise TableError("the file holds binary data, not text")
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


def open_text(path: str, name: str, options: Options) -> tuple[Source, str, Iterator[bytes]]:
    csv.field_size_limit(max(csv.field_size_limit(), 4 * _LONGEST_ROW))
    encoding, doubt = _encoding(path, options.encoding)
    start = next((block for block in blocks_of(path, encoding) if block.strip()), b"").decode()
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", start[:4096])) > 2 + len(start[:4096]) / 50:
        raise TableError("the file holds binary data, not text")
    if not start.strip():
        raise TableError("the file is empty")
    source = Source(name, options, facts={"encoding": encoding or "utf-8"}, encoding_doubt=doubt)
    if encoding == "cp1252" and not doubt and not options.encoding:
        source.notes.append("The file is not UTF-8, and is read as Windows-1252.")
    if is_packed := _is_gzip(path):
        source.facts["compression"] = "gzip"
    source.irregular = "\0" in start or bool(re.search(r"\r(?!\n)", start))
    source.irregular |= is_packed != path.lower().endswith(".gz")  # pandas goes by the name
    return source, start.lstrip("\r\n")[: 1 << 18], blocks_of(path, encoding, _BLOCK)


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
    with suppress(TableError):
        sample = open_text(path, "csv", Options())[1]
        widths = _widths(sample, delimiter := _delimiter(sample))[:100]
        return len(widths) >= (3 if delimiter == "," else 2) and min(widths) == max(widths) > 1
    return False


def open_delimited(path: str, options: Options) -> Source:
    source, sample, blocks = open_text(path, "csv", options)
    if re.match(r"\s*<(!doctype|html|\?xml)", sample, re.IGNORECASE):
        raise TableError("the file holds HTML or XML, not delimited text; try pd.read_html")
    delimiter = source.facts["delimiter"] = options.delimiter or _delimiter(sample)
    unquoted = re.sub(r'"[^"]*"', "_", sample)
    is_spaced = unquoted.count(delimiter + " ") * 2 > unquoted.count(delimiter)
    source.irregular |= is_spaced
    source.format = "tsv" if delimiter == "\t" else "csv"
    source.batches = _Splitter(source, is_spaced).batches(blocks)
    return source


class _Splitter:
    """Arrow splits each block whose rows are even and well quoted, and `csv` splits the others."""

    def __init__(self, source: Source, is_spaced: bool) -> None:
        self._source, self._delimiter = source, source.facts["delimiter"]
        self._is_spaced, self._line, self._width = is_spaced, 1, 0
        self._rest = ""  # from a row whose quote is not closed so far

    def batches(self, blocks: Iterator[bytes]) -> Iterator[Batch]:
        even: list[Any] = []
        for block in chain(blocks, [b""]):
            even += (parts := self._even_rows(block))
            # A distinct text takes about as much memory as 25 rows, until its form is known.
            size = sum(len(c) + 25 * len(c.dictionary) for part in even for c in part.columns)
            if even and (not parts or size > _BATCH_CELLS or sum(map(len, even)) > _BATCH_ROWS):
                yield self._batch(pa.concat_batches(even))
                even.clear()
            if not parts and len(self._rest) < _LONGEST_ROW:
                yield from batches_of(self._any_rows(self._rest + block.decode()), Cells.of)
        if self._rest:
            raise TableError(f"a quote in the row at line {self._line} is not closed")

    def _even_rows(self, block: bytes) -> list[Any]:
        """The block as Arrow's batches, or none if Arrow cannot be trusted with it."""
        if self._rest or not self._width or len(block) < _FIRST_BLOCK:
            return []
        # Arrow lets a stray quote swallow the rows after it in silence.
        field = rf'(?:"(?:[^"]|"")*"|[^"\r\n{self._delimiter}][^\r\n{self._delimiter}]*)?'
        well_quoted = rf"^(?:{field}[\r\n{self._delimiter}])*{field}$"
        if b'"' in block and (self._is_spaced or not matching(pa.array([block]), well_quoted)[0]):
            return []
        types = dict.fromkeys(map(str, range(self._width)), pa.dictionary("int32", "str"))
        read = ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1)
        parse = ParseOptions(delimiter=self._delimiter, ignore_empty_lines=False)
        convert = ConvertOptions(column_types=types, check_utf8=False)
        with suppress(ValueError):  # uneven rows
            return list(read_csv(pa.py_buffer(block), read, parse, convert).to_batches())
        return []

    def _batch(self, table: Any) -> Batch:
        trimmed = (pc.utf8_ltrim(column.cast("str"), " ") for column in table.columns)
        columns = list(map(Cells.of, trimmed if self._is_spaced else table.columns))
        heights = np.ones(len(table), np.int32)
        for cells in columns:
            if (bytes_of(cells.texts)[0] < ord(" ")).any():  # there may be line breaks
                heights += np.take(pc.count_substring_regex(cells.texts, r"\r\n?|\n"), cells.codes)
        lines = self._line + heights.cumsum(dtype=np.int32) - heights
        self._line += int(heights.sum())
        return Batch(lines, columns, np.full(len(lines), self._width, np.int16))

    def _any_rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        split = partial(csv.reader, delimiter=self._delimiter, skipinitialspace=self._is_spaced)
        stream, first_line = io.StringIO(text, newline=""), self._line
        reader, done = split(stream, strict=True), 0
        while done < len(text):
            try:
                row = next(reader)
            except csv.Error as error:
                if "end of data" in str(error) or first_line + reader.line_num > self._line + 1:
                    break
                row = next(split([text[done : stream.tell()].rstrip("\r\n")]))
                self._source.irregular = True
            yield self._line, row
            self._line, self._width, done = first_line + reader.line_num, len(row), stream.tell()
        self._rest = text[done:]
