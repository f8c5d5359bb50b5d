import csv
import gzip
import io
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernelgateway.files.summaries import changes, checked, unfinished
from kernelgateway.results import Input
from kernelgateway.wording.description import describe_inputs
from kernelgateway_ipython.tables import TableError, read_table, summarize

HEADER = ["id", "customer", "day", "amount", "qty"]
ROWS = [
    ["001", "Café Müller", "2024-01-15", "1234.50", "3"],
    ["002", 'Smith, "J"\nand sons', "2024-02-03", "-20.25", "1200"],
    ["010", "NA", "2024-03-28", "15000.75", "7"],
]


def saved(delimiter=",", end="\n", above=(), below=(), header=HEADER, quoting=0, **columns):
    rows = [
        [columns[n][i] if n in columns else r[HEADER.index(n)] for n in HEADER]
        for i, r in enumerate(ROWS)
    ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=end, quoting=quoting)
    writer.writerows([*above, header, *rows, *below])
    return text.getvalue()


PANDAS_READS = {
    "clean": saved(),
    "bom": saved().encode("utf-8-sig"),
    "utf-16": saved("\t", "\r\n").encode("utf-16"),
    "utf-16 without bom": saved().encode("utf-16-be"),
    "windows-1252": saved(";").encode("cp1252"),
    "pipes": saved("|"),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "decimal commas": saved(";", amount=["1234,50", "-20,25", "15000,75"]),
    "thousands commas": saved(amount=["1,234.50", "-20.25", "15,000.75"], qty=["3", "1,200", "7"]),
    "thousands points": saved(
        ";", amount=["1.234,50", "-20,25", "15.000,75"], qty=["3", "1.200", "7"]
    ),
    "thousands apostrophes": saved(amount=["1'234.50", "-20.25", "15'000.75"]),
    "title": saved(above=[["Sales, first quarter"], []]),
    "padded title": saved(above=[["Sales", "", "", "", ""], [""] * 5]),
    "export details": saved(above=[["Exported", "2024-04-01"], ["By", "Kim"]]),
    "group names": saved(above=[["Who", "", "What", "", ""]]),
    "sep line": "sep=;\n" + saved(";"),
    "empty rows": saved(below=[[], [""] * 5, []]),
    "spaces in names": saved(header=[name + " " for name in HEADER]),
    "day first": saved(day=["15.01.2024", "03.02.2024", "28.03.2024"]),
    "month first": saved(day=["1/15/24", "2/3/24", "3/28/24"]),
    "month names": saved(day=["15 Jan 2024", "3 Feb 2024", "28 Mar 2024"]),
}
OTHER_FORMS = {
    "no-break spaces": saved(";", amount=["1\xa0234,50", "−20,25", "15\u202f000,75"]),
    "accountant": saved(amount=["$1,234.50", "($20.25)", "$15,000.75"]),
    "trailing minus": saved(amount=["1234.50 EUR", "20.25- EUR", "１５０００．７５"]),
    "totals row": saved(below=[["Total", "", "", "16215.00", "1210"]]),
    "remarks": saved(below=[[], ["Source: the ledger"]]),
    "fence": "```csv\n" + saved() + "```\n",
    "units row": saved(above=[HEADER], header=["", "", "", "EUR", "pcs"]),
    "mixed dates": saved(day=["2024-01-15", "Feb 3, 2024", "28/03/2024"]),
}


def read(summary):
    return eval(summary["read"], {"pd": pd})


def column(summary, name):
    return next(each for each in summary["columns"] if each["name"] == name)


def assert_same_as_clean(summary):
    types = [(each["name"], each["type"], each["unparseable"]) for each in summary["columns"]]
    assert types == list(
        zip(HEADER, ["text", "text", "date", "decimal", "integer"], [0] * 5, strict=True)
    )
    assert (summary["rows"], summary["ambiguities"]) == (3, [])
    assert checked(json.dumps(summary).encode()) == summary
    frame = read(summary)
    assert list(frame) == HEADER
    assert list(frame["id"]) == ["001", "002", "010"]
    assert list(frame["customer"]) == [row[1] for row in ROWS]
    assert list(pd.to_datetime(frame["day"]).dt.strftime("%F")) == [row[2] for row in ROWS]
    assert (frame["amount"].sum(), frame["qty"].sum()) == (16215, 1210)


