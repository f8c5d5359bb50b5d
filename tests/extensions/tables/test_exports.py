"""Tables in the forms in which banks and governments export them."""

import csv
import io
import random
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest
import xlwt

from kernelgateway_ipython.tables import TableError, read_table, summarize


def exported(name):
    return (Path(__file__).parent / "exports" / name).read_bytes()


@pytest.fixture
def opened(upload):
    """Gives a file's summary, and the frame that its `read` makes."""

    def open_it(content, name="t.csv"):
        summary = summarize(upload(content, name))
        return summary, eval(summary["read"], {"pd": pd})

    return open_it


@pytest.mark.parametrize(
    ("name", "header_line", "rows", "column", "total", "note"),
    [
        ("total_label_zh.csv", 1, 3, "金额", 35, "Skipped totals: line 5"),
        ("total_unlabelled.csv", 1, 3, "amount", 35, "Skipped totals: line 5"),
        ("headerless_odd_first_row.csv", 0, 4, "column_2", -17.5, "read as data"),
        ("one_row_no_header.csv", 0, 1, "column_3", 7.8, "read as data"),
        ("account_line_wider.csv", 3, 2, "Amount", -20.6, "ACC1"),
        ("preamble_continuation.csv", 6, 16, "Out", 52, "Skipped above"),
        ("extra_field_small.csv", 1, 3, "id", 6, "Too many fields on line 3"),
        ("split_header.csv", 2, 3, "South", 196, "lines 1 and 2"),
        ("footnote_adjacent.csv", 1, 3, "n", 6, "remarks below the table: line 5"),
        ("repeated_header.csv", 1, 3, "amount", 7.5, "repeats of the header: line 5"),
        ("bool_with_word.xlsx", 1, 4, "paid", 2, ""),
        ("sign_space.csv", 1, 4, "amount", 17, ""),
        ("sign_space_all.csv", 1, 3, "amount", -22.5, ""),
        ("padded_text.csv", 1, 3, "amount", 8, "removes the spaces"),
    ],
)
def test_an_export_gets_its_right_reading(opened, name, header_line, rows, column, total, note):
    summary, frame = opened(exported(name), name)
    assert (summary["header_line"], summary["rows"], len(frame)) == (header_line, rows, rows)
    assert (frame[column].sum(), summary["ambiguities"]) == (pytest.approx(total), [])
    assert note in " ".join(summary["notes"])


def test_padding_does_not_keep_a_text_from_matching(opened, upload):
    _, frame = opened(exported("padded_text.csv"))
    assert (frame["kind"] == "out").sum() == 2
    assert list(read_table(upload(exported("padded_text.csv")))["kind"]) == ["out", "out", "in"]


@pytest.mark.parametrize(
    ("content", "day"),
    [
        (exported("dotted_date.csv"), datetime(2024, 3, 2)),
        (exported("date_trailing_dot.csv"), datetime(2024, 4, 19)),
        ("d;n\n2024. 04. 09.;1\n", datetime(2024, 4, 9)),
        ("d;n\n2. 3. 2024;1\n", datetime(2024, 3, 2)),
        ("d;n\n02.03.2024. 10:30;1\n", datetime(2024, 3, 2, 10, 30)),
        ("d;n\n02.03.2024;1\n02.13.2024;1\n", datetime(2024, 2, 3)),
    ],
)
def test_dates_with_dots_have_the_day_first_unless_they_show_otherwise(opened, content, day):
    summary, frame = opened(content)
    assert (frame.iloc[0, 0], summary["ambiguities"]) == (day, [])


