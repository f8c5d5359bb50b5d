import json

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.files.summaries import MAX_BYTES, changes, checked

AMOUNT = {"name": "amount", "type": "decimal", "number_format": {"decimal": "."}, "unparseable": 0}
DAY = {"name": "day", "type": "date", "date_format": "%d/%m/%Y"}
SUMMARY = {
    "format": "csv",
    "encoding": "utf-8",
    "delimiter": ",",
    "header_line": 1,
    "rows": 3,
    "columns": [AMOUNT, DAY],
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a\ud800\x1b"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def sent(**fields):
    return json.dumps(SUMMARY | fields).encode()


def test_a_summary_an_error_and_null_pass():
    assert checked(sent()) == SUMMARY
    assert checked(b'{"error": "the file is empty"}') == {"error": "the file is empty"}
    assert checked(b"null") is None


def test_unknown_fields_are_dropped():
    assert checked(sent(verified=[[[True]]])) == SUMMARY


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"\xff",
        b"[]",
        b"[" * 50_000,
        b"1" * 50_000,
        b'{"error": 5}',
        json.dumps({"error": "\ud800" * 9000}).encode(),
        sent(rows=2**53),
        sent(rows=-1),
        sent(rows=True),
        sent(rows=float("nan")),
        sent(read="\ud800"),
        sent(columns=[{"name": "a"}]),
        sent(notes=["x" * MAX_BYTES]),
    ],
    ids=range(14),
)
def test_anything_else_becomes_a_short_error(raw):
    result = checked(raw)
    assert list(result) == ["error"]
    assert len(rfc8785.dumps(result)) < 1500


@given(st.sampled_from([*SUMMARY, "error", "left_out", "notes"]), JSON)
def test_whatever_a_sandbox_sends_can_be_recorded_and_compared(key, value):
    result = checked(sent(**{key: value}))
    assert json.loads(rfc8785.dumps(result)) == result
    assert all(line.isprintable() for line in changes(SUMMARY, SUMMARY | {key: value}))


def test_more_rows_are_no_change():
    assert changes(SUMMARY, SUMMARY | {"rows": 900}) == changes(None, None) == []


def amount(**fields):
    return {"columns": [AMOUNT | fields, DAY]}


@pytest.mark.parametrize(
    ("fields", "sentence"),
    [
        ({"delimiter": ";"}, "The delimiter changed from ',' to ';'."),
        ({"encoding": "cp1252"}, "The encoding changed from 'utf-8' to 'cp1252'."),
        ({"header_line": 3}, "The header was on line 1, and is now on line 3."),
        ({"rows": 0}, "The new file has no rows."),
        ({"notes": ["Skipped totals: line 5."]}, "The file now has a totals row."),
        ({"features": ["totals"], "notes": ["Other words."]}, "The file now has a totals row."),
        ({"ambiguities": ["1.234"]}, "The new file is ambiguous: 1.234"),
        ({"columns": [AMOUNT]}, "Column 'day' is gone."),
        ({"columns": [AMOUNT, DAY, DAY | {"name": "due"}]}, "Column 'due' is new."),
        ({"columns": [DAY, AMOUNT]}, "The columns are in another order."),
        (amount(type="text"), "Column 'amount' changed from decimal to text."),
        (
            amount(number_format={"decimal": ","}),
            "Column 'amount' had plain numbers, and now has numbers with a decimal comma.",
        ),
        (
            amount(unparseable=1, examples=[{"line": 4, "value": "n/a"}]),
            "Column 'amount' has 1 unparseable value, and had 0: 'n/a' on line 4.",
        ),
        (
            {"columns": [AMOUNT, DAY | {"date_format": "%m/%d/%Y"}]},
            "The dates in column 'day' changed from '%d/%m/%Y' to '%m/%d/%Y'.",
        ),
    ],
)
def test_a_change_is_one_plain_sentence(fields, sentence):
    assert changes(SUMMARY, SUMMARY | fields) == [sentence]


def test_files_that_cannot_be_compared_are_not_called_equal():
    assert "new file is not a table" in changes(SUMMARY, None)[0]
    assert (
        "recorded file could not be read (too slow)" in changes({"error": "too slow"}, SUMMARY)[0]
    )
