"""What calamine does not do for an xlsx file: read in bounded memory, and keep what a cell shows.

calamine holds a whole sheet, so it gets small workbooks with a piece of the sheet each. In those,
errors, currencies, zero padding and formulas without a result have been made into text.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from itertools import count
from typing import IO, Any
from xml.etree import ElementTree

from kernelgateway_ipython.tables.cells import NATIVE
from kernelgateway_ipython.tables.forms import UNCOMPUTED
from kernelgateway_ipython.tables.numbers import CURRENCY
from kernelgateway_ipython.tables.source import Source, TableError

_MIB = 1 << 20
_MAX_SHARED_TEXT = 64 * _MIB  # calamine holds all of it in memory
_MAX_AREA = 2_000_000  # it also holds the empty cells between the filled ones
_SHARED_PARTS = re.compile(
    r"(workbook\.xml(\.rels)?|styles\.xml|strings\.xml|^_rels/\.rels)$", re.I
)
_ROW_NUMBER = re.compile(rb'<row [^>]*?\br="(\d+)"')
_HIDDEN = re.compile(rb'<(row|col) ([^>]*\b(?:hidden="(?:1|true)"|(?:ht|width)="0")[^>]*)>')
_FORMULA = rb"<f\b[^>]*?(?:/>|>[^<]*</f>)\s*"
_FORMULA_CELL = rb'<c\b(?![^>]*t="str")([^>]*)>\s*' + _FORMULA  # an empty text is a result
_NO_RESULT = rb"(?:<v ?/>|<v></v>)?\s*</c>"
_ZERO = rb"<v>0</v>\s*</c>"


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**n for n, letter in enumerate(reversed(letters))) - 1


def _text_cell(attributes: bytes, text: bytes) -> bytes:
    place = re.search(rb' r="\w+"', attributes)
    return b'<c%s t="str"><v>%s</v></c>' % (place[0] if place else b"", text)


def _shown(code: str) -> str | None:
    """The currency that a number format shows, or the pattern of one that pads with zeros."""
    code = re.sub(r'\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].|["\\]', r"\1", code.partition(";")[0])
    if re.fullmatch("0[0 -]*0", code):
        return code
    currency = re.search(rf"(?<![A-Za-z])(?:{CURRENCY})(?![A-Za-z])", code)
    return currency[0] if currency and re.search("[0#]", code) else None


class Workbook:
    def __init__(self, file: str | IO[bytes], *, is_computed: bool = False) -> None:
        self._zip = zipfile.ZipFile(file)
        parts = [part for part in self._zip.infolist() if _SHARED_PARTS.search(part.filename)]
        if (size := sum(part.file_size for part in parts)) > _MAX_SHARED_TEXT:
            raise TableError("the workbook has more than 64 MiB of text; save it as CSV")
        self._shared = {part.filename: self._zip.read(part) for part in parts}
        self._piece_bytes = max(8 * _MIB, size // 2)  # calamine parses these for each piece
        book, links = self._tree("workbook.xml"), self._tree("workbook.xml.rels")
        targets = {link.get("Id"): link.get("Target", "") for link in links}
        self._paths = {
            sheet.get("name", ""): posixpath.join("xl", targets[link]).lstrip("/").lower()
            for sheet in book.iterfind("*/{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }
        self._names = {name.lower(): name for name in self._zip.namelist()}
        # XlsxWriter asks for this, and stores 0 as the result of every formula.
        self._may_store_zeros = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
        self._may_store_zeros &= not is_computed
        self._missing = b""  # the pattern of a formula without a result, if the sheet has one
        styles = self._tree("styles.xml")
        codes = {f.get("numFmtId"): f.get("formatCode", "") for f in styles.iterfind("*/{*}numFmt")}
        self._styles = {
            b"%d" % n: shown
            for n, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if (shown := _shown(codes.get(style.get("numFmtId"), "")))
        }

    def _tree(self, name: str) -> ElementTree.Element:
        found = (xml for path, xml in self._shared.items() if path.lower().endswith(name))
        return ElementTree.fromstring(next(found, b"<none/>"))

    def _xml(self, title: str, size: int) -> Iterator[bytes]:
        """The sheet in pieces that end between rows, in the spelling that Excel uses."""
        with self._zip.open(self._names[self._paths[title]]) as file:
            rest, numbers = file.read(4096), count(1)
            root = re.search(rb"<(\w+:)worksheet", rest)
            prefix = root[1] if root else b""
            while rest:
                xml = rest + (more := file.read(size))
                cut = max(0, xml.rfind(b"<%srow" % prefix)) if more else len(xml)
                xml, rest = xml[:cut], xml[cut:]
                if len(rest) > _MAX_SHARED_TEXT:
                    raise TableError("a row of the sheet is longer than 64 MiB")
                if prefix:
                    xml = xml.replace(b"<" + prefix, b"<").replace(b"</" + prefix, b"</")
                if not _ROW_NUMBER.search(xml):
                    xml = re.sub(rb"<row\b", lambda _: b'<row r="%d"' % next(numbers), xml)
                yield xml

    def inspect(self, title: str, source: Source) -> bool:
        """Tells `source` what is hidden or merged. Gives whether a formula may lack its result."""
        lacks = has_zeros = has_results = False
        for xml in self._xml(title, _MIB):
            hides = b"hidden=" in xml or b'ht="0"' in xml or b'width="0"' in xml
            for tag, attributes in _HIDDEN.findall(xml) if hides else ():
                found = {key: int(n) for key, n in re.findall(rb'(\w+)="(\d+)"', attributes)}
                if tag == b"row":
                    source.hidden_lines.append(found[b"r"])
                else:
                    source.hidden_columns.update(range(found[b"min"] - 1, found[b"max"])[:16384])
            for a, top, b, bottom in re.findall(rb'<mergeCell ref="(\D+)(\d+):(\D+)(\d+)"', xml):
                source.merged.append(((int(top) - 1, _column(a)), (int(bottom) - 1, _column(b))))
            if b"<f" in xml:
                lacks = lacks or bool(re.search(_FORMULA_CELL + _NO_RESULT, xml))
                has_zeros = has_zeros or bool(re.search(_FORMULA + _ZERO, xml))
                has_results = has_results or bool(re.search(_FORMULA + rb"<v>(?!0?<)", xml))
        has_zeros &= self._may_store_zeros
        if has_zeros and not has_results:
            self._missing = _FORMULA_CELL + b"(?:%s|%s)" % (_NO_RESULT, _ZERO)
        elif lacks:
            self._missing = _FORMULA_CELL + _NO_RESULT
        source.irregular |= any(shown[0] == "0" for shown in self._styles.values())
        return lacks or has_zeros

    def _as_shown(self, cell: re.Match[bytes]) -> bytes:
        attributes, style, number = cell.groups()
        shown, value = self._styles[style], float(number)
        if shown[0] != "0":
            return _text_cell(attributes, f"{NATIVE}{value:.15g} {shown}".encode())
        if (
            value < 0
            or not value.is_integer()
            or (digits := shown.count("0")) < len(f"{value:.0f}")
        ):
            return cell[0]
        padded = iter(f"{value:0{digits}.0f}")
        return _text_cell(attributes, re.sub("0", lambda _: next(padded), shown).encode())

    def pieces(self, title: str, size: int = 0) -> Iterator[bytes]:
        """The rows of a sheet, for `load`."""
        for xml in self._xml(title, size or self._piece_bytes):
            if (start := xml.find(b"<row ")) < 0:
                continue
            xml = xml[start:].partition(b"</sheetData>")[0].replace(b' t="e"', b' t="str"')
            if self._missing:
                xml = re.sub(self._missing, lambda c: _text_cell(c[1], UNCOMPUTED.encode()), xml)
            if self._styles:
                styled = rb'<c\b(?![^>]* t="[^n])([^>]* s="(%s)"[^>]*)>' % b"|".join(self._styles)
                number = rb"\s*(?:%s)?<v>([-+.\dEe]+)</v>\s*</c>" % _FORMULA
                xml = re.sub(styled + number, self._as_shown, xml)
            yield from _within_area(xml)

    def sheets(self, title: str) -> Iterator[Any]:
        return (self.load({title: rows}).get_sheet_by_name(title) for rows in self.pieces(title))

    def load(self, pieces: dict[str, bytes]) -> Any:
        """calamine's view of a workbook whose sheets have only these rows."""
        from python_calamine import CalamineWorkbook

        with zipfile.ZipFile(small := io.BytesIO(), "w") as parts:
            for name, xml in self._shared.items():
                parts.writestr(name, xml)
            for title, rows in pieces.items():
                xml = b"<worksheet><sheetData>%s</sheetData></worksheet>" % rows
                parts.writestr(self._names[self._paths[title]], xml)
        return CalamineWorkbook.from_filelike(io.BytesIO(small.getvalue()))


def _within_area(rows: bytes) -> Iterator[bytes]:
    """One stray cell far from the table would make calamine ask for gigabytes."""
    last = rows.rfind(b"<row ")
    ends = [int(found[1]) for at in (0, last) if (found := _ROW_NUMBER.match(rows, at))] or [0]
    width = max(map(_column, set(re.findall(rb'r="([A-Z]{2,3})\d', rows))), default=26)
    if (ends[-1] - ends[0]) * width <= _MAX_AREA:
        yield rows
        return
    middle = rows.find(b"<row ", min(last, len(rows) // 2))
    yield from _within_area(rows[:middle])
    yield from _within_area(rows[middle:])
