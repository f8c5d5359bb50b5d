"""Fixed operations on an uploaded table, and the cell that runs each. These models are public."""

from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    WithJsonSchema,
    model_validator,
)
from pydantic.config import JsonValue

_NAME_PART = r"[^/\\\x00-\x1f\x7f]"
# Any name but . and ..
_PATH_PART = rf"(?:\.?[^./\\\x00-\x1f\x7f]|\.\.{_NAME_PART}){_NAME_PART}*"
_INPUT_NAME = rf"^{_PATH_PART}(?:/{_PATH_PART})*$"
_OUTPUT_NAME = rf"^{_NAME_PART}+\.(csv|xlsx|parquet|jsonl)$"
_OUTPUT_FORMATS = "The ending chooses the format: .csv, .xlsx, .parquet or .jsonl."

ColumnName = Annotated[str, Field(min_length=1, max_length=1000)]
_Columns = Annotated[list[ColumnName], Field(max_length=200)]
OutputName = Annotated[str, Field(max_length=200, pattern=_OUTPUT_NAME)]
Value = (
    Annotated[str, Field(max_length=1000)]
    | bool
    # Model APIs refuse a whole request over a bound that does not fit 64 bits.
    | Annotated[int, Field(gt=-(10**38), lt=10**38), WithJsonSchema({"type": "integer"})]
    | FiniteFloat
)
# In JSON Schema, 2.0 is an integer too.
_Count = Annotated[
    int,
    Field(ge=0, le=1_000_000),
    BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n),
]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class _OnTable(_Strict):
    input: str = Field(
        max_length=1024,
        pattern=_INPUT_NAME,
        description="The path under /inputs of a CSV, TSV, workbook, Parquet or JSON Lines file.",
    )
    sheet: str | None = Field(
        default=None,
        max_length=255,
        description="The sheet of a workbook. By default, the first visible one with a table.",
    )
    table: _Count | None = Field(
        default=None, description="Which of several tables on a sheet, from 1, or 0 for all as one."
    )
    encoding: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9_-]{1,40}$",
        description="The encoding of a text file, such as cp1250. Detected by default.",
    )
    delimiter: Literal[",", ";", "\t", "|"] | None = Field(
        default=None, description="What separates the fields of a text file. Detected by default."
    )
    header_line: _Count | None = Field(
        default=None,
        description="The line with the column names, from 1, or 0 for none. Detected by default.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None,
        description="The decimal mark. Needed only where the file leaves it open, as 1.234 does.",
    )
    date_order: Literal["day_first", "month_first"] | None = Field(
        default=None,
        description="Needed only where the file leaves it open, as 01/02/2024 does.",
    )
    first_year: Annotated[_Count, Field(ge=1000, le=9000)] | None = Field(
        default=None, description="The earliest year that two digits may mean, such as 1930."
    )
    hidden: Literal["skip", "keep"] | None = Field(
        default=None, description="Whether a sheet's hidden rows and columns are data."
    )
    merged_numbers: Literal["once", "repeat"] | None = Field(
        default=None, description="Whether a number that is merged over rows counts in each."
    )
    totals_rows: Literal["skip", "keep"] | None = Field(
        default=None,
        description="Whether rows labelled Total or Subtotal are data. "
        "Not needed for one last row that holds the sum of the others.",
    )


class Describe(_OnTable):
    """Count the rows, and give each column's type, range, exact sum and unparseable values."""

    operation: Literal["describe"]
    columns: _Columns = Field(default=[], description="The columns to describe. By default, all.")


class Total(_OnTable):
    """Sum a column, or the product of several, in exact decimal arithmetic."""

    operation: Literal["total"]
    columns: list[ColumnName] = Field(
        min_length=1,
        max_length=8,
        description='The column to sum. Several are multiplied first: ["Quantity", "UnitPrice"].',
    )
    group_by: list[ColumnName] = Field(
        default=[], max_length=8, description="Also give a total for each value of these columns."
    )
    output: OutputName | None = Field(
        default=None, description=f"A file to write all the totals to. {_OUTPUT_FORMATS}"
    )


class Duplicates(_OnTable):
    """Count the rows that have a twin, the extra copies among them, and the distinct keys."""

    operation: Literal["duplicates"]
    columns: _Columns = Field(default=[], description="The key columns. By default, the whole row.")
    output: OutputName | None = Field(
        default=None,
        description=f"A file for every row that has a twin, with its line. {_OUTPUT_FORMATS}",
    )


_ONE_VALUE: JsonValue = {"anyOf": [{"type": "string"}, {"type": "number"}, {"type": "boolean"}]}
# What Condition's validator demands, in the words of JSON Schema.
_VALUE_FITS_TEST: list[JsonValue] = [
    {"properties": {"test": {"enum": ["empty", "not_empty"]}, "value": {"type": "null"}}},
    {
        "properties": {"test": {"const": "in"}, "value": {"type": "array", "items": _ONE_VALUE}},
        "required": ["value"],
    },
    {
        "properties": {
            "test": {"enum": ["=", "!=", "<", "<=", ">", ">=", "contains"]},
            "value": _ONE_VALUE,
        },
        "required": ["value"],
    },
]


class Condition(_Strict):
    """A test of one column. Numbers and dates are compared as such, and text exactly."""

    model_config = ConfigDict(json_schema_extra={"anyOf": _VALUE_FITS_TEST})

    column: ColumnName = Field(description="The column to test.")
    test: Literal["=", "!=", "<", "<=", ">", ">=", "in", "contains", "empty", "not_empty"] = Field(
        description="`contains` looks for text and ignores case."
    )
    value: Value | Annotated[list[Value], Field(min_length=1, max_length=500)] | None = Field(
        default=None,
        description="A number as 1234.5, a date as 2024-01-31, text, or a boolean. "
        "A list of them for `in`; nothing for `empty` and `not_empty`.",
    )

    @model_validator(mode="after")
    def _value_fits_test(self) -> Self:
        if self.test in ("empty", "not_empty"):
            if self.value is not None:
                raise ValueError(f"the test {self.test!r} takes no value")
        elif self.value is None:
            raise ValueError(f"the test {self.test!r} needs a value")
        elif isinstance(self.value, list) != (self.test == "in"):
            raise ValueError("the test 'in' takes a list of values, and the others take one value")
        return self


class Filter(_OnTable):
    """Count the rows that meet every condition, show the first, and write them all to a file."""

    operation: Literal["filter"]
    where: list[Condition] = Field(
        min_length=1, max_length=20, description="The conditions. A row must meet all of them."
    )
    columns: _Columns = Field(default=[], description="The columns to keep. By default, all.")
    output: OutputName | None = Field(
        default=None, description=f"A file to write the rows to. {_OUTPUT_FORMATS}"
    )


class Convert(_OnTable):
    """Write the table in another format, with plain numbers and ISO dates."""

    operation: Literal["convert"]
    output: OutputName = Field(description=f"The file to write. {_OUTPUT_FORMATS}")
    columns: _Columns = Field(default=[], description="The columns to keep. By default, all.")


Operation = Annotated[
    Describe | Total | Duplicates | Filter | Convert, Field(discriminator="operation")
]


def code_for(operation: Operation) -> str:
    """The cell that runs `operation`. All that the caller chose is inside one string literal."""
    arguments = operation.model_dump_json(exclude={"operation"}, exclude_defaults=True)
    return (
        "from kernelgateway_ipython.tables import run_operation\n"
        f"run_operation({operation.operation!r}, {arguments!r})"
    )
