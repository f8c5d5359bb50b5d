"""What calamine does not do for an xlsx file: read in bounded memory, and keep what a cell shows.

calamine holds a whole sheet, so it gets small workbooks with a piece of the sheet each. In those,
errors, currencies, zero padding and formulas without a result have been made into text.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

from kernelgateway_ipython.office.workbook_file import ROW_NUMBER, WorkbookFile, place_of
from kernelgateway_ipython.tables.forms import UNCOMPUTED
from kernelgateway_ipython.tables.grid import NATIVE
from kernelgateway_ipython.tables.numbers import CURRENCY
from kernelgateway_ipython.tables.report import TableError
from kernelgateway_ipython.tables.source import Source

_MAX_SHARED_TEXT = 64 << 20  # calamine holds all of it in memory
_MAX_AREA = 2_000_000  # it also holds the empty cells between the filled ones
_SHARED_PARTS = re.compile(r"(?i)(workbook\.xml(\.rels)?|(styles|strings)\.xml|^_rels/\.rels)$")
_HIDDEN = re.compile(rb'<(row|col) ([^>]*\b(?:hidden="(?:1|true)"|(?:ht|width)="0")[^>]*)>')
_FORMULA = rb"<f\b[^>]*?(?:/>|>[^<]*</f>)\s*"
_NO_RESULT = rb'<c\b(?![^>]*t="str")([^>]*)>\s*' + _FORMULA + rb"(?:<v ?/>|<v>%s</v>)?\s*</c>"


def _text_cell(attributes: bytes, text: str) -> bytes:
    place = re.search(rb' r="\w+"', attributes)
    return b'<c%s t="str"><v>%s</v></c>' % (place[0] if place else b"", text.encode())


def shown_by(code: str) -> str | None:
    """The currency that a number format shows, or the pattern of one that pads with zeros."""
    is_money = re.search(r"\[\$[^-\]]", code := code.partition(";")[0])
    code = re.sub(r'\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].|["\\]', r"\1", code)
    if re.fullmatch("0[0 -]*0", code):
        return code
    currency = re.search(rf"(?<![A-Za-z])(?:{CURRENCY})(?![A-Za-z])", code + " ¤" * bool(is_money))
    return currency[0] if currency and re.search("[0#]", code) else None


def as_shown(value: float, shown: str) -> str | None:
    """A number with its currency or its zeros, as a cell's text."""
    if shown[0] != "0":
        return f"{NATIVE}{value:.15g} {shown}"
    digits = f"{value:0{shown.count('0')}.0f}"
    fits = value >= 0 and value % 1 == 0 and len(digits) == shown.count("0")
    return shown.replace("0", "{}").format(*digits) if fits else None


class Workbook(WorkbookFile):
    def __init__(self, file: str | io.BytesIO, *, is_computed: bool = False) -> None:
        super().__init__(file)
        parts = [part for part in self.archive.infolist() if _SHARED_PARTS.search(part.filename)]
        if (size := sum(part.file_size for part in parts)) > _MAX_SHARED_TEXT:
            raise TableError("the workbook has more than 64 MiB of text; save it as CSV")
        self._shared = {part.filename: self.archive.read(part) for part in parts}
        self._piece_bytes = max(8 << 20, size // 2)  # calamine parses these for each piece
        # XlsxWriter asks for a calculation, and stores 0 as the result of every formula.
        self._no_result = _NO_RESULT % (b"0?" * (self.asks_for_calculation and not is_computed))
        styles = ElementTree.fromstring(self._shared.get("xl/styles.xml", "<none/>"))
        codes = {f.get("numFmtId"): f.get("formatCode", "") for f in styles.iterfind("*/{*}numFmt")}
        codes = dict.fromkeys(("5", "6", "7", "8", "42", "44"), "$0") | codes  # built in
        self._styles = {
            b"%d" % n: shown
            for n, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
            if (shown := shown_by(codes.get(style.get("numFmtId"), "")))
        }

    def inspect(self, title: str, source: Source) -> bool:
        """Tells `source` what is hidden or merged. Gives whether a formula lacks its result."""
        lacks_results = False
        for xml in self.pieces(title):
            hides = b"hidden=" in xml or b'ht="0"' in xml or b'width="0"' in xml
            for tag, attributes in _HIDDEN.findall(xml) if hides else ():
                found = {key: int(n) for key, n in re.findall(rb'(\w+)="(\d+)"', attributes)}
                if tag == b"row":
                    source.hidden_lines.append(found[b"r"])
                else:
                    source.hidden_columns.update(range(found[b"min"] - 1, found[b"max"])[:16384])
            for corners in re.findall(rb'<mergeCell ref="(\w+):(\w+)"', xml):
                (top, left), (bottom, right) = (place_of(each.decode()) for each in corners)
                source.merged[(top - 1, left - 1), (bottom - 1, right - 1)] = ""
            lacks_results |= b"<f" in xml and bool(re.search(self._no_result, xml))
        source.irregular |= any(shown[0] == "0" for shown in self._styles.values())
        return lacks_results

    def _as_shown(self, cell: re.Match[bytes]) -> bytes:
        text = as_shown(float(cell[3]), self._styles[cell[2]])
        return _text_cell(cell[1], text) if text else cell[0]

    def rows(self, title: str, size: int = 0) -> Iterator[bytes]:
        """The rows of a sheet, for `load`."""
        for xml in self.pieces(title, size or self._piece_bytes):
            if (start := xml.find(b"<row ")) < 0:
                continue
            xml = xml[start:].partition(b"</sheetData>")[0].replace(b' t="e"', b' t="str"')
            if b"<f" in xml:
                xml = re.sub(self._no_result, lambda cell: _text_cell(cell[1], UNCOMPUTED), xml)
            if self._styles:
                styled = rb'<c\b(?![^>]* t="[^n])([^>]* s="(%s)"[^>]*)>' % b"|".join(self._styles)
                number = rb"\s*(?:%s)?<v>([-+.\dEe]+)</v>\s*</c>" % _FORMULA
                xml = re.sub(styled + number, self._as_shown, xml)
            yield from _within_area(xml)

    def load(self, pieces: dict[str, bytes]) -> Any:
        """calamine's view of a workbook whose sheets have only these rows."""
        from python_calamine import CalamineWorkbook

        with zipfile.ZipFile(small := io.BytesIO(), "w") as parts:
            for name, xml in self._shared.items():
                parts.writestr(name, xml)
            for title, rows in pieces.items():
                xml = b"<worksheet><sheetData>%s</sheetData></worksheet>" % rows
                parts.writestr(self.parts[title], xml)
        return CalamineWorkbook.from_filelike(io.BytesIO(small.getvalue()))


def _within_area(rows: bytes) -> Iterator[bytes]:
    """One stray cell far from the table would make calamine ask for gigabytes."""
    last = rows.rfind(b"<row ")
    ends = [int(found[1]) for at in (0, last) if (found := ROW_NUMBER.match(rows, at))] or [0]
    far = set(re.findall(rb'r="([A-Z]{2,3})\d', rows))
    width = max((place_of(f"{letters.decode()}1")[1] for letters in far), default=26)
    if (ends[-1] - ends[0]) * width <= _MAX_AREA:
        yield rows
        return
    middle = rows.find(b"<row ", min(last, len(rows) // 2))
    yield from _within_area(rows[:middle])
    yield from _within_area(rows[middle:])
