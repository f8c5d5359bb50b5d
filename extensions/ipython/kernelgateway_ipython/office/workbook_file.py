"""The formula cells of an .xlsx file, and copies of the file that differ only in those cells.

The XML is edited as text, so styles, charts, tables and parts that no library knows all stay.
"""

import html
import io
import posixpath
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from xml.etree import ElementTree

_CELL = r"""<(?P<ns>\w+:|)c\s(?P<attributes>[^>]*)(?<!/)>\s*
    (?:(?P<opening><(?P=ns)f\b[^>]*?)(?:/>|>(?P<text>[^<]*)</(?P=ns)f>)){}\s*
    (?:<(?P=ns)v\b[^>]*?(?:/>|>(?P<value>[^<]*)</(?P=ns)v>))?\s*</(?P=ns)c>"""
_FORMULA_CELL = re.compile(_CELL.format(""), re.VERBOSE)
_ANY_CELL = re.compile(_CELL.format("?"), re.VERBOSE)
_ATTRIBUTE = re.compile(r"""([\w:]+)=["']([^"']*)["']""")
_KIND_OF_RESULT = re.compile(r"""\s*\b(?:t|vm)=["'][^"']*["']""")
ROW_NUMBER = re.compile(rb'<row [^>]*?\br="(\d+)"')
_ADDRESS = re.compile(r"([A-Z]+)(\d+)")
_AFTER_CALCULATION = re.compile(
    r"<(\w+:|)(?:oleSize|customWorkbookViews|pivotCaches|smartTag|webPublish|fileRecoveryPr|extLst)"
    r"|</(\w+:|)workbook>"
)
_WORKBOOK = "xl/workbook.xml"


@dataclass(frozen=True)
class Error:
    code: str


Value = float | bool | str | Error | None


@dataclass(eq=False, slots=True)
class Formula:
    sheet: str
    address: str
    # Without the equals sign. A cell that shares a formula, or lies in an array, has the first's.
    text: str
    stored: Value
    # The range of an array formula, in its first cell.
    array: str
    match: re.Match[str]

    @property
    def reference(self) -> str:
        return "'{}'!{}".format(self.sheet.replace("'", "''"), self.address)

    @property
    def lies_in_an_array(self) -> bool:
        return not self.match["opening"]

    def xml(self, value: Value, text: str, *, alone: bool = False) -> str:
        """The cell with this result and text. `alone` takes it out of an array or a group."""
        ns, opening, own = self.match.group("ns", "opening", "text")
        if alone:
            opening, own = f"<{ns}f", "replaced"
        own = html.escape(text, quote=False) if own and text else own
        formula = f"{opening}>{own or ''}</{ns}f>" if opening else ""
        attributes = _KIND_OF_RESULT.sub("", self.match["attributes"])
        if value is None:
            return f"<{ns}c {attributes}>{formula}</{ns}c>"
        if isinstance(value, Error):
            kind, written = "e", value.code
        elif isinstance(value, str):
            kind, written = "str", html.escape(value, quote=False).replace("\r", "&#13;")
        else:
            kind, written = "b" if isinstance(value, bool) else "n", repr(float(value))
            written = written.removesuffix(".0")
        return f'<{ns}c {attributes} t="{kind}">{formula}<{ns}v>{written}</{ns}v></{ns}c>'


