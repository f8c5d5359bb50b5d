import csv
import json
import os
import random
import re
from collections import Counter
from datetime import date
from decimal import Decimal
from itertools import product
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest

from kernelgateway_ipython.tables import TableError, run_operation, summarize

SALES = """\
invoice,country,day,qty,price
A1,France,2024-01-31 09:00,3,0.10
A1,France ,2024-01-31 09:00,3,0.1
A2,Spain,2024-02-01 10:00,-1,20.05
A3,Spain,2024-02-02 11:00,two,5.00
A4,,2024-02-03 12:00,4,
"""


def written(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_total_is_exact_and_accounts_for_every_row(upload, operate):
    upload(SALES)
    result = operate("total", columns=["qty", "Price"], group_by=["country"], output="sums.csv")
    assert result["total"] == "-19.45"
    assert [result[key] for key in ("summed_rows", "empty_rows", "unparseable_rows")] == [3, 1, 1]
    assert result["examples"] == [{"line": 5, "column": "qty", "value": "two"}]
    assert result["groups"][0] == {"key": ["France"], "rows": 2, "total": "0.60"}
    assert written("sums.csv")[1:] == [
        ["France", "2", "0.60"],
        ["", "0", "0"],
        ["Spain", "1", "-20.05"],
    ]


def test_total_keeps_every_digit(upload, operate):
    upload(f"k,n\na,{10**40}.01\nb,0.01\n")
    assert operate("total", columns=["n"])["total"] == f"{10**40}.02"


def test_spellings_that_look_alike_are_kept_apart_and_named(upload, operate):
    upload("k,n\nAcme Inc,1\nACME INC.,2\nＡcme Inc,4\nv1.5,8\nv15,16\nv15 ,32\n")
    note = (
        "In column 'k', these count as different: "
        "'Acme Inc' and 'ACME INC.'; 'Acme Inc' and 'Ａcme Inc'."
    )
    total = operate("total", columns=["n"], group_by=["k"])
    assert (total["group_count"], total["notes"]) == (5, [note])
    for value, matched, notes in [("Acme Inc", 1, [note]), ("v15", 2, [])]:
        found = operate("filter", where=[{"column": "k", "test": "=", "value": value}])
        assert (found["matched_rows"], found["notes"]) == (matched, notes)


def test_two_currencies_are_not_added(upload, operate):
    upload("k,n\na,€5\nb,€6\nc,$7\n")
    result = operate("total", columns=["n"])
    assert (result["total"], result["examples"][0]["value"]) == ("11", "$7")


def test_a_percentage_is_a_hundredth(upload, operate):
    upload("n,rate\n200,19%\n100,7%\n")
    assert operate("total", columns=["n", "rate"])["total"] == "45.00"


def test_a_row_whose_fields_have_shifted_is_reported(upload, operate):
    upload("k,n\na,5\nb,1,234.50\nc,6\n")
    result = operate("total", columns=["n"])
    assert (result["total"], result["examples"]) == (
        "11",
        [{"line": 3, "problem": "too many fields"}],
    )


def test_an_ambiguity_stops_only_the_answers_that_it_affects(upload, operate):
    upload("day;n;qty\n01/02/2024;1.234;1\n03/04/2024;2;2\n")
    assert operate("total", columns=["qty"])["total"] == "3"
    assert operate("duplicates")["extra_copies"] == 0
    with pytest.raises(TableError, match="Set decimal"):
        operate("total", columns=["n"])
    assert operate("total", columns=["n"], decimal=",")["total"] == "1236"
    assert operate("total", columns=["n"], decimal=".")["total"] == "3.234"
    where = [{"column": "day", "test": "<", "value": "2024-02-01"}]
    with pytest.raises(TableError, match="Set date_order"):
        operate("filter", where=where)
    assert operate("filter", where=where, date_order="month_first")["matched_rows"] == 1
    assert operate("filter", where=where, date_order="day_first")["matched_rows"] == 0
    with pytest.raises(TableError, match="Set decimal"):
        operate("convert", output="o.csv", date_order="day_first")
    upload("k;n\na;1.000\na;1\n")
    with pytest.raises(TableError, match="Set decimal"):
        operate("duplicates")


def test_a_total_that_does_not_add_up_may_be_data(upload, operate):
    upload("company,n\nShell,5\nEni,6\nTotal,7\n")
    with pytest.raises(TableError, match="Set totals_rows"):
        operate("total", columns=["n"])
    assert operate("total", columns=["n"], totals_rows="keep")["total"] == "18"
    assert operate("total", columns=["n"], totals_rows="skip")["total"] == "11"


def test_options_override_what_is_detected(upload, operate):
    upload({"A": [["n"], [1]], "B": [["k", 5], ["a", 2], ["b", 3]]}, "t.xlsx")
    assert operate("total", "t.xlsx", sheet="A", columns=["n"])["total"] == "1"
    assert operate("total", "t.xlsx", sheet="B", header_line=1, columns=["5"])["total"] == "5"
    upload("a;b,c\n1;2,3\n")
    assert operate("total", delimiter=",", columns=["c"])["total"] == "3"


def test_duplicates_are_compared_by_value_and_written_with_their_lines(upload, operate):
    upload(SALES)
    result = operate("duplicates", output="twins.csv")
    assert [result[key] for key in ("rows_with_twin", "extra_copies", "distinct_keys")] == [2, 1, 4]
    assert [row[-3:] for row in written("twins.csv")[1:]] == [["2", "2", "2"], ["3", "2", "2"]]
    assert operate("duplicates", columns=["country"])["repeated_keys"] == 2


def test_a_long_file_agrees_with_plain_python(upload, operate):
    rows = [(f"k{n * n % 2503}", Decimal(n % 997) / 4) for n in range(5000)]
    upload("key,n\n" + "".join(f"{key},{n}\n" for key, n in rows))
    counts = Counter(key for key, _ in rows)
    twins = operate("duplicates", columns=["key"], output="twins.csv")
    assert twins["rows_with_twin"] == sum(n for n in counts.values() if n > 1)
    assert all(rows[int(row[3]) - 2][0] == row[0] for row in written("twins.csv")[1:])
    total = operate("total", columns=["n"], group_by=["key"])
    assert Decimal(total["total"]) == sum(n for _, n in rows)
    assert len(total["groups"]) + total["left_out"]["groups"] == len(counts)
    operate("filter", where=[{"column": "n", "test": ">", "value": 240}], output="big.csv")
    assert written("big.csv")[1:] == [[key, str(n)] for key, n in rows if n > 240]


@pytest.mark.parametrize(
    ("column", "test", "value", "invoices", "unparseable"),
    [
        ("price", "=", 0.1, "A1 A1", 0),
        ("price", ">=", "5", "A2 A3", 0),
        ("qty", "<", 0, "A2", 1),
        ("day", "<=", "2024-02-01", "A1 A1 A2", 0),
        ("day", ">", "2024-02-02 11:00", "A4", 0),
        ("country", "!=", "France", "A2 A3 A4", 0),
        ("invoice", "in", ["A2", "A4"], "A2 A4", 0),
        ("country", "contains", "PAI", "A2 A3", 0),
        ("country", "empty", None, "A4", 0),
        ("price", "not_empty", None, "A1 A1 A2 A3", 0),
    ],
)
def test_filter_compares_by_type(upload, operate, column, test, value, invoices, unparseable):
    upload(SALES)
    result = operate("filter", where=[{"column": column, "test": test, "value": value}])
    assert [row[0] for row in result["first_rows"]] == invoices.split()
    assert result["unparseable_rows"] == unparseable


def test_describe_gives_ranges_and_exact_sums(upload, operate):
    upload(SALES)
    price, day = operate("describe", columns=["price", "day"])["columns"]
    assert (price["min"], price["max"], price["sum"]) == ("0.10", "20.05", "25.25")
    assert day["max"] == "2024-02-03 12:00:00"


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_a_converted_file_has_the_same_figures(upload, operate, suffix):
    upload(
        "id;day;n;qty;ok\n007;31.01.2024;-1.234,50;1;TRUE\n008;01.02.2024;0,25;lost;false\n009;;;3;\n"
    )
    assert operate("convert", output=f"o.{suffix}")["unparseable"][0]["column"] == "qty"
    before = operate("describe")["columns"]
    upload(Path(f"o.{suffix}").read_bytes(), f"o.{suffix}")
    after = operate("describe", f"o.{suffix}")["columns"]
    facts = ("name", "type", "empty", "unparseable")
    assert [[c[f] for f in facts] for c in after] == [[c[f] for f in facts] for c in before]
    assert (after[1]["min"], after[2]["sum"]) == ("2024-01-31", "-1234.25")


def test_parquet_gets_exact_types(upload, operate):
    upload("id,day,n\n007,2024-01-31,0.10\n")
    operate("convert", output="o.parquet")
    expected = {"id": "007", "day": date(2024, 1, 31), "n": Decimal("0.10")}
    assert pq.read_table("o.parquet").to_pylist() == [expected]


def test_text_never_becomes_a_formula_and_negative_numbers_stay_numbers(upload, operate):
    texts = ["=1+1", "+A1", "-A1+2", "@SUM(A1)", "\t=1", " =1"]
    upload("=name,n\n" + "".join(f"{text},-5.5\n" for text in texts))
    assert "apostrophe: 7" in operate("convert", output="o.csv")["notes"][0]
    assert written("o.csv") == [["'=name", "n"], *(["'" + text, "-5.5"] for text in texts)]
    operate("convert", output="o.xlsx")
    header, *rows = openpyxl.load_workbook("o.xlsx").active.rows
    assert header[0].data_type == "s"
    assert [(a.data_type, a.value, b.value) for a, b in rows] == [("s", t, -5.5) for t in texts]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "jsonl"])