@pytest.mark.parametrize("form", PANDAS_READS | OTHER_FORMS)
def test_a_file_as_people_save_it_gives_the_figures_of_a_clean_one(upload, operate, form):
    summary = summarize(upload((PANDAS_READS | OTHER_FORMS)[form]))
    assert_same_as_clean(summary)
    assert summary["read"].startswith("pd.read_csv(") == (form in PANDAS_READS)
    assert Decimal(operate("total", columns=["amount", "qty"])["total"]) == Decimal("84408.75")


TYPED = [[i, c, date.fromisoformat(d), float(a), int(q)] for i, c, d, a, q in ROWS]


@pytest.mark.parametrize(
    "sheets",
    [
        {"Data": [HEADER, *TYPED]},
        {"Data": [HEADER, *ROWS]},
        {"Notes": [["Read me"]], "Data": [["Sales"], [], HEADER, TYPED[0], [], *TYPED[1:]]},
        {"Data": [[], *([None, *row] for row in [HEADER, *TYPED])]},
        {"Data": [HEADER, *TYPED, ["Total", None, None, "=SUM(D2:D4)"]]},
    ],
    ids=["clean", "stored as text", "later sheet with a title", "offset", "totals"],
)
def test_a_workbook_gives_the_same_figures(upload, sheets):
    summary = summarize(upload(sheets, "t.xlsx"))
    assert_same_as_clean(summary)
    assert summary["sheet"] == "Data"
    assert ("'Notes'" in " ".join(summary["notes"])) == ("Notes" in sheets)


