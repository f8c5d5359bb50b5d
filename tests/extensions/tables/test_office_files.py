"""Tables as offices keep them. Each gives the right figure, or a refusal that names an option."""

import csv
import io
import re
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlwt

from kernelgateway_ipython.tables import TableError, read_table, summarize


@pytest.fixture
def office(upload):
    """Uploads one of the files beside this one, and gives its summary."""
    return lambda name: summarize(
        upload((Path(__file__).parent / "office" / name).read_bytes(), name)
    )


@pytest.fixture
def sheet(upload):
    """Uploads rows as t.xlsx, with merged ranges and number formats, and gives its summary."""

    def save(rows, merged=(), **formats):
        book, saved = openpyxl.Workbook(), io.BytesIO()
        for row in rows:
            book.active.append(row)
        for cells in merged:
            book.active.merge_cells(cells)
        for cell, code in formats.items():
            book.active[cell].number_format = code
        book.save(saved)
        return summarize(upload(saved.getvalue(), "t.xlsx"))

    return save


def read(summary):
    return eval(summary["read"], {"pd": pd})


def names(summary):
    return [column["name"] for column in summary["columns"]]


def groups(result):
    return {group["key"][0]: group["total"] for group in result["groups"]}


@pytest.mark.parametrize(
    ("name", "column", "option", "choice", "total"),
    [
        ("stacked.xlsx", "amount", "table", 1, "425"),
        ("stacked.xlsx", "amount", "table", 2, "74"),
        ("side_by_side.xlsx", "revenue", "table", 1, "2542"),
        ("side_by_side.xlsx", "hours", "table", 2, "79"),
        ("two_months.xlsx", "amount", "sheet", "Feb", "3000"),
        ("hidden.xlsx", "amount", "hidden", "skip", "425"),
        ("hidden.xlsx", "amount", "hidden", "keep", "5425"),
        ("rounded_total.csv", "amount", "totals_rows", "skip", "3521"),
        ("one_subtotal.csv", "amount", "totals_rows", "skip", "444"),
        ("statistics_rows.csv", "Jan", "totals_rows", "skip", "16.00"),
        ("block_below.csv", "Reports", "totals_rows", "skip", "195"),
    ],
)
def test_a_doubt_is_a_refusal_that_names_its_option(
    office, operate, name, column, option, choice, total
):
    assert f"Set {option}" in office(name)["ambiguities"][0]
    with pytest.raises(TableError, match=f"Set {option}"):
        operate("total", name, columns=[column])
    result = operate("total", name, columns=[column], **{option: choice})
    assert (result["total"], result["ambiguities"]) == (total, [])


def test_a_merged_key_stands_for_its_whole_range(office, operate):
    assert list(read(office("merged_keys.xlsx"))["region"]) == ["North"] * 3 + ["South"] * 2
    result = operate("total", "merged_keys.xlsx", columns=["sales"], group_by=["region"])
    assert groups(result) == {"North": "645", "South": "105"}


def test_a_merged_amount_is_not_multiplied_unasked(sheet, operate):
    rows = [["order", "n", "freight"], [71, 4, 12.5], [None, 9, None], [72, 2, 3]]
    assert list(read(sheet(rows, ["A2:A3", "C2:C3"]))["order"]) == [71, 71, 72]
    assert operate("total", "t.xlsx", columns=["n"])["total"] == "15"
    with pytest.raises(TableError, match="Set merged_numbers"):
        operate("total", "t.xlsx", columns=["freight"])
    for choice, total in [("once", "15.5"), ("repeat", "28.0")]:
        result = operate("total", "t.xlsx", columns=["freight"], merged_numbers=choice)
        assert result["total"] == total


def test_names_keep_every_row_of_a_header(office, sheet, upload):
    expected = ["shop", "2023 units", "2023 revenue", "2024 units", "2024 revenue"]
    summary = office("merged_header.xlsx")
    assert names(summary) == list(read(summary)) == expected
    text = "shop,2023,,2024,\n,units,revenue,units,revenue\nElm,3,310,4,450\nOak,5,520,9,980\n"
    assert names(summarize(upload(text))) == expected
    rows = [["Sales"], [None, "Plan"], [None, "EU", None, "US"], ["k", "a", "b", "a", "b"]]
    summary = sheet(
        [*rows, ["x", 1, 2, 3, 4], ["y", 5, 6, 7, 9]], ["A1:E1", "B2:E2", "B3:C3", "D3:E3"]
    )
    assert names(summary) == ["k", "EU a", "EU b", "US a", "US b"]