@pytest.mark.parametrize("text", ["- 12,50", "12,50 -", "( 12,50 )", "€ - 12,50", "− 12,50 €"])
def test_a_sign_may_stand_apart_from_its_number(opened, text):
    assert list(opened(f"k;n\na;{text}\nb;+ 1 000,25\n")[1]["n"]) == [-12.5, 1000.25]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (exported("total_label_pl.csv"), 5),
        ("k;n\na;10,30\nb;24,75\nYhteensä;35,05\n", 4),
        ("k,n\nThe country,35\na,10\nb,20\nc,5\n", 2),
        ("k,n\na,15\nb,20\n,35\n", 4),
        ("n\n10\n20\n5\n35\n", 5),
        ("k,n\na,10.10\nb,20.20\nc,5.05\nRazem,35.35\nKoniec,\n", 5),
    ],
)
def test_a_row_that_holds_the_sum_is_in_doubt_in_any_language(upload, operate, content, line):
    column = summarize(upload(content))["columns"][-1]["name"]
    with pytest.raises(TableError, match=f"Line {line} .* may be a total.* Set totals_rows"):
        operate("total", columns=[column])
    skipped, kept = (operate("total", columns=[column], totals_rows=x) for x in ("skip", "keep"))
    assert int(Decimal(skipped["total"])) == 35 and Decimal(kept["total"]) > 69
    assert f"Skipped totals: line {line}." in skipped["notes"]


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        ("k,n\na,1\nb,2\nc,3\n", 6),
        ("k,n\na,10\nb,20\nc,30\n", 60),
        ("d,n\n2024-01-01,10\n2024-01-02,20\n2024-01-03,5\n2024-01-04,35\n", 70),
        ("k,n\na,10\nb,20\nc,5\n,35\nTotal,70\n", 70),
    ],
    ids=["small", "round", "dated", "in a labelled total"],
)
def test_a_row_that_may_add_up_by_chance_is_counted_with_a_note(upload, operate, rows, total):
    upload(rows)
    result = operate("total", columns=["n"])
    assert result["total"] == str(total)
    assert "counted as data, but may be a total" in " ".join(result["notes"])


IN_DOUBT = {
    "unlike": ("d,n\n2024-01-01,10\n2024-01-02,20\n2024-01-03,5\nSaldo,99\n", "35"),
    "subtotals": ("k,n\na,1\nb,2\nA,3\nc,4\nd,5\nB,9\nAll,12\n", "12"),
    "rounded": ("k,n\na,123\nb,456\nc,789\nKoko maa,1369\n", "1368"),
    "rounded shares": ("k,n\na,33.3\nb,33.3\nc,33.3\nAlle,100.0\n", "99.9"),
    "of one row": ("day,n\n2024-01-15,10.50\nRazem,10.50\n", "10.50"),
    "of one group": ("k,n,c\na,10,X\nb,20,X\nSubtotal,30,X\nc,5,X\nd,7,X\ne,9,X\n", "51"),
    "of a later group": ("g,k,n\nA,x,7\nB,y,110\nB,z,270\nB,Total,380\nC,w,45\n", "432"),
    "in another language": ("g,k,n\nA,x,112\nA,y,271\nA,Yhteensä,383\nB,z,45\nB,w,19\n", "447"),
    "an average": ("k,n\na,10\nb,25\nc,4\nAverage,13\n", "39"),
    "statistics": ("k,n\na,10\nb,25\nc,4\nTotal,39\nMin,4\nMax,25\n", "39"),
    "other statistics": ("y,n\n2021,10\n2022,25\n2023,4\nKeskiarvo,13\n", "39"),
    "a block below": ("k,n\na,10\nb,25\nc,4\n\nBudget for next year,500\n", "39"),
}


@pytest.mark.parametrize("case", IN_DOUBT)
def test_a_row_that_is_likely_no_data_stops_every_figure(upload, operate, case):
    content, total = IN_DOUBT[case]
    upload(content)
    with pytest.raises(TableError, match="Set totals_rows"):
        operate("total", columns=["n"])
    assert "sum" not in operate("describe", columns=["n"])["columns"][0]
    assert operate("total", columns=["n"], totals_rows="skip")["total"] == total


def test_a_total_above_a_balance_is_in_doubt(opened):
    summary, frame = opened("k,n\na,10.10\nb,20.20\nc,5.05\nRazem,35.35\nSaldo,1035.35\n")
    assert "Line 5 is counted as data, but may be a total" in summary["ambiguities"][0]
    assert len(frame) == 5


