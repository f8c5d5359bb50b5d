"""The files that a cell hands over: what they hold, and what the model is told of them."""

import base64
import io
import zipfile
from pathlib import Path

import openpyxl
import pypdf
import pytest
from PIL import Image

from tests.talks import notices

TEMPLATE = (Path(__file__).parents[1] / "extensions/office/template.xlsx").read_bytes()
BOOK = "import openpyxl, pandas as pd\nbook = openpyxl.Workbook(); sheet = book.active\n"
DECK = """from pptx import Presentation
from pptx.util import Inches
deck = Presentation(); slide = deck.slides.add_slide(deck.slide_layouts[5])
"""
REPORT = """import io, docx, PIL.Image
from docx.shared import Inches
PIL.Image.new('RGB', (300, 100), 'red').save(red := io.BytesIO(), 'PNG')
report = docx.Document(); report.add_heading('Łódź 合計'); report.add_page_break()
"""


def pictures(result):
    encoded = (one.get("image/png") or one["image/jpeg"] for one in result.displays)
    return [Image.open(io.BytesIO(base64.b64decode(each))) for each in encoded]


async def values(talk, name):
    book = openpyxl.load_workbook(io.BytesIO(await talk.download(name)), data_only=True)
    return list(book.active.values)


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
async def test_formulas_have_values_in_the_file_and_in_the_cell_that_saves_it(talk, engine):
    result = await talk.ok(
        "import pandas as pd\n"
        "rows = [[2, 3, '=A2*B2'], [4, 0, '=A3*B3'], [None, None, '=SUMIF(A2:A3,\">1\",C2:C3)']]\n"
        f"pd.DataFrame(rows).to_excel('a.xlsx', index=False, engine='{engine}')\n"
        "shutil.copy('a.xlsx', 'b.xlsx'); pd.read_excel('a.xlsx')[2].tolist()"
    )
    assert (result.value, result.notices) == ("[6, 0, 6]", [])
    assert [row[2] for row in await values(talk, "b.xlsx")] == [2, 6, 0, 6]


async def test_a_workbook_that_is_closed_in_a_later_cell_gets_its_values_then(talk):
    await talk.ok("import pandas as pd; writer = pd.ExcelWriter('a.xlsx')")
    await talk.ok("pd.DataFrame([['=6*7']]).to_excel(writer, index=False); writer.close()")
    assert await values(talk, "a.xlsx") == [(0,), (42,)]


async def test_only_the_errors_of_the_last_save_are_told(talk):
    save = "sheet['A1'], sheet['A2'] = {!r}, {!r}; book.save('a.xlsx'); pd.read_excel('a.xlsx');"
    result = await talk.ok(BOOK + save.format("=1/Z99", "=RAND()"))
    assert notices(result) == ["formula_errors", "formulas_not_computed"]
    assert "a.xlsx, Sheet!A1 (=1/Z99): #DIV/0!" in result.text and "Sheet!A2" in result.text
    assert (await talk.ok(save.format("=1/Z99", 1) + save.format("=1/2", 1))).notices == []


async def test_xlsxwriter_keeps_a_given_zero_and_makes_up_none(talk):
    result = await talk.ok(
        "import xlsxwriter\nwith xlsxwriter.Workbook('a.xlsx') as book:\n"
        "    sheet = book.add_worksheet()\n"
        "    sheet.write_formula('A1', '=RAND()', value=0); sheet.write('B1', '=RAND()')\n"
        "    sheet.write_array_formula('C1:D1', '{=A3:B3+1}')\n"
        "    columns = [{'total_function': 'sum'}, {'formula': '=2+2'}]\n"
        "    sheet.add_table('A2:B4', {'total_row': True, 'data': [[5]], 'columns': columns})"
    )
    first, _, row, total = await values(talk, "a.xlsx")
    assert (first, row[:2], total[0]) == ((0, None, 6, 5), (5, 4), 5)
    assert notices(result) == ["formulas_not_computed"] and "!A1" not in result.text


async def test_computing_and_drawing_leave_the_rollback_intact(own_talk, after_a_kill):
    await own_talk.ok(
        f"{BOOK}{DECK}{REPORT}sheet['A1'] = '=1+1'\n"
        "for file, name in (book, 'a.xlsx'), (deck, 'a.pptx'), (report, 'a.docx'):\n"
        "    file.save(name); show_pages(name, 1)"
    )
    result = await own_talk.run("import os; os.kill(os.getpid(), 9)")
    assert result.variables == after_a_kill


