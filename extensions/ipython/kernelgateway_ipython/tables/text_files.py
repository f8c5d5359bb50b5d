"""Delimited text and JSON Lines: their encoding, their delimiter and their rows."""

import codecs
import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from itertools import islice
from typing import IO, Any, cast

from kernelgateway_ipython.tables.source import (
    CHUNK_CELLS,
    CHUNK_ROWS,
    MAX_COLUMNS,
    Cell,
    Chunk,
    Options,
    Row,
    Source,
    TableError,
    clip,
)
from kernelgateway_ipython.tables.values import LONGEST, kind_of

_MIB = 1 << 20
_LONGEST_ROW = 4 * _MIB
_DELIMITERS = "\t;|,"  # a tie goes to the first: commas are also found in numbers and prose
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_GZIP = b"\x1f\x8b"
# Western text has an accent here and there. Runs of such bytes are another script, or UTF-8.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]|[\x81\x8d\x8f\x90\x9d]")
# The other Latin code pages also decode as Windows-1252, but into words that no one language has.
_ALPHABETS = (
    "àâæçéèêëîïôœùûüÿ",  # French
    "àáçèéíïñòóùúüºª",  # Spanish, Catalan, Italian; ì only ends a word, and is not looked at there
    "àáâãçéêíóôõúüºª",  # Portuguese
    "äåæéëöõøüßšž",  # German, Dutch, the Nordic languages, Estonian
    "áæðéíóöúýþ",  # Icelandic
)
_WORD = re.compile(r"[a-zß-öø-ÿœšž]+(?:[³¹¿¾¼£¥¯±¶][a-zß-öø-ÿœšž]+)*")


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    """The file's bytes, unpacked if need be."""
    with open(path, "rb") as file:
        if not file.peek(2).startswith(_GZIP):
            yield file
            return
        try:
            with gzip.open(file) as unpacked:
                yield cast(IO[bytes], unpacked)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise TableError(f"not a readable gzip file: {error}") from None


def _looks_western(start: bytes) -> bool:
    if _NOT_WESTERN.search(start):
        return False
    words = {word.removesuffix("ì") for word in _WORD.findall(start.decode("cp1252").lower())}
    accents = [{c for c in word if not c.isascii()} for word in words if not word.isascii()]
    foreign = sum(not any(map(letters.issubset, _ALPHABETS)) for letters in accents)
    return foreign * 10 <= len(accents)


def _decodes(path: str, encoding: str) -> bool:
    decoder = codecs.getincrementaldecoder(encoding)()
    with _opened(path) as file:
        try:
            for block in iter(partial(file.read, _MIB), b""):
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeDecodeError:
            return False
    return True


def _encoding(path: str, chosen: str | None) -> tuple[str, str | None]:
    """The encoding, and the reason to doubt it, if there is one."""
    with _opened(path) as file:
        start = file.read(_MIB)
    marked = next((name for bom, name in _BOMS.items() if start.startswith(bom)), None)
    if known := marked or chosen:
        return known, None
    even, odd = start[0:4096:2], start[1:4096:2]
    for zeros, others, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > len(zeros) / 4 and others.count(0) < len(others) / 16:
            return name, None
    if len(re.findall(rb"[\x01-\x08\x0e-\x19]", start[:4096])) > 2 + len(start[:4096]) / 50:
        raise TableError("the file holds binary data, not text")
    if _decodes(path, "utf-8"):
        return "utf-8", None
    name = "cp1252" if _decodes(path, "cp1252") else "latin-1"
    if name == "cp1252" and _looks_western(start):
        return name, None
    return name, (
        f"The file is not UTF-8, and does not look Western European. Read as {name}, its text may "
        "be garbled. Set encoding, such as 'cp1250', 'cp1251', 'cp932' or 'gb18030'."
    )


class _Lines:
    """The lines of a file, with the last of them and the size so far."""

    def __init__(self, path: str, encoding: str) -> None:
        self.path, self.encoding = path, encoding
        self.last = ""
        self.size = 0
        self.row_start = 0  # the size at which the current row began

    def __iter__(self) -> Iterator[str]:
        try:
            with (
                _opened(self.path) as raw,
                io.TextIOWrapper(raw, self.encoding, newline="") as file,
            ):
                for line in iter(partial(file.readline, _LONGEST_ROW + 1), ""):
                    self.last = line
                    self.size += len(line)
                    if self.size - self.row_start > _LONGEST_ROW:
                        raise TableError("a row is longer than 4 MiB; a quote may be left open")
                    yield line
        except UnicodeError as error:
            raise TableError(f"the file is not valid {self.encoding}: {error}") from None
        except LookupError:
            raise TableError(f"unknown encoding {self.encoding!r}") from None


