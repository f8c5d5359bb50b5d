import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from kernelgateway.policy.operations import Operation, Total, code_for

OPERATION = TypeAdapter(Operation)


@given(st.text(min_size=1, max_size=30) | st.sampled_from(["')\nimport os #", "\\", "\n!ls"]))
def test_arguments_reach_the_cell_as_one_string_literal(name):
    _, statement = ast.parse(code_for(Total(operation="total", input="a.csv", columns=[name]))).body
    operation, arguments = map(ast.literal_eval, statement.value.args)
    assert (operation, json.loads(arguments)) == ("total", {"input": "a.csv", "columns": [name]})


def where(**condition):
    return {"operation": "filter", "where": [{"column": "a", **condition}]}


@pytest.mark.parametrize("value", [0, False, "", 1.5, 10**20])
def test_a_value_keeps_its_type(value):
    code = code_for(OPERATION.validate_python({"input": "a.csv", **where(test="=", value=value)}))
    sent = json.loads(ast.parse(code).body[1].value.args[1].value)["where"][0]["value"]
    assert (sent, type(sent)) == (value, type(value))


@pytest.mark.parametrize(
    "wrong",
    [
        {"operation": "run"},
        {"code": "1"},
        {"input": "../a.csv"},
        {"input": "a.csv\n"},
        {"header_line": "1"},
        {"columns": ["a"] * 201},
        {"columns": ["\ud800"]},
        {"operation": "total", "columns": []},
        {"operation": "convert", "output": "a.html"},
        {"operation": "convert", "output": "/tmp/a.csv"},
        where(test="="),
        where(test="=", value=[1]),
        where(test="=", value=float("nan")),
        where(test="in", value=1),
        where(test="empty", value=1),
    ],
    ids=ascii,
)
def test_a_malformed_request_is_refused(wrong):
    request = {"operation": "describe", "input": "a.csv"}
    OPERATION.validate_python(request)
    with pytest.raises(ValidationError):
        OPERATION.validate_python(request | wrong)


def test_the_schema_explains_every_field():
    for model in OPERATION.json_schema()["$defs"].values():
        assert model["description"]
        for name, field in model["properties"].items():
            assert name == "operation" or field["description"]
