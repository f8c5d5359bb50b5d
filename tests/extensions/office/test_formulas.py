"""Which results a workbook's formulas get, and what is said of the others."""

import datetime as dt
import io
import re
import shutil
import subprocess
import zipfile
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from openpyxl.utils.datetime import CALENDAR_MAC_1904, to_excel
from openpyxl.worksheet.formula import ArrayFormula

from kernelgateway_ipython.office import formulas
from kernelgateway_ipython.office.formulas import compute, with_results
from tests.components import missing
from tests.extensions.office import ledger

TEMPLATE = Path(__file__).with_name("template.xlsx")


def column(data, letter="A", *, data_only=True):
    sheet = openpyxl.load_workbook(io.BytesIO(data), data_only=data_only).worksheets[0]
    return [cell.value for cell in sheet[letter]]


def results(data):
    """openpyxl gives None for an empty text too, and a date for a number in a date's format."""
    sheet = openpyxl.load_workbook(io.BytesIO(data), data_only=True).worksheets[0]
    for cell in sheet["A"]:
        value = "" if cell.value is None and cell.data_type == "str" else cell.value
        yield to_excel(value) if isinstance(value, dt.datetime) else value


def verdicts(ours, judged):
    for text, value, expected in zip(ledger.FORMULAS, ours, judged, strict=True):
        is_right = value == (pytest.approx(expected, 1e-8) if type(expected) is float else expected)
        yield text, "empty" if value is None else "right" if is_right else "wrong"


@pytest.fixture
def saved(tmp_path):
    """Computes a workbook with 1, 2 and 3 in column B, and these formulas in column A."""

    def save(*texts, edit=lambda book: None):
        book = openpyxl.Workbook()
        book.active.title = "S"
        for row in (1, 2, 3):
            book.active[f"B{row}"] = row
        for row, text in enumerate(texts, 1):
            book.active[f"A{row}"] = text
        edit(book)
        book.save(tmp_path / "a.xlsx")
        return compute(str(tmp_path / "a.xlsx"))

    return save


def test_no_stored_result_differs_from_plain_pythons(tmp_path):
    ledger.write(tmp_path / "a.xlsx")
    found = dict(verdicts(results(with_results(tmp_path / "a.xlsx")), ledger.FORMULAS.values()))
    print(Counter(found.values()), [text for text in found if found[text] != "right"])
    assert [text for text in found if found[text] == "wrong"] == []
    assert Counter(found.values())["right"] >= 115


@pytest.mark.slow
def test_no_stored_result_differs_from_libreoffices(tmp_path):
    if not shutil.which("soffice"):
        missing("LibreOffice is not installed")
    ledger.write(tmp_path / "a.xlsx")
    ours = with_results(tmp_path / "a.xlsx")
    # Saved again by openpyxl, the workbook has our prefixes and none of our results.
    openpyxl.load_workbook(io.BytesIO(ours)).save(tmp_path / "a.xlsx")
    convert = ["--headless", "--convert-to", "xlsx", "--outdir", "judged", "a.xlsx"]
    home = f"-env:UserInstallation={(tmp_path / 'home').as_uri()}"
    subprocess.run(["soffice", home, *convert], cwd=tmp_path, check=True, capture_output=True)
    judged = list(results((tmp_path / "judged/a.xlsx").read_bytes()))
    found = dict(verdicts(results(ours), judged))
    for text, value in zip(ledger.FORMULAS, judged, strict=True):
        if value == "#NAME?" and text.startswith(("XLOOKUP", "LET")):  # new in LibreOffice 24.8
            del found[text]
    print(Counter(found.values()))
    assert [text for text in found if found[text] == "wrong"] == []
    assert Counter(found.values())["right"] >= 110


@pytest.mark.parametrize(
    ("formula", "told", "stored"),
    [
        ("=B2/Z99", "S!A1 (=B2/Z99): #DIV/0!", "#DIV/0!"),
        ("=SUM(Dta!E:E)", "#REF!", "#REF!"),
        ("=A1+1", "circular", None),
        ("=SUMME(B1:B3)", "Excel has no function SUMME", None),
        ("=IFERROR(SUMME(B1:B3),0)", "Excel has no function SUMME", None),
        ("=SUM(B1;B2)", "no valid formula", None),
        ("=== Total ===", "no valid formula", None),
        ("=[@units]*2", "[#This Row]", None),
    ],
)
def test_an_error_is_told_with_its_cell_and_spoils_no_other(saved, formula, told, stored):
    outcome = saved(formula, "=B2*B3")
    [line] = outcome.errors
    assert line.startswith("S!A1") and told in line and not outcome.not_computed
    assert column(outcome.data)[:2] == [stored, 6]


@pytest.mark.parametrize(
    ("formula", "told"),
    [
        ("=RAND()", "different results"),
        ('=IFERROR(_xlfn.WEBSERVICE("x"),0)', "lack _XLFN.WEBSERVICE"),
        ("=[1]Rates!A1", "another file"),
        ("='C:\\fx\\[rates.xlsx]Q 1'!A1", "another file"),
        ("=SUM(B1:B3*B1:B3)", "only one cell of a range"),
        ("=SUMPRODUCT(IF(B1:B3>1,B1:B3))", "only one cell of a range"),
        ("=SUM(COUNTIF(B1:B3,B1:B2))", "only one cell of a range"),
        ("=SEQUENCE(1,2)", "several values"),
        (ArrayFormula("A1:A1", "=TRANSPOSE(B1:B2)"), "several values"),
    ],
)
def test_what_is_not_confirmed_stays_empty_with_all_that_depends_on_it(saved, formula, told):
    outcome = saved(formula, "=IF(ISERROR(A1),1,1)", "=SUM(A2:A2)", '=INDIRECT("A2")', "=B2*B3")
    assert column(outcome.data) == [None, None, None, None, 6]
    assert told in outcome.not_computed[0] and len(outcome.not_computed) == 4
    assert not outcome.errors