@pytest.mark.parametrize(
    "content",
    [
        "year,region,n\n2023,North,10.10\n2023,South,20.20\n2023,Total,30.30\n"
        "2024,North,5.05\n2024,South,7.00\n2024,Total,12.05\n",
        "k,n,cur\na,10.10,EUR\nb,20.20,EUR\nSubtotal,30.30,EUR\n"
        "c,5.05,EUR\nd,7.00,EUR\nSubtotal,12.05,EUR\n",
        "k,n\na,10.10\nb,20.20\nTotal North,30.30\nc,5.05\nd,7.00\nTotal South,12.05\n",
        "k,n\na,10.10\nb,20.20\n,30.30\nc,5.05\nd,7.00\n,12.05\n",
        "k,n\na,10.10\nb,20.20\n,30.30\nc,5.05\nd,7.00\n,12.05\n,42.35\n",
        "k,n\na,10.10\nb,20.20\n,30.30\nc,5.05\nd,7.00\n,12.05\nTotal,42.35\n",
    ],
    ids=["after a key", "before a text", "of a group", "unlabelled", "with a sum", "with a total"],
)
def test_subtotals_are_in_doubt_and_can_be_skipped(upload, operate, content):
    upload(content)
    with pytest.raises(TableError, match=r"counted as data.* Set totals_rows"):
        operate("total", columns=["n"])
    skipped, kept = (operate("total", columns=["n"], totals_rows=x) for x in ("skip", "keep"))
    assert (skipped["total"], kept["rows"]) == ("42.35", content.count("\n") - 1)
    assert "Skipped totals: lines 4, 7" in " ".join(skipped["notes"])


def test_subtotals_are_found_across_batches(upload, operate):
    upload("k,n\n" + ("a,1.25\n" * 3000 + ",3750\n") * 3)
    assert operate("total", columns=["n"], totals_rows="skip")["total"] == "11250.00"


@pytest.mark.parametrize(
    "content",
    [
        "k,n\nShell,10.10\nTotal Energies,20.20\nBP,5.05\nTotal Wine,7.00\nEni,3.10\n",
        "k,n\na,10.10\n,20.20\nb,5.05\nc,7.00\n,3.10\n",
        "entry,n\na,10.10\n,10.10\nb,5.05\n,5.05\n",
        "k,n\na,1\nb,2\nc,3\nd,4\n",
        "k,n\nAnn,14\nBob,9\nMax,31\n",
        "k,n\ncount,14\nmean,9\nmax,31\n",
        "day,n\n2024-01-15,10.50\n2024-01-16,10.50\n",
    ],
    ids=["names", "missing keys", "double entry", "counting", "Max", "only statistics", "twins"],
)
def test_rows_that_only_resemble_totals_are_data_without_a_note(upload, operate, content):
    upload(content)
    for options in ({}, {"totals_rows": "skip"}):
        result = operate("total", columns=["n"], **options)
        assert (result["rows"], result["notes"]) == (content.count("\n") - 1, [])


@pytest.mark.parametrize("has_error", [True, False])
def test_an_error_cell_that_counts_as_empty_gets_a_note(upload, operate, has_error):
    book, saved = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("Data")
    for line, row in enumerate([("k", "n"), ("a", 1), ("b", 7)]):
        for place, value in enumerate(row):
            sheet.write(line, place, value)
    if has_error:
        sheet.write(3, 0, "c")
        sheet.row(3).set_cell_error(1, "#DIV/0!")
    book.save(saved)
    upload(saved.getvalue(), "t.xls")
    result = operate("total", "t.xls", columns=["n"])
    assert result["total"] == "8"
    assert ("cells in 'n' may hold errors" in " ".join(result["notes"])) == has_error


def test_zeros_and_flags_are_no_total(opened):
    summary, _ = opened("k,n,m\na,0,0\nb,25.75,0\nc,0,0\nd,25.75,0\n")
    assert summary["notes"] == summary["ambiguities"] == []


def test_a_total_is_found_after_many_batches_and_before_a_balance(upload, operate):
    amounts = [Decimal(n * 7919 % 200_003 - 90_000) / 100 for n in range(4097)]
    rows = [f'2024-01-15,"{amount:,}"\n' for amount in amounts]
    upload("day,n\n" + "".join(rows) + f"Celkem,{sum(amounts)}\nZůstatek,\n")
    result = operate("total", columns=["n"])
    assert Decimal(result["total"]) == sum(amounts)
    assert "Skipped totals: line 4099." in result["notes"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Číslo účtu;Částka;Měna", "cp1250"),
        ("Data;Opłata;Tytuł przelewu", "cp1250"),
        ("Tarih;Açıklama;Tutar", "cp1254"),
        ("Müller, José;São João, Søren;Città, così, 5 m², 1º, Þórður", "cp1252"),
    ],
)
def test_latin_text_is_in_doubt_unless_it_is_western(upload, text, encoding):
    path = upload(f"{text}\n1;2;3\n".encode(encoding))
    assert bool(summarize(path)["ambiguities"]) == (encoding != "cp1252")
    assert list(read_table(path, encoding=encoding)) == text.split(";")


