"""Turns `Sales[amount]` into the cells that it stands for, since the engines misread it."""

import contextlib
import re
from xml.etree.ElementTree import Element

from openpyxl.utils import get_column_letter, quote_sheetname

from kernelgateway_ipython.office.workbook_file import Formula, WorkbookFile, place_of

# In a column's name, an apostrophe escapes the next character.
_COLUMN = r"(?:[^\[\]']|'.)"
_REFERENCE = re.compile(
    rf"""\"[^"]*"|'[^']*'|(?P<table>[^\W\d][\w.]*+(?![(!])|(?=\[))
    (?:\[(?P<inside>(?:{_COLUMN}|\[{_COLUMN}*\])*)\])?""",
    re.VERBOSE,
)
_ITEM = re.compile(rf"\[({_COLUMN}*)\]|([^\[\],:\s][^\[\],:]*)")


class _Table:
    def __init__(self, sheet: str, xml: Element) -> None:
        self.sheet = sheet
        corners = xml.attrib["ref"].split(":")
        (top, left), (bottom, right) = place_of(corners[0]), place_of(corners[-1])
        names = (column.attrib["name"].lower() for column in xml.iterfind("{*}tableColumns/*"))
        self.columns = dict(zip(names, range(left, right + 1), strict=False))
        first = top + int(xml.get("headerRowCount", 1))
        last = bottom - int(xml.get("totalsRowCount", 0))
        self.rows = {
            "#all": range(top, bottom + 1),
            "#headers": range(top, first),
            "#data": range(first, last + 1),
            "#totals": range(last + 1, bottom + 1),
        }

    def holds(self, formula: Formula) -> bool:
        row, column = place_of(formula.address)
        is_inside = row in self.rows["#all"] and column in self.columns.values()
        return formula.sheet == self.sheet and is_inside

    def area(self, inside: str, row: int) -> str:
        """Raises LookupError for a column or a row that the table lacks."""
        found = map("".join, _ITEM.findall(inside)) if inside.startswith("[") else [inside]
        items = [re.sub("'(.)", r"\1", item).lower() for item in found if item]
        columns = [self.columns[item] for item in items if item in self.columns]
        columns = sorted(columns or self.columns.values())
        parts = [item for item in items if item not in self.columns] or ["#data"]
        if parts == ["#this row"] and row in self.rows["#data"]:
            top = bottom = str(row)  # relative, for a formula that other cells share
        else:
            spans = [self.rows[part] for part in parts]
            top, bottom = f"${spans[0][0]}", f"${spans[-1][-1]}"
        first = f"${get_column_letter(columns[0])}{top}"
        last = f"${get_column_letter(columns[-1])}{bottom}"
        return f"{quote_sheetname(self.sheet)}!{first}{'' if last == first else ':' + last}"


class TableReferences:
    def __init__(self, workbook: WorkbookFile) -> None:
        tables = workbook.tables()
        self._tables = {xml.attrib["displayName"].lower(): _Table(s, xml) for s, xml in tables}

    def resolved(self, text: str, formula: Formula) -> str:
        def area(found: re.Match[str]) -> str:
            table = self._tables.get((found["table"] or "").lower())
            if found["table"] == "":  # inside a table, its name may be left out
                table = next((one for one in self._tables.values() if one.holds(formula)), None)
            if table:
                with contextlib.suppress(LookupError):
                    return table.area(found["inside"] or "", place_of(formula.address)[0])
            return found[0]

        return _REFERENCE.sub(area, text) if self._tables else text