@pytest.mark.parametrize(
    ("code", "told"),
    [
        (
            f"{DECK}slide.shapes.add_table(2, 2, Inches(1), Inches(2), Inches(11), Inches(1))",
            "a.pptx, slide 1: Table 2 goes 2.0 in past the right edge",
        ),
        (
            f"{DECK}table = slide.shapes.add_table(30, 1, 0, 0, Inches(5), Inches(2)).table\n"
            "for row in table.rows: row.cells[0].text = 'x'",
            "past the bottom edge",
        ),
        (
            f"{DECK}bullets = deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1]\n"
            "bullets.text = 'A point\\n' * 14",
            "slide 2: text goes",
        ),
        (f"{REPORT}report.add_picture(red, width=Inches(9))", "page 2: a picture goes 1.8 in past"),
        (
            f"{REPORT}table = report.add_table(1, 8); table.autofit = False\n"
            "for cell in table.rows[0].cells: cell.width = Inches(1.5)",
            "a.docx, table 1 goes 4.8 in past the right edge",
        ),
    ],
    ids=["wide table", "long table", "bullets", "picture", "table in Word"],
)
async def test_what_runs_off_its_page_is_told(talk, code, told):
    save = "deck.save('a.pptx')" if "deck" in code else "report.save('a.docx')"
    result = await talk.ok(f"{code}\n{save}")
    assert notices(result) == ["off_the_page"] and told in result.text


async def test_pages_are_shown_and_converted_and_a_sound_file_gets_no_notice(talk):
    result = await talk.ok(
        f"{DECK}{REPORT}report.add_picture(red, width=Inches(6)); report.save('a.docx')\n"
        "slide.shapes.add_picture(red, Inches(1), Inches(3), Inches(8)).crop_left = 0.4\n"
        "slide.shapes.add_shape(1, -Inches(1), 0, Inches(12), Inches(1)); deck.save('a.pptx')\n"
        "to_pdf('a.docx', 'a.pdf'); show_pages('a.pdf', pages=[2]); show_pages('a.pptx')"
    )
    page, slide = pictures(result)
    assert page.getpixel((400, 200))[:3] == slide.getpixel((500, 450))[:3] == (255, 0, 0)
    assert result.notices == [] and "page 2" in result.text and "stand-ins" in result.stdout
    converted = pypdf.PdfReader(io.BytesIO(await talk.download("a.pdf")))
    assert "Łódź 合計" in converted.pages[0].extract_text()
    assert "from 1 to 2" in (await talk.run("show_pages('a.docx', 3)")).error.message
    assert ".pptx" in (await talk.run("to_pdf('a.pdf', 'b.pdf')")).error.message


async def test_an_empty_figure_is_told_and_a_chart_is_not(talk):
    draw = "import matplotlib.pyplot as plt; plt.figure(figsize=(1, 1)); plt.bar([1], [1])\n"
    result = await talk.ok(f"{draw}plt.show(); plt.title('x'); plt.savefig('bars.png')")
    assert notices(result) == ["blank_picture"] and "bars.png" in result.text
    assert (await talk.ok(f"{draw}plt.savefig('bars.png'); plt.close()")).notices == []


async def test_letters_that_a_pdfs_font_lacks_are_told_with_a_way_that_works(talk):
    draw = "page.drawString({}, 72, 'CO₂ in Łódź: ₹, € α'); page.save()"
    result = await talk.ok(
        "from reportlab.pdfgen.canvas import Canvas\npage = Canvas('a.pdf'); " + draw.format(560)
    )
    assert notices(result) == ["missing_glyphs", "off_the_page"]
    assert "`Ł`, `ź`, `₂`, `₹`." in result.text
    result = await talk.ok(
        "from reportlab.pdfbase import pdfmetrics\nfrom reportlab.pdfbase.ttfonts import TTFont\n"
        "pdfmetrics.registerFont(TTFont('DejaVu', 'DejaVuSans.ttf'))\n"
        "page = Canvas('a.pdf'); page.setFont('DejaVu', 12); " + draw.format(72)
    )
    assert result.notices == []


async def test_a_photo_is_shown_small_and_upright(talk):
    for name, size in (("large.jpg", (4000, 3000)), ("small.jpg", (40, 30))):
        (exif := Image.Exif())[0x0112] = 6
        Image.new("RGB", size, "blue").save(photo := io.BytesIO(), "JPEG", exif=exif)
        await talk.upload(name, photo.getvalue())
    result = await talk.ok(
        "import IPython.display, PIL.Image\nfor name in '/inputs/large.jpg', '/inputs/small.jpg':\n"
        "    display(PIL.Image.open(name), IPython.display.Image(name))"
    )
    assert [one.size for one in pictures(result)] == [(1500, 2000)] * 2 + [(30, 40)] * 2
    assert "show_pages" in (await talk.run("import pytesseract")).hint


async def test_an_uploaded_module_imports_and_its_replacement_is_told(talk):
    await talk.upload("rates.py", b"VAT = 19")
    assert await talk.value("import rates; rates.VAT") == "19"
    await talk.upload("rates.py", b"VAT = 25")
    result = await talk.ok("import rates; rates.VAT")
    assert result.value == "25" and "module_replaced" in notices(result)