def _widths(sample: str, delimiter: str) -> list[int]:
    rows = csv.reader(io.StringIO(sample, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [len(row) for row in islice(rows, 200) if "".join(row).strip()]


def _delimiter(sample: str) -> str:
    if declared := re.match(r'"?sep=([\t;|,])', sample):
        return declared[1]
    first, *rest = [line for line in sample.splitlines()[:200] if line.strip()]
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


def _start(path: str, name: str, options: Options) -> tuple[Source, str]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _LONGEST_ROW))
    encoding, doubt = _encoding(path, options.encoding)
    lines, sample = _Lines(path, encoding), []
    for line in lines:
        sample.append(line)
        if len(sample) > 400 or lines.size > _MIB // 4:
            break
    text = "".join(sample)
    if not text.strip():
        raise TableError("the file is empty")
    source = Source(name, lambda: iter(()), facts={"encoding": encoding}, encoding_doubt=doubt)
    if encoding == "cp1252" and not doubt and not options.encoding:
        source.notes.append("The file is not UTF-8, and is read as Windows-1252.")
    with open(path, "rb") as file:
        if is_packed := file.read(2) == _GZIP:
            source.facts["compression"] = "gzip"
    source.irregular = "\0" in text or bool(re.search(r"\r(?!\n)", text))
    source.irregular |= is_packed != path.lower().endswith(".gz")  # pandas goes by the name
    return source, text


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
    source.chunks = partial(_delimited_chunks, path, source)
    return source


def _delimited_chunks(path: str, source: Source) -> Iterator[Chunk]:
    text = _Lines(path, source.facts["encoding"])
    split = partial(csv.reader, delimiter=source.facts["delimiter"], skipinitialspace=source.spaced)
    # Strict, because otherwise a stray quote swallows the rows after it in silence.
    reader = split(text, strict=True)
    lines: list[int] = []
    rows: list[Row] = []
    line, full = 1, _MIB // 2
    while True:
        try:
            row = next(reader, None)
        except csv.Error:
            if reader.line_num > line:
                raise TableError(f"a quote in the row at line {line} is not closed") from None
            row = next(split([text.last.rstrip("\r\n")]))
            source.irregular = True
        if row is None:
            break
        lines.append(line)
        rows.append(row)
        line, text.row_start = reader.line_num + 1, text.size
        if text.size > full or len(rows) == CHUNK_ROWS:
            yield lines, rows
            lines, rows, full = [], [], text.size + _MIB // 2
    yield lines, rows


def open_json_lines(path: str, options: Options) -> Source:
    source, _ = _start(path, "jsonl", options)
    source.names = []
    source.chunks = partial(_json_chunks, path, source.facts["encoding"], source.names)
    return source


def _json_number(text: str) -> Decimal | str:
    """Exact. A number of absurd size stays text, and is reported as unparseable."""
    if len(text) > LONGEST or len(text.lower().partition("e")[2].lstrip("+-")) > 3:
        return text
    return Decimal(text)


def _json_cell(value: Any) -> Cell:
    if value is None:
        return ""
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=float)


def _not_a_record(number: int, line: str, reason: str) -> TableError:
    if line.lstrip().startswith("["):
        reason = "a JSON array"
    return TableError(
        f"JSON Lines has one object on each line, but line {number} is "
        f"{clip(line.strip())!r} ({reason})"
    )


def _json_chunks(path: str, encoding: str, names: list[str]) -> Iterator[Chunk]:
    decode = json.JSONDecoder(parse_float=_json_number, parse_constant=str).decode
    text, known = _Lines(path, encoding), set(names)
    scalars = {str, int, Decimal, bool}
    lines: list[int] = []
    rows: list[Row] = []
    full = _MIB
    for number, line in enumerate(text, 1):
        text.row_start = text.size
        if line.isspace():
            continue
        try:
            record = decode(line)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "too large or too deep")
            raise _not_a_record(number, line, reason) from None
        if not isinstance(record, dict):
            raise _not_a_record(number, line, "another kind of value")
        if not known.issuperset(record):
            names.extend(name for name in record if name not in known)
            known.update(record)
            if len(names) > MAX_COLUMNS:
                raise TableError(f"the file has more than {MAX_COLUMNS} different keys")
        lines.append(number)
        found: Iterator[Any] = map(record.get, names)
        rows.append([value if type(value) in scalars else _json_cell(value) for value in found])
        if text.size > full or len(rows) == CHUNK_ROWS or len(rows) * len(names) > CHUNK_CELLS:
            yield lines, rows
            lines, rows, full = [], [], text.size + _MIB
    yield lines, rows