def test_formulas_that_were_never_computed_are_no_zeros(office, operate):
    assert read(office("stored_zeros.xlsx"))["amount"].sum() == pytest.approx(197.45)
    assert operate("total", "stored_zeros.xlsx", columns=["amount"])["total"] == "197.45"


def test_a_formula_that_cannot_be_computed_stops_only_its_column(sheet, operate):
    sheet([["a", "b"], [1, '=WEBSERVICE("x")'], [5, 4]])
    assert operate("total", "t.xlsx", columns=["a"])["total"] == "6"
    with pytest.raises(TableError, match="line 2 was never computed"):
        operate("total", "t.xlsx", columns=["b"])


def test_what_is_hidden_is_named_and_not_exported_unasked(office, operate):
    assert re.search(r"line 4.*'salary'", " ".join(office("hidden.xlsx")["ambiguities"]))
    with pytest.raises(TableError, match="Set hidden"):
        operate("convert", "hidden.xlsx", output="o.csv")
    operate("convert", "hidden.xlsx", output="o.csv", hidden="skip")
    assert Path("o.csv").read_text().split() == ["name,amount", "a,110", "b,270", "c,45"]


@pytest.mark.parametrize("kind", ["xls", "ods"])
def test_other_kinds_of_workbook_show_what_is_hidden_or_merged(office, operate, kind):
    assert re.search(r"line 4.*'salary'", " ".join(office(f"hidden.{kind}")["ambiguities"]))
    assert operate("total", f"hidden.{kind}", columns=["amount"], hidden="skip")["total"] == "425"
    assert list(read(office(f"merged_keys.{kind}"))["region"]) == ["North"] * 3 + ["South"] * 2


def test_currencies_in_formats_are_not_added(office, sheet, operate):
    assert office("currencies.xlsx")["columns"][1]["unparseable"] == 2
    result = operate("total", "currencies.xlsx", columns=["amount"])
    assert (result["total"], result["unparseable_rows"]) == ("110", 2)
    accounting = '_-* #,##0.00\\ "€"_-;\\-* #,##0.00\\ "€"_-'
    summary = sheet([["k", "n"], ["a", 1.234], ["b", -5]], B2="[$€-407]#,##0.00", B3=accounting)
    assert (summary["columns"][1]["number_format"]["unit"], summary["ambiguities"]) == ("€", [])
    assert operate("total", "t.xlsx", columns=["n"])["total"] == "-3.766"


def test_codes_keep_the_zeros_of_their_format(office, sheet):
    assert list(read(office("padded_codes.xlsx"))["zip"]) == ["02134", "00501", "90210"]
    assert read(sheet([["k", "n"], [21340001, 1]], A2="00000\\-0000"))["k"][0] == "02134-0001"


def test_a_flawed_style_does_not_matter(office):
    assert read(office("flawed_style.xlsx"))["qty"].sum() == 50


def test_an_error_in_a_cell_is_unparseable(sheet):
    [_, column] = sheet([["k", "n"], ["a", 1], ["b", "#DIV/0!"], ["c", 7]])["columns"]
    assert column["examples"] == [{"line": 3, "value": "#DIV/0!"}]


def test_a_year_whose_century_programs_dispute_is_asked_about(office, operate, upload):
    assert read(office("short_years.csv"))["born"][0] == "25/03/55"
    with pytest.raises(TableError, match="Set first_year"):
        operate("convert", "short_years.csv", output="o.csv")
    [born] = operate("describe", "short_years.csv", columns=["born"], first_year=1930)["columns"]
    assert (born["min"], born["max"]) == ("1955-03-25", "1985-01-30")
    assert summarize(upload("k,d\na,25/03/85\nb,25/03/24\n"))["ambiguities"] == []


@pytest.mark.parametrize(
    ("name", "key"), [("versions.csv", "version"), ("exponent_codes.csv", "sku")]
)
def test_keys_that_look_like_equal_numbers_differ(office, operate, name, key):
    assert read(office(name))[key].nunique() == 4
    assert operate("duplicates", name, columns=[key])["extra_copies"] == 0
    assert operate("total", name, columns=["amount"], group_by=[key])["group_count"] == 4


def test_numbers_are_keys_as_they_are_written(upload, operate):
    upload("wbs,n\n1.1,5\n1.10,7\n2,9\n2.0,3\n")
    result = operate("total", columns=["n"], group_by=["wbs"])
    assert groups(result) == {"1.1": "5", "1.10": "7", "2": "12"}
    assert "'1.1' and '1.10'" in result["notes"][0]


