"""Blank rows, tidy names, and the remarks below a table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from kernelgateway_ipython.tables.source import MAX_COLUMNS, Cell, Row, TableError
from kernelgateway_ipython.tables.values import as_text, kind_of

# "* Estimated", "(1) Revised", "Source: the ledger", or five words and more.
_REMARK = re.compile(r"[*†#©]|[(\[]\w[)\]] |.{1,30}(: |：)|(\S+\s+){4}\S")


def is_filled(cell: Cell) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def is_blank(row: Row) -> bool:
    return not any(map(is_filled, row))


def check_width(width: int) -> None:
    if width > MAX_COLUMNS:
        raise TableError(f"the table has more than {MAX_COLUMNS} columns")


def tidy(text: str) -> str:
    """Text as it is compared: without outer spaces, and with one spelling of accents and spaces."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ").lstrip("\ufeff")
    return text.strip()


def unique_names(header: Sequence[str], width: int) -> list[str]:
    """A distinct, tidy name for each of `width` columns."""
    wanted = list(map(tidy, header))
    wanted += [""] * (width - len(wanted))
    taken, copies = set(wanted), Counter[str]()
    names = []
    for place, name in enumerate(wanted, 1):
        if not name or copies[name]:
            stem = name or "column"
            number = copies[name] + 1 if name else place
            while f"{stem}_{number}" in taken:
                number += 1
            taken.add(f"{stem}_{number}")
            names.append(f"{stem}_{number}")
        else:
            names.append(name)
        copies[name] += 1
    return names


def footer_start(rows: Sequence[Row]) -> int:
    """Where the remarks among a table's last rows begin.

    They are lone texts: after an empty row or a code fence, or else unlike the first column.
    """
    start = end = len(rows)  # the rows before `end` are the table's own
    while end and [kind_of(cell) for cell in rows[end - 1] if is_filled(cell)] in ([], ["text"]):
        end -= 1
        if is_blank(rows[end]) or as_text(rows[end][0]).strip() == "```":
            start = end
    place = min(
        (n for row in rows[:end] for n, cell in enumerate(row) if is_filled(cell)), default=0
    )
    keys = [row[place] if place < len(row) else "" for row in rows]
    if not end or any(map(_is_remark, keys[:end])):
        return start
    return next((n for n in range(end, start) if _is_remark(keys[n])), start)


def _is_remark(cell: Cell) -> bool:
    return kind_of(cell) == "text" and bool(_REMARK.match(as_text(cell).strip()))