def test_a_copied_error_is_one_line_and_a_meant_one_is_none(saved):
    outcome = saved(*(f"=1/C{row}" for row in range(1, 501)), "=IF(B1>5,B1,NA())")
    assert outcome.errors == ["S!A1 (=1/C1) and 499 more up to A500: #DIV/0!"]


def test_missing_prefixes_are_added_and_texts_are_left_alone(saved):
    outcome = saved(
        '=xlookup(2,B1:B3,B1:B3)&"IFS("',
        '=LET(x,B2,x*STDEV.S(B1:B3)&"x")',
        "=_xlfn.CONCAT(B1)",
        "=SUM(SORT(B1:B3))",
    )
    assert column(outcome.data, data_only=False) == [
        '=_xlfn.xlookup(2,B1:B3,B1:B3)&"IFS("',
        '=_xlfn.LET(_xlpm.x,B2,_xlpm.x*_xlfn.STDEV.S(B1:B3)&"x")',
        "=_xlfn.CONCAT(B1)",
        "=SUM(_xlfn._xlws.SORT(B1:B3))",
    ]
    assert column(outcome.data) == ["2IFS(", "2x", "1", 6]


def test_dates_follow_the_workbooks_epoch_and_the_clock(saved):
    def old_mac(book):
        book.epoch = CALENDAR_MAC_1904

    outcome = saved("=DATE(1904,1,3)", "=YEAR(B1)", edit=old_mac)
    assert all(
        v in (None, right) for v, right in zip(column(outcome.data), (2, 1904, None), strict=True)
    )
    assert column(saved("=YEAR(TODAY())").data)[0] == dt.datetime.now(dt.UTC).year


@pytest.mark.parametrize(
    "calculation", [None, openpyxl.workbook.properties.CalcProperties(fullCalcOnLoad=False)]
)
def test_only_results_change_and_excel_calculates_again(tmp_path, calculation):
    book = openpyxl.load_workbook(TEMPLATE)
    book.calculation = calculation
    book.save(tmp_path / "a.xlsx")
    before = zipfile.ZipFile(tmp_path / "a.xlsx")
    after = zipfile.ZipFile(io.BytesIO(compute(tmp_path / "a.xlsx").data))
    assert before.namelist() == after.namelist() and "xl/charts/chart1.xml" in after.namelist()
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert sorted(changed) == ["xl/workbook.xml", "xl/worksheets/sheet1.xml"]
    assert after.read("xl/workbook.xml").count(b"fullCalcOnLoad") == 1
    assert openpyxl.load_workbook(after.fp).calculation.fullCalcOnLoad


def test_an_upload_gets_results_for_made_up_zeros_and_stays_as_it_is(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("B1", [1, 2, 3])
        sheet.write_array_formula("A1:A3", "{=B1:B3*2}")
        sheet.write_column("A4", ["=SUM(A1:A3)", "=RAND()"])
        sheet.write_formula("A6", "=B1", value=7)
    before = path.read_bytes()
    assert column(with_results(path)) == [2, 4, 6, 12, None, 7]
    assert path.read_bytes() == before
    assert compute(path).errors[-1] == "Sheet1!A6 (=B1): the result 7 was given, but it is 1"


def test_a_tables_columns_and_totals_get_results(tmp_path):
    columns = [
        {"header": "a", "formula": "=[@[net '#]]+Costs[@[net '#]]", "total_function": "sum"},
        {"header": "net #"},
    ]
    options = {"name": "Costs", "total_row": True, "data": [[None, 1], [None, 2]]}
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet("Q 1").add_table("A1:B4", options | {"columns": columns})
    assert column(with_results(path)) == ["a", 2, 4, 6]


def test_shared_formulas_and_prefixed_xml_get_results(tmp_path):
    with zipfile.ZipFile(TEMPLATE) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as copy:
        for name in source.namelist():
            xml = source.read(name).decode()
            if name.endswith("sheet1.xml"):
                xml = re.sub(r"<f>B[3-7].*?</v>", '<f t="shared" si="0"/>', xml)
                xml = xml.replace("<f>", '<f t="shared" ref="D2:D7" si="0">')
                xml = re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x=")
            copy.writestr(name, xml)
    assert column(with_results(tmp_path / "a.xlsx"), "D")[1:4] == [10, 4.4, 54]


def test_a_file_that_needs_no_results_gets_none(tmp_path):
    openpyxl.Workbook().save(tmp_path / "plain.xlsx")
    (tmp_path / "text.xlsx").write_text("a,b")
    (tmp_path / "cut.xlsx").write_bytes(TEMPLATE.read_bytes()[:3000])
    assert [with_results(path) for path in (TEMPLATE, *tmp_path.iterdir())] == [None] * 4


def test_a_workbook_too_large_to_compute_is_named(saved, monkeypatch):
    monkeypatch.setattr(formulas, "_MOST_SHEETS_BYTES", 100)
    outcome = saved("=B1")
    assert outcome.data is None and "too large" in outcome.not_computed[0]