def test_a_file_may_start_with_many_empty_lines(upload):
    summary = summarize(upload("\n" * 700 + "k;n\na;1\nb;5\n"))
    assert (summary["header_line"], read(summary)["n"].sum()) == (701, 6)


FIRST = [["item", "n"], ["a", 110], ["b", 270], ["c", 45]]


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
@pytest.mark.parametrize(
    "second",
    [
        [[], ["who", "hours", "n"], ["x", 3, 61], ["y", 9, 13]],
        [["Costs"], ["item", "n"], ["x", 61], ["y", 13]],
        [["Total", 425], [], [], ["Costs"], [], ["cost", "n"], ["x", 74], ["Total", 74]],
        [[], ["k", 2023, 2024, "n"], ["x", 5, 6, 61], ["y", 7, 8, 13]],
    ],
    ids=["wider", "titled", "with totals", "years"],
)
def test_stacked_tables_are_told_apart(upload, operate, name, second):
    rows = FIRST + second
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert read(summarize(upload(text if name == "t.csv" else {"S": rows}, name)))["n"].sum() == 425
    with pytest.raises(TableError, match="2 tables"):
        operate("total", name, columns=["n"])
    assert operate("total", name, columns=["n"], table=2)["total"] == "74"


@pytest.mark.parametrize(
    "rows",
    [
        [["k", "n", None, "m", "p"], ["a", 110, None, 1, 2], ["b", 315, None, 3, 9]],
        [["k", "n"], ["North"], ["a", 110], ["b", 270], [], ["South"], ["c", 40], ["d", 5]],
        [["k", "n"], ["a", 110], ["b", 270], [], ["c", "n/a"], ["d", 45]],
    ],
    ids=["a spacer", "sections", "a missing value after a gap"],
)
def test_one_table_with_gaps_is_not_asked_about(sheet, operate, rows):
    assert sheet(rows)["ambiguities"] == []
    assert operate("total", "t.xlsx", columns=["n"])["total"] == "425"


def test_sheets_with_other_columns_are_not_asked_about(upload):
    summary = summarize(upload({"Data": FIRST, "Rates": [["unit", "rate"], ["x", 2]]}, "t.xlsx"))
    assert summary["ambiguities"] == []


def test_a_stray_cell_far_from_the_table_takes_no_memory(upload):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in FIRST:
        book.active.append(row)
    book.active["ZZ1048576"] = "end"
    book.save(saved)
    assert read(summarize(upload(saved.getvalue(), "t.xlsx")))["n"].sum() == 425


