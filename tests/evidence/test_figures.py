"""Which numbers in a text are figures, and the verdict that each gets from a record."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway import events
from kernelgateway.evidence.figures import documents, finding
from kernelgateway.evidence.figures.prose import figures_in
from kernelgateway.evidence.figures.verdicts import Search


def cell(id, code, printed="", status="ok", reads=(), defines=()):
    outputs = [{"output_type": "stream", "name": "stdout", "text": printed}]
    used = events.Used(read=list(reads))
    return [
        events.CellSubmitted(cell=id, caller="c", model=None, code=code, timeout=1),
        events.CellStarted(cell=id),
        events.CellFinished(
            cell=id, status=status, outputs=outputs, used=used, defined=list(defines)
        ),
    ]


def searched(figures, record):
    search = Search(figures)
    for event in record:
        search.add(event.model_dump())
    return search


def verdicts(answer, record):
    return [figure.verdict for figure in searched(figures_in(answer), record).checked()]


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("Net was $180,667.75, up 23.9%.", ["$180,667.75", "23.9%"]),
        ("**1.2M** units, or €3.4 billion", ["1.2M", "€3.4 billion"]),
        ("from 10-12% to -5.2 percent", ["10", "12%", "-5.2 percent"]),
        ("Umsatz: 180.667,75 € bei 1.205 Zeilen", ["180.667,75", "1.205"]),
        ("180 667,75 € and CHF 1'200.50", ["180 667,75", "CHF 1'200.50"]),
        ("10 200 ml cups for 1\u202f200\u00a0€", ["10", "200", "1\u202f200"]),
        ("| North | 1,204 | (37.50) |", ["1,204", "37.50"]),
        ("3.5x as many, 12kg, a 30-day mean of .25", ["3.5", "12", "30", ".25"]),
        ("On 2025-03-14, 3/14/2025, 14.03.2025, March 14, 2025 or 14th March at 09:30", []),
        ("In 2024, FY2025, 2024/25 and Q3", []),
        ("1. First\n2) Second\n## 3. Third\n**4.** Fourth", []),
        ("INV-1042, 85123A, #17, 00417, v1.2.3, report_2.xlsx, 7.csv and account 4010", []),
        ("See cell 4, rows 10-12 and https://example.org/a/15?b=2.5", []),
        ("It cost $2024 for 2,024 items in March 15% more", ["$2024", "2,024", "15%"]),
    ],
)
def test_dates_years_list_numbers_and_codes_are_not_figures(text, figures):
    assert [figure.text for figure in figures_in(text)] == figures


@pytest.mark.parametrize(
    ("printed", "said", "is_found"),
    [
        ("180667.7512", "$180,667.75", True),
        ("180667.7512", "180.667,75 €", True),
        ("180,667.75", "180,668", True),
        ("180667.75", "181,000", True),
        ("180667.75", "$180.7K", True),
        ("180667.75", "over 180,000", True),
        ("180667.75", "180,667.57", False),
        ("180667.75", "180,667", False),
        ("180,667.75", "667.75", False),
        ("180667.75", "200,000", False),
        ("5034", "5,000", False),
        ("5034", "about 5,000", True),
        ("np.float64(0.23901)", "23.9%", True),
        ("23.9%", "0.239", True),
        ("23.9", "23.94%", False),
        ("0.239", "239%", False),
        ("1.234568e+06", "1.2M", True),
        ("1.2M", "1.2B", False),
        ("-5.21", "fell by 5.2%", True),
        ("5.21", "-5.2%", False),
        ("-5.21", "+5.2%", False),
        ("(1,200.50)", "-1,200.50", True),
        ("2.675", "2.68", True),
        ("North,120,345", "345", True),
        ("1.234", "1,234", False),
        ("2025-03-14", "14 orders", False),
        ("   a\n0  x\n1  y\n2  z", "2 orders", False),
    ],
)
def test_a_figure_may_be_rounded_and_written_in_any_usual_way(printed, said, is_found):
    verdict = "computed" if is_found else "not_found"
    assert verdicts(said, cell("a", "show()", printed)) == [verdict]


@given(st.integers(1000, 10**12), st.integers(0, 3), st.sampled_from(["", ","]))
def test_a_rounded_figure_is_found_also_by_a_search_and_its_neighbour_is_not(number, places, mark):
    value = number / 997 + 3000
    record = cell("a", "show()", f"{value!r}")
    said = f"{value:{mark}.{places}f}"
    assert verdicts(f"1.5 and ${said}", record)[1] == "computed"
    assert any(stem in repr(value).encode() for stem in finding.stems(said))
    assert finding.shows(record[-1].model_dump(), said)
    assert verdicts(f"1.5 and ${value + 0.02:{mark}.2f}", record)[1] == "not_found"


@pytest.mark.parametrize(
    ("code", "printed"),
    [
        ("print('Growth: 12.4%')", "Growth: 12.4%"),
        ("growth = 12.4\nprint(growth)", "12.4"),
        ("print(f'{0.124:.1%}')", "12.4%"),
        ("print(round(12.437, 1))", "12.4"),
        ("pd.DataFrame({'growth': [12.4]})", "   growth\n0    12.4"),
        ("doc.add_paragraph('Sales grew 12.4%')", ""),
    ],
)
def test_printing_a_typed_number_does_not_compute_it(code, printed):
    assert verdicts("12.4%", cell("a", code, printed)) == ["typed"]


def test_a_number_typed_in_one_cell_and_printed_by_another_stays_typed():
    typing = cell("a", "growth = 12.4", defines=["growth"])
    assert verdicts("12.4%", typing + cell("b", "growth", "12.4", reads=["growth"])) == ["typed"]
    assert verdicts("12.4%", typing + cell("b", "real()", "12.4")) == ["computed"]


def test_a_setting_in_the_code_does_not_hide_a_count():
    code = "print(df.head(5), round(x, 2), f'{n:8.1f}')  # 37"
    assert verdicts("5, 2, 8.1 and 37", cell("a", code, "5 2 8.1 37")) == ["computed"] * 4


def test_each_figure_gets_its_best_verdict_and_first_cell():
    asked = events.MessageAdded(caller="c", role="user", text="At 19% VAT?", figures=[])
    said = events.MessageAdded(caller="c", role="assistant", text="77.7", figures=[])
    record = [
        *(asked, said),
        *cell("a", "run(0.19)", "23.9 41.5", status="timeout"),
        *cell("b", "print(23.9, 8.25, run())", "23.9 8.25 41.5"),
    ]
    checked = searched(figures_in("41.5, 19%, 23.9, 8.25, 77.7"), record).checked()
    assert [(figure.verdict, figure.cell) for figure in checked] == [
        ("computed", "b"),
        ("given", None),
        ("partial", "a"),
        ("typed", "b"),
        ("not_found", None),
    ]


@pytest.mark.parametrize(
    ("code", "typed"),
    [
        ("doc.add_paragraph('Sales grew 12.4%')", "12.4%"),
        ("c.drawString(72, 720, f'{name} owes $1,200.50')", "$1,200.50"),
        ("box.text = 'We shipped 4810 units'", "4810"),
        ("doc.add_paragraph('Sales grew 23.9%')", None),
        ("doc.add_paragraph(f'Sales grew {growth:.1f}% to {total:,.2f}')", None),
        ("doc.add_heading('Top 10 in Q3 2025, as of 30 September', 1)", None),
        ("ax.set_title('Mean and 95% confidence'); ws['A1'] = '=B1*1.19'", None),
        ("p.text = 'x'; c.number_format = '#,##0.00'; d.number_format = '0.0%'", None),
        ("doc.add_paragraph(f'Over 1,000: {(df.x > 1000).sum()}')", None),
        ("doc.add_paragraph(title)\nprint('Took 12.4 s')", None),
    ],
)
def test_only_an_uncomputed_figure_in_a_documents_text_is_told(code, typed):
    assert documents.writes_text(code, [])
    record = cell("a", "growth()", "0.2391") + cell("b", code)
    told = [n.message for n in documents.notices(searched(documents.typed_figures(code), record))]
    assert [message.split(" is typed")[0] for message in told] == ([typed] if typed else [])


@pytest.mark.parametrize("unit", ["1,", "1.", "'", "{", "1 ", " ", "1-", "f'{", "\\", "9"])
def test_repetitive_text_is_read_to_its_end(unit):
    text = unit * 20_000
    assert verdicts(f"{text} x 777.5", cell("a", text, f"{text} x 777.5"))[-1] == "computed"
