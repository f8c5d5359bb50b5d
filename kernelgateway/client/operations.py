"""The arguments of the fixed operations, for type checkers. The gateway validates them."""

from collections.abc import Sequence
from typing import Literal, NotRequired, Required, TypedDict

OperationName = Literal["describe", "total", "duplicates", "filter", "convert"]
Value = str | bool | int | float


class Condition(TypedDict):
    column: str
    test: Literal["=", "!=", "<", "<=", ">", ">=", "in", "contains", "empty", "not_empty"]
    value: NotRequired[Value | Sequence[Value]]


class Arguments(TypedDict, total=False):
    input: Required[str]
    columns: list[str]
    group_by: list[str]
    where: list[Condition]
    output: str
    sheet: str
    encoding: str
    delimiter: Literal[",", ";", "\t", "|"]
    header_line: int
    decimal: Literal[".", ","]
    date_order: Literal["day_first", "month_first"]
    totals_rows: Literal["skip", "keep"]