@pytest.mark.parametrize(
    "respell",
    [
        lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
        lambda xml: re.sub(rb' r="\w+"', b"", xml),
        lambda xml: xml.replace(b'"', b"'"),
    ],
    ids=["with a prefix", "without places", "with single quotes"],
)
def test_a_sheet_that_another_program_wrote_shows_what_it_hides(upload, operate, respell):
    saved = io.BytesIO()
    with (
        zipfile.ZipFile(Path(__file__).parent / "office/hidden.xlsx") as old,
        zipfile.ZipFile(saved, "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, respell(old.read(name)) if "sheet1" in name else old.read(name))
    upload(saved.getvalue(), "t.xlsx")
    assert operate("total", "t.xlsx", columns=["amount"], hidden="skip")["total"] == "425"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("odd_row", [[], ["k", "", "1"], ["short"]])
def test_a_file_of_many_blocks_agrees_with_the_csv_module(
    upload, operate, monkeypatch, end, odd_row
):
    monkeypatch.setattr("kernelgateway_ipython.tables.text_files._FIRST_BLOCK", 256)
    monkeypatch.setattr("kernelgateway_ipython.tables.text_files._BLOCK", 4096)
    monkeypatch.setattr("kernelgateway_ipython.tables.text_files._BATCH_CELLS", 8000)
    monkeypatch.setattr("kernelgateway_ipython.tables.grid._UNPACKED_BYTES", 9000)
    texts = ["plain", 'a "b", c', "two\nlines", "Łódź"]
    rows = [[f"k{n % 7}", texts[n * n % 11 % 4], f"{n * 37 % 1009}.{n % 10}5"] for n in range(1500)]
    rows[900], rows[1400][2] = odd_row, "lost"
    csv.writer(text := io.StringIO(), lineterminator="\r\n").writerows([["k", "t", "n"], *rows])
    path = upload(content := text.getvalue().replace("\r\n", end))
    result = operate("total", columns=["n"], group_by=["t"])
    amounts = [Decimal(row[2]) for row in rows if row[2:] and row[2] != "lost"]
    assert Decimal(result["total"]) == sum(amounts)
    assert result["examples"][0]["line"] == len(
        content[: content.index("lost")].splitlines()
    ) - rows[1400][1].count("\n")
    assert list(read_table(path)["t"].dropna()) == [row[1] for row in rows if row[1:] and row[1]]


@pytest.mark.parametrize(
    "rows",
    [
        [[None, *row] for row in [["Revenue"], *FIRST, [], ["Costs"], *FIRST]],
        [[None, *row] for row in [*FIRST, ["Costs"], *FIRST]],
        [*FIRST[:2], [], ["Costs"], *FIRST],
        [*FIRST, [], *FIRST],
    ],
    ids=["from column B", "without a gap", "after one row", "without a title"],
)
def test_a_second_table_with_the_same_names_is_not_added_to_the_first(sheet, operate, rows):
    assert "There are 2 tables" in sheet(rows)["ambiguities"][0]
    assert operate("total", "t.xlsx", columns=["n"], table=2)["total"] == "425"


def test_the_pages_of_one_report_are_one_table(sheet, operate):
    sheet([["Sales"], *FIRST, [], ["Sales"], *FIRST])
    assert operate("total", "t.xlsx", columns=["n"])["total"] == "850"


@pytest.mark.parametrize("is_above", [False, True])
def test_the_sums_of_long_groups_are_in_doubt_in_any_language(upload, operate, is_above):
    rows, total = [], 0
    for group in (3, 7):
        amounts = [Decimal(n * n * group % 9973 + 1) / 100 for n in range(300)]
        own, subtotal = [f"k{n},{x}" for n, x in enumerate(amounts)], [f"Razem,{sum(amounts)}"]
        rows += subtotal + own if is_above else own + subtotal
        total += sum(amounts)
    upload("\n".join(["k,n", *rows]))
    with pytest.raises(TableError, match="Set totals_rows"):
        operate("total", columns=["n"])
    assert Decimal(operate("total", columns=["n"], totals_rows="skip")["total"]) == total


@pytest.mark.parametrize("code", ['"$"#,##0_);("$"#,##0)', "[$₫-42A]#,##0", "[$AED] 0"])
def test_built_in_and_rare_currencies_are_not_added_to_euros(sheet, operate, code):
    sheet([["k", "n"], ["a", 10], ["b", 21], ["c", 400]], B2='0 "€"', B3='0 "€"', B4=code)
    result = operate("total", "t.xlsx", columns=["n"])
    assert (result["total"], result["unparseable_rows"]) == ("31", 1)


def test_the_formats_of_an_xls_file_count_as_written(upload, operate):
    book, saved = xlwt.Workbook(), io.BytesIO()
    data = book.add_sheet("Data")
    data.write(0, 0, "zip")
    data.write(0, 1, "n")
    for row, (code, amount, unit) in enumerate([(501, 10, "$"), (501, 21, "$"), (7, 400, "€")], 1):
        data.write(row, 0, code, xlwt.easyxf(num_format_str="00000"))
        data.write(row, 1, amount, xlwt.easyxf(num_format_str=f'"{unit}"0'))
    book.save(saved)
    upload(saved.getvalue(), "t.xls")
    result = operate("total", "t.xls", columns=["n"], group_by=["zip"])
    assert (groups(result), result["unparseable_rows"]) == ({"00501": "31", "00007": "0"}, 1)


def test_every_operation_takes_a_table_without_rows(upload, operate):
    upload("k,n\n")
    assert operate("total", columns=["n"], group_by=["k"], output="o.csv")["total"] == "0"
    assert operate("duplicates", output="o.xlsx")["distinct_keys"] == 0
    where = [{"column": "n", "test": ">", "value": 1}]
    assert operate("filter", where=where, output="o.jsonl")["matched_rows"] == 0
    assert operate("convert", output="o.parquet")["rows"] == operate("describe")["rows"] == 0


def test_a_mean_is_known_by_its_figures_in_any_language(upload, operate):
    rows = "alue,myynti\nEspoo,120.40\nOulu,75.15\nTurku,310.00\n"
    assert summarize(upload(f"{rows}Vaasa,168.60\n"))["ambiguities"] == []
    assert summarize(upload("alue,hinta\n" + "Oulu,19.99\n" * 5))["ambiguities"] == []
    upload(f"{rows}Keskiarvo,168.52\nSuurin,310.00\n")
    with pytest.raises(TableError, match=r"Lines 5, 6 .* Set totals_rows"):
        operate("total", "t.csv", columns=["myynti"])
    assert operate("total", "t.csv", columns=["myynti"], totals_rows="skip")["total"] == "505.55"