async def test_an_upload_that_is_missed_with_no_error_gets_the_hint(talk):
    await talk.upload("prices.tsv", b"a\tb\n1\t2\n")
    hint = "That file is an input: open it as `/inputs/prices.tsv`."
    for code in (
        "try: open('prices.tsv')\nexcept OSError: pass",
        "import glob; glob.glob('*.tsv')",
        "os.path.exists('/mnt/data/prices.tsv')",
    ):
        result = await talk.ok(code)
        assert result.hint == hint and "hint" not in notices(result)
    await talk.ok("folder = '/inputs'")
    for code in (
        "open(os.path.join(folder, 'prices.tsv')).close()",
        "open('prices.tsv', 'w').close()",
    ):
        assert (await talk.ok(code)).hint is None


FILL_IN = """
import shutil, openpyxl
shutil.copy('/inputs/template.xlsx', 'plan.xlsx')
plan = openpyxl.load_workbook('plan.xlsx')
plan['Plan']['B2'] = 40
plan.save('plan.xlsx')
"""
CLOSE = """
import pandas as pd
from openpyxl.styles import Font

sales = pd.read_csv('/inputs/sales.csv')
book = openpyxl.Workbook()
summary = book.active
summary.title = 'Summary'
data = book.create_sheet('Data')
data.append([*sales.columns, 'price', 'amount'])
for n, row in enumerate(sales.itertuples(index=False), 2):
    data.append([*row, f'=XLOOKUP(B{n},Prices!A:A,Prices!B:B)', f'=C{n}*D{n}'])
prices = book.create_sheet('Prices')
for row in pd.read_excel('plan.xlsx')[['item', 'price']].itertuples(index=False):
    prices.append(row)
summary.append(['Region', 'Revenue', 'Share'])
for n, region in enumerate(sorted(set(sales.region)), 2):
    summary.append([region, f'=SUMIF(Data!A:A,A{n},Data!E:E)', f'=B{n}/$B$5'])
    summary[f'C{n}'].number_format = '0.0%'
summary.append(['Total', '=SUM(B2:B3)', '=IF(ROUND(B4-SUM(Data!E:E),2)=0,"OK","CHECK")'])
for cell in summary[1]:
    cell.font = Font(bold=True)
book.save('close.xlsx')
"""
MEND_SHARES = """
for n in (2, 3):
    summary[f'C{n}'] = f'=B{n}/$B$4'
book.save('close.xlsx')
show_pages('close.xlsx', pages=['Summary'])
regions = pd.read_excel('close.xlsx').iloc[:2]
"""
PRESENT = """
from docx import Document
from pptx import Presentation
from pptx.util import Inches

def make_deck(width):
    deck = Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[5])
    slide.shapes.title.text = 'Revenue by region'
    table = slide.shapes.add_table(2, 3, Inches(0.5), Inches(2), Inches(width), Inches(1)).table
    for row, (region, revenue, share) in zip(table.rows, regions.itertuples(index=False)):
        for cell, text in zip(row.cells, [region, f'{revenue:,.2f}', f'{share:.1%}']):
            cell.text = text
    deck.save('close.pptx')

make_deck(12.3)
report = Document()
report.add_heading('Month-end close', 0)
report.add_paragraph(f'Revenue was {regions.Revenue.sum():,.2f}.')
report.save('close.docx')
"""
MEND_SLIDE = """
make_deck(9)
to_pdf('close.docx', 'close.pdf')
show_pages('close.pptx')
show_pages('close.docx')
"""


async def test_a_month_end_close_meets_an_error_and_an_overflow_and_mends_both(own_talk):
    talk = own_talk
    await talk.upload("template.xlsx", TEMPLATE)
    await talk.upload(
        "sales.csv", b"region,item,units\nNorth,bolt,10\nSouth,gear,5\nNorth,nut,25\n"
    )

    result = await talk.ok(FILL_IN)
    assert notices(result) == ["parts_lost"] and "`text boxes and shapes`." in result.text
    assert [row[3] for row in await values(talk, "plan.xlsx")][1:3] == [100, 4.4]
    parts = zipfile.ZipFile(io.BytesIO(await talk.download("plan.xlsx"))).namelist()
    assert "xl/charts/chart1.xml" in parts
    assert "read-only" in (await talk.run("open('/inputs/template.xlsx', 'w')")).hint

    result = await talk.ok(CLOSE)
    assert notices(result) == ["formula_errors"]
    assert "close.xlsx, Summary!C2 (=B2/$B$5) and 1 more up to C3: #DIV/0!" in result.text
    result = await talk.ok(MEND_SHARES)
    assert result.notices == [] and len(pictures(result)) == 1
    assert (await values(talk, "close.xlsx"))[1:] == [
        ("North", 35, 0.28),
        ("South", 90, 0.72),
        ("Total", 125, "OK"),
    ]

    result = await talk.ok(PRESENT)
    assert notices(result) == ["off_the_page"] and "close.pptx, slide 1" in result.text
    result = await talk.ok(MEND_SLIDE)
    assert result.notices == [] and len(pictures(result)) == 2
    report = pypdf.PdfReader(io.BytesIO(await talk.download("close.pdf")))
    assert "Revenue was 125.00." in " ".join(report.pages[0].extract_text().split())