@pytest.mark.parametrize(
    ("text", "names", "rows", "note"),
    [
        (
            "No,Item,,\n,,2023,2024\n1,a,5,6\n2,b,7,8\n",
            ["No", "Item", "2023", "2024"],
            2,
            "1 and 2",
        ),
        ("Sales,,\n,a,b\nx,1,2\ny,4,4\n", ["column_1", "a", "b"], 2, "Skipped above"),
        ("d,0.25,0.5\n2024-01-01,1,2\n2024-01-02,4,4\n", ["d", "0.25", "0.5"], 2, "If it is data"),
        ("A13,Al\nA78,Bo\n", ["A13", "Al"], 1, "If it is data"),
        ("From,2024-01-01\nName,Kim\nLeft,5\n\nn,k\n1,a\n7,b\n", ["n", "k"], 2, "Skipped above"),
        ("k,n\na,pending\nb,pending\nc,1\nd,2\ne,7\n", ["k", "n"], 5, ""),
        ("Al,Rome\nBo,Rome\nCy,Oslo\n", ["Al", "Rome"], 2, "If it is data"),
        ("Al,Rome\nBo,Bern\nCy,Oslo\n", ["Al", "Rome"], 2, "If it is data"),
        ("Al,n/a\nBo,5\nCy,8\n", ["Al", "n/a"], 2, "If it is data"),
        ("k,n\na,1\n\ufeffK,N\nb,2\n", ["k", "n"], 2, "repeats of the header"),
        ("k,n\nChad,1\nPeru,5\nBosnia and Herzegovina,\n", ["k", "n"], 3, ""),
        ("k,n\na,1\nb,5\n" + "* A note,\n" * 20, ["k", "n"], 2, "lines 4, 5"),
    ],
)
def test_no_row_is_taken_for_something_else_without_a_word(opened, text, names, rows, note):
    summary, frame = opened(text)
    assert (list(frame), len(frame), summary["rows"]) == (names, rows, rows)
    assert note in " ".join(summary["notes"])


PREAMBLES = [
    [],
    [["Statement of account"]],
    [["Account:", "Main"], ["From:", "2024-01-01"], ["Balance:", "1000.25"]] * 4,
    [["ACC1", "2023-11-21", "2024-02-19", "36", "2024-02-19", "12.37 EUR"]],
    [
        ["Account", "From", "To", "Rows", "On", "Balance"],
        ["A1", "2024-01-01", "x", "3", "y", "1.5"],
    ],
]


@pytest.mark.parametrize("seed", range(2))
def test_any_mixture_of_these_habits_gives_the_statements_sum(opened, seed):
    rng = random.Random(seed)
    for _ in range(25):
        names = ["Date", "Text", "Detail", "Amount", "Currency"][: rng.choice([4, 5])]
        amounts = [Decimal(rng.randrange(-9999, 99999)) / 100 for _ in range(rng.randrange(3, 30))]
        rows = list(rng.choice(PREAMBLES))
        rows += [[]] if rows else []
        rows.append(names)
        continued = rng.random() < 0.3
        for amount in amounts:
            rows.append(
                ["2024-01-15", "Shop", rng.choice(["", "card"]), f"{amount:.2f}", "EUR"][
                    : len(names)
                ]
            )
            rows += [["", "", "reference"]] if continued else []
            rows += [names] if rng.random() < 0.03 else []
        rows += rng.choice(
            [[], [["Razem", "", "", sum(amounts)]], [["Total", "", "", sum(amounts)]]]
        )
        rows += rng.choice([[], [["Source: the bank"]], [[], ["End"]]])
        width = rng.choice([0, max(map(len, rows))])
        text = io.StringIO()
        csv.writer(text).writerows(row + [""] * (width - len(row)) for row in rows)
        _, frame = opened(text.getvalue())
        assert list(frame) == names, text.getvalue()
        assert frame["Amount"].sum() == pytest.approx(float(sum(amounts))), text.getvalue()