def test_text_that_is_not_valid_unicode_can_be_written(upload, operate, suffix):
    upload('{"a\\ud800":"x\\udc00\\u001b","b":1e999999}\n', "t.jsonl")
    operate("convert", "t.jsonl", output=f"o.{suffix}")
    assert operate("duplicates", "t.jsonl")["distinct_keys"] == 1
    assert summarize(f"o.{suffix}")["rows"] == 1


def test_a_failed_write_leaves_no_file(upload, operate):
    upload("k,n\n" + "x" * 40_000 + ",1\n")
    with pytest.raises(TableError, match="32767"):
        operate("convert", output="o.xlsx")
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("operation", "arguments", "cause"),
    [
        ("total", {"columns": ["cost"]}, "the columns are 'invoice', 'country'"),
        ("total", {"columns": ["country"]}, "holds no numbers"),
        ("describe", {"input": "u.csv"}, "the inputs are 't.csv'"),
        ("describe", {"encoding": "klingon"}, "unknown encoding"),
        ("describe", {"header_line": 99}, "header_line is 99"),
        ("filter", {"where": [{"column": "qty", "test": ">", "value": "1,5"}]}, "such as 1234.5"),
        ("filter", {"where": [{"column": "day", "test": ">", "value": "1/2/24"}]}, "2024-01-31"),
    ],
)
def test_an_error_names_its_cause(upload, operate, operation, arguments, cause):
    upload(SALES)
    with pytest.raises(TableError, match=cause):
        operate(operation, **arguments)