class WorkbookFile:
    """Raises `UNREADABLE` for a file that is no whole workbook."""

    def __init__(self, file: str | io.BytesIO) -> None:
        self.archive = zipfile.ZipFile(file)
        self._xml = self.archive.read(_WORKBOOK).decode()
        root = ElementTree.fromstring(self._xml)
        relations = ElementTree.fromstring(self.archive.read("xl/_rels/workbook.xml.rels"))
        targets = {relation.get("Id"): relation.attrib["Target"] for relation in relations}
        self.parts: dict[str, str] = {}
        self.hidden_sheets: list[str] = []
        for sheet in root.iterfind("{*}sheets/{*}sheet"):
            [id] = (value for key, value in sheet.items() if key.endswith("}id"))
            self.parts[sheet.attrib["name"]] = posixpath.join("xl", targets[id]).lstrip("/")
            if sheet.get("state", "visible") != "visible":
                self.hidden_sheets.append(sheet.attrib["name"])
        names = root.iterfind("{*}definedNames/{*}definedName")
        self.names = [(name.attrib["name"], name.text or "") for name in names]
        properties = next((one.attrib for one in root.iterfind("{*}workbookPr")), {})
        self.first_year = "1904" if properties.get("date1904") in ("1", "true") else "1900"
        self.calculation = next((one.attrib for one in root.iterfind("{*}calcPr")), {})

    @property
    def sheets_bytes(self) -> int:
        return sum(self.archive.getinfo(part).file_size for part in self.parts.values())

    @property
    def asks_for_calculation(self) -> bool:
        """Libraries that cannot compute set this, and spreadsheet programs do not."""
        return self.calculation.get("fullCalcOnLoad") in ("1", "true")

    def sheets_match(self, pattern: bytes) -> bool:
        return any(re.search(pattern, xml) for sheet in self.parts for xml in self.pieces(sheet))

    def tables(self) -> Iterator[tuple[str, ElementTree.Element]]:
        """Each table's sheet and XML."""
        for sheet, part in self.parts.items():
            folder, name = posixpath.split(part)
            if (relations := f"{folder}/_rels/{name}.rels") in self.archive.namelist():
                for relation in ElementTree.fromstring(self.archive.read(relations)):
                    if relation.attrib["Type"].endswith("/table"):
                        path = posixpath.normpath(posixpath.join(folder, relation.attrib["Target"]))
                        yield sheet, ElementTree.fromstring(self.archive.read(path.lstrip("/")))

    def pieces(self, sheet: str, size: int = 1 << 20) -> Iterator[bytes]:
        """A sheet's XML in pieces that end between rows, in the spelling that Excel uses."""
        with self.archive.open(self.parts[sheet]) as file:
            rest, numbers = file.read(4096), count(1)
            root = re.search(rb"<(\w+:)worksheet", rest)
            prefix = root[1] if root else b""
            while rest:
                xml = rest + (more := file.read(size))
                cut = max(0, xml.rfind(b"<%srow" % prefix)) if more else len(xml)
                xml, rest = xml[:cut], xml[cut:]
                if len(rest) > 64 << 20:
                    raise ValueError("a row of the sheet is longer than 64 MiB")
                if prefix:
                    xml = xml.replace(b"<" + prefix, b"<").replace(b"</" + prefix, b"</")
                if b"='" in xml:
                    xml = re.sub(rb"<[^>]*='[^>]*>", _with_double_quotes, xml)
                if not ROW_NUMBER.search(xml):
                    xml = re.sub(rb"<row\b", lambda _: b'<row r="%d"' % next(numbers), xml)
                yield xml

    def formulas(self) -> list[Formula]:
        return [
            formula
            for sheet, part in self.parts.items()
            for formula in formulas_in(sheet, self.archive.read(part).decode())
        ]

    def rewritten(
        self, formulas: list[Formula], xml_of: Callable[[Formula], str], compression: int
    ) -> bytes:
        """A copy with these cells replaced, which Excel calculates again when it opens it."""
        changed = defaultdict(list)
        for formula in formulas:
            changed[self.parts[formula.sheet]].append(formula)
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as archive:
            for member in self.archive.infolist():
                written = zipfile.ZipInfo(member.filename, member.date_time)
                written.compress_type = compression
                if member.filename == _WORKBOOK:
                    archive.writestr(written, self._asking_for_calculation())
                elif member.filename in changed:
                    archive.writestr(written, "".join(_replaced(changed[member.filename], xml_of)))
                else:
                    with self.archive.open(member) as source, archive.open(written, "w") as target:
                        shutil.copyfileobj(source, target)
        return copy.getvalue()

    def _asking_for_calculation(self) -> str:
        if self.asks_for_calculation:
            return self._xml
        xml = re.sub(r"""\sfullCalcOnLoad=["']\w*["']""", "", self._xml)
        xml, found = re.subn(r"<(?:\w+:)?calcPr\b", r'\g<0> fullCalcOnLoad="1"', xml)
        if found:
            return xml
        return _AFTER_CALCULATION.sub(r'<\1\2calcPr fullCalcOnLoad="1"/>\g<0>', xml, count=1)


UNREADABLE = (zipfile.BadZipFile, ElementTree.ParseError, LookupError, ValueError, EOFError)


def formulas_in(sheet: str, xml: str) -> Iterator[Formula]:
    shared: dict[str, str] = {}
    # The first cell of each array formula, by the places of its other cells.
    arrays: dict[tuple[int, int], Formula] = {}
    has_arrays = 't="array"' in xml
    for match in (_ANY_CELL if has_arrays else _FORMULA_CELL).finditer(xml):
        cell = attributes_of(match["attributes"])
        stored = _stored(cell.get("t"), match["value"])
        if match["opening"]:
            options, text = attributes_of(match["opening"]), html.unescape(match["text"] or "")
            if options.get("t") == "shared":
                text = shared.setdefault(options["si"], text)
            array = options.get("ref", "") if options.get("t") == "array" else ""
            yield (formula := Formula(sheet, cell["r"], text, stored, array, match))
            if ":" in array:
                arrays |= dict.fromkeys(places_in(array), formula)
        elif arrays and (first := arrays.get(place_of(cell["r"]))):
            # XlsxWriter fills an array's other cells with zeros.
            stored = None if first.stored is None else stored
            yield Formula(sheet, cell["r"], first.text, stored, "", match)


def _with_double_quotes(tag: re.Match[bytes]) -> bytes:
    def quoted(value: re.Match[bytes]) -> bytes:
        return b'"%s"' % value[0][1:-1].replace(b'"', b"&quot;")

    return re.sub(rb"""'[^']*'|"[^"]*\"""", quoted, tag[0])


def attributes_of(tag: str) -> dict[str, str]:
    return dict(_ATTRIBUTE.findall(tag))


def place_of(address: str) -> tuple[int, int]:
    """The row and the column, from 1."""
    [(letters, row)] = _ADDRESS.findall(address)
    return int(row), sum((ord(x) - 64) * 26**power for power, x in enumerate(reversed(letters)))


def places_in(area: str) -> list[tuple[int, int]]:
    (top, left), (bottom, right) = (place_of(area.split(":")[end]) for end in (0, -1))
    return [(row, column) for row in range(top, bottom + 1) for column in range(left, right + 1)]


def _stored(kind: str | None, written: str | None) -> Value:
    if not written:
        return "" if kind == "str" else None
    if kind == "e":
        return Error(written)
    if kind == "b":
        return written == "1"
    return float(written) if kind in (None, "n") else html.unescape(written)


def _replaced(formulas: list[Formula], xml_of: Callable[[Formula], str]) -> Iterator[str]:
    xml, done = formulas[0].match.string, 0
    for formula in formulas:
        yield xml[done : formula.match.start()]
        yield xml_of(formula)
        done = formula.match.end()
    yield xml[done:]