@pytest.mark.parametrize("kind", ["xls", "xlsb", "ods"])
def test_other_kinds_of_workbook_give_the_same_figures(upload, operate, kind):
    content = (Path(__file__).parent / f"exports/sales.{kind}").read_bytes()
    summary = summarize(upload(content, name := f"2024/t.{kind}"))
    assert_same_as_clean(summary)
    assert [summary[key] for key in ("format", "sheet", "header_line")] == [kind, "Data", 4]
    assert summary["read"].startswith("pd.read_excel(") and "other_sheets" in summary["features"]
    assert Decimal(operate("total", name, columns=["amount"])["total"]) == 16215
    assert operate("describe", name, sheet="Notes")["columns"][0]["name"] == "Read me"
    assert summarize(upload(content, "misnamed.xlsx"))["format"] == kind
    with pytest.raises(TableError, match="not a readable"):
        summarize(upload(content[: len(content) // 2], name))


@pytest.mark.parametrize("name", ["t.csv.gz", "T.CSV.GZ", "t.txt.gz", "misnamed.csv"])
def test_a_packed_file_gives_the_same_figures(upload, operate, name):
    summary = summarize(upload(gzip.compress(saved(";").encode("cp1252")), name))
    assert_same_as_clean(summary)
    assert summary["compression"] == "gzip"
    assert Decimal(operate("total", name, columns=["amount"])["total"]) == 16215


def test_a_file_that_a_browser_has_unpacked_is_read_in_spite_of_its_name(upload):
    assert_same_as_clean(summarize(upload(saved(), "t.csv.gz")))


def test_parquet_and_json_lines_give_the_same_figures(upload):
    records = [dict(zip(HEADER, row, strict=True)) for row in TYPED]
    path = upload(b"", "t.parquet")
    pq.write_table(pa.Table.from_pylist(records), path)
    assert_same_as_clean(summarize(path))
    lines = "\n\n".join(json.dumps(record, default=str) for record in records)
    assert_same_as_clean(summarize(upload(lines, "t.jsonl")))


def test_a_key_that_first_comes_late_is_a_column(upload):
    summary = summarize(upload('{"a":1}\n' * 3000 + '{"b":{"c":[1]},"a":1.234}\n', "t.jsonl"))
    assert column(summary, "b") == {"name": "b", "type": "text", "empty": 3000, "unparseable": 0}
    assert (column(summary, "a")["type"], summary["ambiguities"]) == ("decimal", [])


@pytest.mark.parametrize("gap", [[None, None, None], ["c", None, None]], ids=["row", "cells"])
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_gap_makes_no_floats_of_whole_numbers_and_booleans(upload, name, gap):
    rows = [["k", "n", "paid"], ["a", 1, True], gap, ["b", 2, False]]
    text = "".join(",".join("" if v is None else str(v) for v in row) + "\n" for row in rows)
    frame = read(summarize(upload(text if name == "t.csv" else {"S": rows}, name)))
    assert (frame["n"].dtype, frame["paid"].dtype) == ("Int64", "boolean")
    assert (frame["n"].sum(), list(frame["paid"].dropna())) == (3, [True, False])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("12,34,567.5", 1234567.5),
        ("1 23,456,789", "1 23,456,789"),
        ("2024.1.29", datetime(2024, 1, 29)),
        ("March 5, 2024, 12:30 AM", datetime(2024, 3, 5, 0, 30)),
        ("31.01.24 0:00", datetime(2024, 1, 31)),
        ("31.01.2024 24:61", "31.01.2024 24:61"),
        ("1.2.10", "1.2.10"),
    ],
)
def test_a_rare_spelling_gives_its_value_or_stays_text(upload, text, value):
    summary = summarize(upload(f"k;v\nx;{text}\n"))
    examples = column(summary, "v").get("examples")
    assert (examples[0]["value"] if examples else read(summary)["v"][0]) == value


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_long_number_beside_a_gap_keeps_every_digit(upload, name):
    long = 12345678901234567
    records = [{"k": "a", "n": long}, {"k": "b", "n": None}]
    text = f'k,n\na,"{long:,}"\nb,\n' if name == "t.csv" else "\n".join(map(json.dumps, records))
    path = upload(text, name)
    if name == "t.parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    assert int(read(summarize(path))["n"][0]) == long


def test_keys_that_look_like_numbers_stay_names(upload):
    assert list(read(summarize(upload('{"2023":1,"2024":2}\n', "t.jsonl")))) == ["2023", "2024"]


def test_a_line_break_inside_quotes_stays_as_it_is(upload):
    path = upload('k,n\r\n"a\r\nb",1\r\n"c\nd",2\r\n')
    assert list(read(summarize(path))["k"]) == list(read_table(path)["k"]) == ["a\r\nb", "c\nd"]


def test_a_formula_without_a_result_is_noted(upload):
    summary = summarize(upload({"S": [["a", "b"], [1, "=A2*2"], [2, 4]]}, "t.xlsx"))
    assert "no saved result" in summary["notes"][0]


@pytest.mark.parametrize(
    ("values", "option"),
    [
        (["01/02/2024", "03/04/2024"], "date_order"),
        (["13/02/2024", "02/13/2024"], "date_order"),
        (["1.234", "12"], "decimal"),
        (["1,234", "12"], "decimal"),
        (["1,5", "2.5"], "decimal"),
    ],
)
def test_an_ambiguous_column_is_named_and_read_as_text(upload, values, option):
    summary = summarize(upload("k;v\n" + "".join(f"x;{value}\n" for value in values)))
    (ambiguity,) = summary["ambiguities"]
    assert all(part in ambiguity for part in ("'v'", values[0], "line 2", option))
    assert list(read(summary)["v"]) == values


def test_a_value_far_down_settles_an_ambiguity(upload):
    summary = summarize(upload("d;n\n" + "01/02/2024;1.234\n" * 5000 + "13/02/2024;0,5\n"))
    frame = read(summary)
    assert (frame["d"][0], frame["n"][0], summary["ambiguities"]) == (
        datetime(2024, 2, 1),
        1234,
        [],
    )


def test_unparseable_values_are_counted_with_their_lines(upload):
    text = 'k,n,d\n"a\nb",1,2024-01-31\nc,about 5,2024-02-30\nd,#REF!,2024-03-01\ne,4,\n'
    summary = summarize(upload(text))
    assert column(summary, "n")["examples"] == [
        {"line": 4, "value": "about 5"},
        {"line": 5, "value": "#REF!"},
    ]
    assert [column(summary, "d")[key] for key in ("empty", "unparseable")] == [1, 1]
    assert (read(summary)["n"].sum(), read(summary)["d"].count()) == (5, 2)


@pytest.mark.parametrize(
    "values", [["536365", "536366", "C536379"], ["7", "08123"], ["1" * 25, "2"], ["+4930123456"]]
)
def test_identifiers_stay_text(upload, values):
    summary = summarize(upload("k,v\n" + "".join(f"x,{value}\n" for value in values)))
    assert list(read(summary)["v"]) == values


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1,a\n2,b\n", ["column_1", "column_2"], 2),
        ("region,2023,2024\nnorth,5,6\nsouth,7,8\n", ["region", "2023", "2024"], 2),
        (",a,b\n0,x,1\n1,y,2\n", ["column_1", "a", "b"], 2),
        ("a,a,a_2\n1,2,3\n", ["a", "a_3", "a_2"], 1),
        ("a,b,\n1,2,\n3,4,\n", ["a", "b"], 2),
        ("a,b\n1,2,\n3,4,\n", ["a", "b"], 2),
        ("a,b\n", ["a", "b"], 0),
        ("# Sales\n# by Kim, in May\nk,n\na,1\nb,2\n", ["k", "n"], 2),
        ("# x,y\n1,2\n3,4\n", ["# x", "y"], 2),
        ("#,name\n1,Al\n2,Bo\n", ["#", "name"], 2),
        ("amount\n1,5\n2,25\n3\n", ["amount"], 3),
        ("Prices\n\namount\n1\n2\n", ["amount"], 2),
        ("By,Kim\n\nname,n\nx,1\ny,2\n", ["name", "n"], 2),
        ("name,n\nx,1\n\ny,unknown\nz,2\nw,3\n", ["name", "n"], 4),
        ("name,city\nAl,\nBo,Rome\n\nCy,Oslo\n", ["name", "city"], 3),
        ("a,b,c\n1,2\n3,4,5\n6,7,8,9\n1,2,3\n", ["a", "b", "c", "column_4"], 4),
        ('a\tb\n"Big" Joe\t1\nAl\t2\n', ["a", "b"], 2),
        ('a, b\n"x, y", 1\nz, 2\n', ["a", "b"], 2),
        ("a,b\r1,2\r3,4\r", ["a", "b"], 2),
        ("\ra\r1\r2\r", ["a"], 2),
        ("a\n,,\n1\n2\n", ["a"], 2),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(upload, text, names, rows):
    summary = summarize(upload(text))
    assert ([each["name"] for each in summary["columns"]], summary["rows"]) == (names, rows)
    assert (list(read(summary)), len(read(summary))) == (names, rows)


def test_names_stay_data_in_the_pandas_call(upload):
    name = "'}); raise SystemExit #\\"
    summary = summarize(upload(f"{name},self\nx,1\n", 'it\'s "a".csv'))
    assert list(read(summary)) == [name, "self"]


def test_another_legacy_encoding_is_named_as_a_doubt(upload):
    path = upload("имя,n\nПривет,1\n".encode("cp1251"))
    assert "Set encoding" in summarize(path)["ambiguities"][0]
    assert read_table(path, encoding="cp1251")["имя"][0] == "Привет"


def test_a_very_wide_table_says_what_was_left_out(upload):
    names = [f"列{n}" * 20 for n in range(1500)]
    summary = summarize(upload(";".join(names) + "\n" + ";".join(["1.234"] * 1500) + "\n"))
    assert len(json.dumps(summary)) < 48 * 1024
    for key in ("columns", "ambiguities"):
        assert len(summary[key]) + summary["left_out"][key] == 1500


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.png", b"\x89PNG"),
        ("a.py", "a,b\n1,2\n"),
        ("a.txt", "Dear Al,\nhello.\n"),
        ("a.tar.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)),
    ],
)
def test_other_files_have_no_summary(upload, name, content):
    assert summarize(upload(content, name)) is None


