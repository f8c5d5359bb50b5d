"""The kernel's half makes a table of a DataFrame, and the gateway's half trusts none of it."""

import json
import re
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

from kernelgateway_ipython.kernel.value_table import table_of
from tests.outputs.cells import Cell

SMALL = json.loads(table_of(pd.DataFrame({"a": [1]}), 1 << 20))


def result_with(content, **options):
    cell = Cell(**options).display("a frame", "execute_result")
    cell.message("table", content)
    return cell.end()


def table(frame, **options):
    return result_with(json.loads(table_of(frame, 1 << 20)), **options).table


def test_the_manuals_example():
    manual = (Path(__file__).parents[2] / "docs/results.md").read_text()
    code, shown = re.search(r"For `(pd\.Data.*?)`:\s+```json(.*?)```", manual, re.DOTALL).groups()
    assert table(eval(code)).model_dump() == json.loads(shown)


def test_values_are_plain_and_exact():
    frame = pd.DataFrame(
        {
            "float": [0.1, None],
            "int": pd.array([2**60 + 1, None], "Int64"),
            "time": pd.to_datetime(["2024-01-31", None]),
            "other": [Decimal("1.10"), [1]],
            "more": [True, float("inf")],
        }
    )
    assert table(frame).rows == [
        [0.1, str(2**60 + 1), "2024-01-31T00:00:00", "1.10", True],
        [None, None, None, "[1]", "Infinity"],
    ]


def test_groups_and_repeated_names_are_kept():
    sales = pd.DataFrame({"city": ["a", "a"], "year": [1, 2], "n": [3, 4]})
    found = table(sales.groupby(["city", "year"]).agg({"n": ["sum", "max"]}))
    assert (found.columns, found.index_columns) == (["city", "year", "n sum", "n max"], 2)
    assert found.rows == [["a", 1, 3, 3], ["a", 2, 4, 4]]
    assert table(sales[["n", "n"]]).rows == [[3, 3], [4, 4]]
    assert table(pd.DataFrame()).rows == []


def test_a_large_frame_gives_its_first_whole_rows_and_its_true_size():
    wide = table(pd.DataFrame(0, range(5000), range(300)))
    assert (len(wide.rows), len(wide.columns)) == (25, 100)
    assert (wide.total_rows, wide.total_columns) == (5000, 300)
    assert table(pd.DataFrame({"a": ["x" * 60_000] * 3})).rows == [["x" * 60_000]]


def test_the_gateway_applies_the_caps_itself():
    many = result_with(SMALL | {"rows": [[1]] * 9000, "total_rows": 9000}).table
    long = result_with(SMALL | {"rows": [["x" * 70_000]] * 9, "total_rows": 9}).table
    assert (len(many.rows), long.rows) == (2500, [["x" * 70_000]])


def test_labels_and_values_are_cleaned_and_masked():
    frame = pd.DataFrame({"EMP-1\x1b[0m": ["\u202eEMP-2"], "secret_access_key": ["a" * 40]})
    found = table(frame, redact=[r"EMP-\d"])
    assert (found.columns[0], found.rows) == ("[redacted]", [["\\u202e[redacted]", "[redacted]"]])


@pytest.mark.parametrize(
    "fault",
    [
        {"rows": [[1, 2]]},
        {"rows": [[[1]]]},
        {"rows": None},
        {"types": [1]},
        {"total_rows": 0},
        {"total_rows": 1 << 60},
        {"index_columns": True},
        {"columns": ["x" * 200_000]},
    ],
)
def test_a_malformed_table_is_dropped_and_the_value_stays(fault):
    result = result_with(SMALL | fault)
    assert (result.table, result.value) == (None, "a frame")
    assert [notice.code for notice in result.notices] == ["output_invalid"]


def test_a_table_belongs_to_the_last_value_only():
    cell = Cell().display("a frame", "execute_result")
    cell.message("table", SMALL)
    assert cell.display("1", "execute_result").end().table is None
    assert table_of(pd.Series([1]), 1 << 20) is None