def test_the_manuals_examples_give_what_it_shows(upload, operate):
    page = (Path(__file__).parents[3] / "docs/tables.md").read_text()
    path = upload(re.search(r"```csv\n(.*?)```", page, re.DOTALL)[1], "sales.csv")
    summary, *blocks = map(json.loads, re.findall(r"```json\n(.*?)```", page, re.DOTALL))
    assert json.loads(json.dumps(summarize(path)).replace(path, "/inputs/sales.csv")) == summary
    assert blocks
    for request, result in zip(blocks[::2], blocks[1::2], strict=True):
        assert operate(**request) == result


def test_a_value_that_the_encoding_cannot_hold_is_not_said_to_be_absent(upload, operate):
    upload("city,n\nKöln,1\n".encode("cp1252"))
    with pytest.raises(TableError, match="set the file's encoding"):
        operate("filter", where=[{"column": "city", "test": "=", "value": "Łódź"}])


def test_times_in_different_zones_are_compared_as_instants(upload, operate):
    upload("at,n\n2024-01-31T23:30:00+01:00,1\n2024-01-31T22:30:00Z,2\n2024-01-31T20:00-05:00,4\n")
    groups = operate("total", columns=["n"], group_by=["at"])["groups"]
    assert [(group["rows"], group["total"]) for group in groups] == [(1, "4"), (2, "3")]
    later = {"column": "at", "test": ">", "value": "2024-02-01T00:00:00+00:00"}
    assert operate("filter", where=[later])["first_rows"] == [["2024-01-31 20:00:00-05:00", "4"]]


