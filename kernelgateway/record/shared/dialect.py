"""The record's queries and rows, in PostgreSQL's terms.

Beside the changes here, `shared_schema.py` adds the function `instr` and the columns `rowid`.
"""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

_CHANGES = (
    (r" INDEXED BY \w+", ""),
    (r"CAST\((\w+) AS BLOB\)", r"\1"),
    (r"CAST\((\w+) AS TEXT\)", r"convert_from(\1, 'UTF8')"),
    # SQLite lowers only ASCII, and so does the collation of our columns.
    (r"lower\(\?\)", 'lower(?::text COLLATE "C")'),
    (r"\?(\d+)", r"$\1"),
)


@functools.lru_cache(1024)
def translate(query: str) -> str:
    for pattern, replacement in _CHANGES:
        query = re.sub(pattern, replacement, query)
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query)


def adapt(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text cannot hold NUL. No stored name has one, so a search finds nothing."""
    return [each.replace("\0", "\x01") if isinstance(each, str) else each for each in values]


def rows_for(cursor: Any) -> Callable[[Sequence[Any]], Any]:
    """psycopg's row factory for rows that behave like SQLite's."""
    return _row_class(tuple(column.name for column in cursor.description or ()))


@functools.lru_cache(256)
def _row_class(names: tuple[str, ...]) -> Callable[[Sequence[Any]], Any]:
    class Row(tuple[Any, ...]):
        def keys(self) -> tuple[str, ...]:
            return names

        def __getitem__(self, key: Any) -> Any:
            return super().__getitem__(names.index(key) if isinstance(key, str) else key)

    return Row
