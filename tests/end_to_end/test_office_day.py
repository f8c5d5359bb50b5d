"""From a messy CSV, an .xls and a PDF invoice to documents, each opened outside the sandbox."""

import io
import re
from decimal import Decimal
from pathlib import Path

import docx
import openpyxl
import pptx
import pypdf
import pytest
import xlwt
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.platypus import Paragraph, SimpleDocTemplate, Table

pytestmark = pytest.mark.slow

CELLS = re.findall(
    r"(?ms)^# %%(?: (error|notice): (.*?))?\n(.*?)(?=^# %%|\Z)",
    Path(__file__).with_name("office_day.ipy").read_text(),
)
BUDGET = {"Genève": 42_000_000, "Köln": 29_000_000, "Zürich": 60_000_000}
SIZES = {"Genève": 3, "Köln": 2, "Zürich": 4}
SEASON = [0, -8, 2, 5, 3, -4, -12, -15, 4, 9, 14, 25]


def sale(region, month):
    """A month's amount and discount: a trend and a season. Month 0 is January 2022."""
    amount = SIZES[region] * (1_000_000 + 6000 * month + 9000 * SEASON[month % 12])
    return amount + Decimal("0.37"), Decimal("150.50") if region == "Köln" else Decimal(0)


def net(regions, months):
    sales = [sale(region, month) for region in regions for month in months]
    return sum(amount - discount for amount, discount in sales)


def messy_csv():
    """A preamble, decimal commas, a region named only where it changes, a repeat and a total."""

    def money(value):
        return f"{value:,.2f} €".translate(str.maketrans(",.", ".,")) if value else ""

    rows = []
    for region in SIZES:
        for month in range(36):
            day = f"05.{month % 12 + 1:02}.{2022 + month // 12}"
            name = "" if month else f" {region.upper()} "
            rows.append(";".join([day, name, *map(money, sale(region, month))]))
    total = f"Total;;{money(net(SIZES, range(36)))};"
    head = ["Umsätze 2022–2024", "Export vom 06.01.2025", "", "Date; Region ;Amount;Discount"]
    return "\r\n".join([*head, *rows, rows[-1], total]).encode("cp1252")


def budget_xls():
    book, file = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("Budget 2024")
    for number, row in enumerate([("Approved budget",), ("Region", "Budget"), *BUDGET.items()]):
        for column, value in enumerate(row):
            sheet.write(number, column, value)
    book.save(file)
    return file.getvalue()


def invoice_pdf():
    lines = [("Item", "Amount"), ("Audit", "12,400.00"), ("Travel", "1,086.25")]
    table = Table(lines, style=[("GRID", (0, 0), (-1, -1), 0.5, "black")])
    file = io.BytesIO()
    title = Paragraph("Invoice R-2024-117", getSampleStyleSheet()["Title"])
    SimpleDocTemplate(file).build([title, table])
    return file.getvalue()


@pytest.fixture(scope="module")
def delivered(chat_in):
    """Holds the conversation, and gives a function that downloads one of its files."""
    chat = chat_in("default")
    chat.upload("sales.csv", messy_csv())
    chat.upload("budget.xls", budget_xls())
    chat.upload("invoice.pdf", invoice_pdf())
    assert len(CELLS) == 25
    for kind, told, code in CELLS:
        result = chat.run(code)
        assert result.status == ("error" if kind == "error" else "ok"), f"{code}\n{result.text}"
        assert told in result.text and result.stderr == "", f"{code}\n{result.text}"
        assert bool(result.notices) == (kind == "notice"), f"{code}\n{result.text}"
    return lambda name: io.BytesIO(chat.download(name).raise_for_status().content)


ACTUAL = {region: net([region], range(24, 36)) for region in SIZES}
TOTAL = f"€{sum(ACTUAL.values()):,.2f}"
TABLE = [
    [region, f"{actual:,.2f}", f"{BUDGET[region]:,}", f"{actual / BUDGET[region] - 1:+.1%}"]
    for region, actual in ACTUAL.items()
]


def test_the_workbooks_have_the_figures_the_forecast_and_their_formats(delivered):
    book = openpyxl.load_workbook(delivered("results.xlsx"))
    sheet = book["Variance"]
    rows = [row[:3] for row in sheet.values]
    assert rows[1:4] == [(region, float(ACTUAL[region]), BUDGET[region]) for region in SIZES]
    assert (sheet["B5"].value, sheet["B5"].number_format) == ("=SUM(B2:B4)", "#,##0.00")
    stored = openpyxl.load_workbook(delivered("results.xlsx"), data_only=True)
    assert stored["Variance"]["B5"].value == float(sum(ACTUAL.values()))
    assert (sheet["A1"].font.bold, sheet.freeze_panes, len(sheet._charts)) == (True, "A2", 1)

    _, *forecast = book["Forecast"].values
    assert [(day.year, day.month) for day, _ in forecast] == [(2025, n) for n in range(1, 7)]
    truth = [float(net(SIZES, [month])) for month in range(36, 42)]
    assert [value for _, value in forecast] == pytest.approx(truth, rel=0.01)

    lines = openpyxl.load_workbook(delivered("invoice_lines.xlsx"))["Invoice"]
    assert list(lines.values) == [("Item", "Amount"), ("Audit", 12400), ("Travel", 1086.25)]
    assert lines["B1"].font.bold


def test_the_word_report_has_the_totals_the_table_and_the_chart(delivered):
    report = docx.Document(delivered("report.docx"))
    assert f"{TOTAL}. Invoice R-2024-117 (€13,486.25)" in report.paragraphs[1].text
    assert [[cell.text for cell in row.cells] for row in report.tables[0].rows][1:] == TABLE
    assert len(report.inline_shapes) == 1


def test_the_deck_has_a_native_chart_and_the_picture(delivered):
    title, bars, picture = pptx.Presentation(delivered("deck.pptx")).slides
    growth = Decimal("1.1") * sum(BUDGET.values()) / sum(ACTUAL.values()) - 1
    assert title.placeholders[1].text.endswith(f" {growth:.1%}")
    plot = bars.shapes[1].chart.plots[0]
    assert dict(zip(plot.categories, plot.series[0].values, strict=True)) == {
        region: float(actual) for region, actual in ACTUAL.items()
    }
    assert picture.shapes[1].image.size == (1080, 480)


def test_the_pdf_has_its_cover_the_summary_and_the_invoice(delivered):
    cover, summary, invoice = pypdf.PdfReader(delivered("board_pack.pdf")).pages
    assert cover.extract_text() == "Board pack"
    text = summary.extract_text()
    assert f"{TOTAL} →" in text and all(value in text for row in TABLE for value in row)
    assert len(summary.images) == 1
    assert "R-2024-117" in invoice.extract_text()