def test_numbers_are_found_among_hundreds_of_different_words(upload, operate):
    words = ["".join(letters) for letters in product("bcdfghj", repeat=3)]
    cells = [*words, *(f"{n}.25" for n in range(400))]
    upload("id,n\n" + "".join(f"x,{cell}\n" for cell in cells))
    result = operate("total", columns=["n"], totals_rows="keep")
    assert (result["total"], result["unparseable_rows"]) == ("79900.00", len(words))


def test_each_groups_total_has_the_places_of_its_own_finest_amount(upload, operate):
    upload("k,n\na,1.5\nb,20\na,2.125\nc,\nb,11\n")
    groups = operate("total", columns=["n"], group_by=["k"])["groups"]
    assert [group["total"] for group in groups] == ["31", "3.625", "0"]


def test_a_large_result_is_cut_where_the_releases_cut_it_so_that_it_replays(upload, operate):
    rows = (f"customer {n % 1000},{n}.50\n" for n in range(70_000))
    upload("name,amount\n" + "".join(rows))
    total = operate("total", columns=["amount"], group_by=["name"])
    assert (len(total["groups"]), total["left_out"]) == (240, {"groups": 760})
    operate("convert", output="t.parquet")
    facts = pq.read_metadata("t.parquet")
    sizes = [facts.row_group(n).num_rows for n in range(facts.num_row_groups)]
    assert sizes == [32_768, 32_768, 4464]


def test_a_long_price_beside_no_quantity_is_no_overflow(upload, operate):
    upload("item,qty,price\na,2,\nb,,0.30000000000000004\nc,,1234.5\n")
    assert operate("total", columns=["qty", "price"])["total"] == "0"


@pytest.mark.parametrize("sizes", [(2500,), (2500, 7, 3000), (3, 2500)])
def test_a_subtotal_without_a_label_is_asked_about_however_long_its_group(upload, operate, sizes):
    groups = [random.Random(size).sample(range(10**6), size) for size in sizes]
    rows = ["".join(f"k,{n}\n" for n in group) + f",{sum(group)}\n" for group in groups]
    upload("key,n\n" + "".join(rows) + "".join(f"k,{n * n}\n" for n in range(20, 50)))
    with pytest.raises(TableError, match="Set totals_rows"):
        operate("total", columns=["n"])
    right = sum(map(sum, groups)) + sum(n * n for n in range(20, 50))
    assert operate("total", columns=["n"], totals_rows="skip")["total"] == str(right)


def test_a_row_without_a_key_in_a_long_table_is_not_asked_about(upload, operate):
    amounts = random.Random(1).sample(range(10**6), 3000)
    rows = [f"{'' if n == 2500 else 'k'},{amount}\n" for n, amount in enumerate(amounts)]
    upload("key,n\n" + "".join(rows))
    assert operate("total", columns=["n"])["summed_rows"] == 3000


@pytest.mark.parametrize(
    ("operation", "output", "cause"),
    [
        ("sort", "t.csv", "no operation 'sort'"),
        ("convert", "t.pdf", "output must be a file name"),
        ("convert", "../t.csv", "output must be a file name"),
    ],
)
def test_a_call_that_no_gateway_has_checked_gets_a_clear_error(upload, operation, output, cause):
    upload(SALES)
    with pytest.raises(TableError, match=cause):
        run_operation(operation, json.dumps({"input": "t.csv", "output": output}))
