"""Checks, cleans and caps the table that a kernel sends with a DataFrame."""

from typing import Any

from kernelgateway.outputs.redaction import Redactor
from kernelgateway.outputs.text import JSON_BYTES, JsonCleaner
from kernelgateway.results import Table

_MOST_VALUES = 2500
_MOST_COLUMNS = 100
_LARGEST_COUNT = 2**53 - 1


def checked_table(content: dict[str, Any], redactor: Redactor) -> Table | None:
    """None if it is malformed. No value is cut: the table ends before a row that does not fit."""
    names, types, given = (content.get(key) for key in ("columns", "types", "rows"))
    if not (isinstance(names, list) and isinstance(given, list) and len(names) <= _MOST_COLUMNS):
        return None
    width = len(names)
    given = given[: _MOST_VALUES // max(width, 1)]
    bounds = {
        "index_columns": (0, width),
        "total_rows": (len(given), _LARGEST_COUNT),
        "total_columns": (width, _LARGEST_COUNT),
    }
    counts = {key: content.get(key) for key in bounds}
    if not (
        all(
            type(n := counts[key]) is int and low <= n <= high
            for key, (low, high) in bounds.items()
        )
        and all(_is_row(heading, width, (str,)) for heading in (names, types))
        and all(_is_row(row, width, (str, int, float, type(None))) for row in given)
    ):
        return None

    cleaner = JsonCleaner(redactor, JSON_BYTES)
    headings = {"columns": cleaner.clean(names), "types": cleaner.clean(types)}
    if cleaner.cut:
        return None
    rows = []
    for row in given:
        # Some secrets are known only by their column's name.
        cleaned = [cleaner.clean(value, key=name) for name, value in zip(names, row, strict=True)]
        if cleaner.cut:
            break
        rows.append(cleaned)
    return Table.model_validate({**headings, **counts, "rows": rows})


def _is_row(row: object, width: int, kinds: tuple[type, ...]) -> bool:
    return isinstance(row, list) and len(row) == width and all(isinstance(v, kinds) for v in row)