def test_a_spreadsheets_unicode_text_is_a_table(upload):
    assert_same_as_clean(summarize(upload(saved("\t").encode("utf-16"), "t.txt")))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "empty"),
        ("t.csv", 'a,b\n1,"x\n2,y\n3,z\n', "line 2 is not closed"),
        ("t.csv", "a,b\n" + "x" * (5 << 20), "longer than 4 MiB"),
        ("t.csv", "," * 5000 + "a", "4096 columns"),
        ("t.csv", bytes(range(256)), "binary"),
        ("t.csv", "<!DOCTYPE html><p>Sign in", "HTML"),
        ("t.xlsx", "a,b\n", "not a readable xlsx"),
        ("t.xls", b"\xd0\xcf\x11\xe0\xa1", "not a readable xls file"),
        ("t.xlsx", b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
        ("t.ods", "a,b\n", "not a readable"),
        ("t.csv.gz", gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], "not a readable gzip"),
        ("t.parquet", "PAR1", "not a readable Parquet"),
        ("t.jsonl", '{"a":1}\n{"a":\n', "line 2"),
        ("t.jsonl", "[" * 100_000, "line 1"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_an_unreadable_table_names_the_cause(upload, name, content, cause):
    with pytest.raises(TableError, match=cause):
        summarize(upload(content, name))


def test_gained_thousands_separators_show_as_a_change(upload):
    old = summarize(upload(saved()))
    new = summarize(upload(saved(amount=["1,234.50", "-20.25", "15,000.75"])))
    assert changes(old, new) == [
        "Column 'amount' had plain numbers, and now has numbers with the thousands separator ','."
    ]


def test_dates_saved_as_day_counts_are_noted(upload):
    (note,) = summarize(upload("date,n\n45306,45306\n45325,45325\n"))["notes"]
    assert "in 'date' may be spreadsheet dates" in note


def test_a_column_with_many_words_keeps_them_in_the_frame(upload):
    summary = summarize(upload('a,b\n1,\n"Once\nupon",5\n7,8\n'))
    assert column(summary, "a")["unparseable"] == 1
    assert list(read(summary)["a"]) == ["1", "Once\nupon", "7"]
    assert read(summary)["b"].dtype == "Int64"


def test_json_lines_may_end_in_carriage_returns(upload):
    assert list(read(summarize(upload('{"a":1}\r{"a":2}\r', "t.jsonl")))["a"]) == [1, 2]


def described(summary):
    file = Input(name="t.csv", path="/inputs/t.csv", size=1, sha256="0" * 64, summary=summary)
    return "\n".join(describe_inputs([file]))


def test_the_model_hears_of_values_that_the_read_call_blanks(upload):
    content = (Path(__file__).parent / "office/unreadable_value.csv").read_bytes()
    assert "1 in 'amount' (line 5 has '1 200 EUR (est)')" in described(summarize(upload(content)))


def test_a_table_whose_summary_is_stopped_is_described_from_its_first_rows(upload):
    samples = []
    assert summarize(upload("k;n\n" + "a;1,5\n" * 200_000), samples.append)["rows"] == 200_000
    text = described(unfinished("it took more than 30 s", json.dumps(samples[0]).encode()))
    assert "'k' (text), 'n' (decimal)" in text and "duckdb.read_csv('/inputs/t.csv')" in text
    assert "has not been examined" in described(unfinished("it took more than 30 s", b""))
