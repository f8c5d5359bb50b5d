"""CSV in which a spreadsheet finds no formula, whoever wrote the text in it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

# Where a formula would begin. In many locales a semicolon starts a new field too.
_BEFORE_A_FORMULA = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Text that would be a formula gets an apostrophe before it. None is an empty field."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_harmless(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _harmless(value: object) -> object:
    return _BEFORE_A_FORMULA.sub("'", value) if isinstance(value, str) else value
