"""The ledger of rows, as a model hears it and as a reviewer reads it."""

import json

import pytest

from kernelgateway import connect

# 5,000 sales, of which 37 have no readable price, 1,205 no region and 500 an unknown product.
SALES = "\n".join(
    [
        "id,product,region,price,day",
        *(
            f"{n},P{n % 10},{'' if n < 1205 else 'NS'[n % 2]},{'call us' if n < 37 else n % 90},"
            f"{'soon' if n < 3 else '2025-01-31'}"
            for n in range(5000)
        ),
    ]
).encode()
IN_THE_FILE = (
    "5,000 rows in the file, with **40 unreadable values** "
    "(such as `call us` in column `price`, line 2)"
)
START = """import io, numpy as np, pandas as pd
df = pd.read_csv('/inputs/sales.csv')
clean = df.dropna().assign(price=lambda d: d.price.astype(int))
names = pd.DataFrame({'product': [f'P{n}' for n in range(12)], 'name': list('abcdefghijkl')})
BAD = 'a,b\\n1,2\\n1,2,3\\n4,5\\n6,7,8\\n'"""


@pytest.fixture
def chat(gateway):
    with connect(gateway.url, gateway.token) as conversation:
        conversation.upload(SALES, "sales.csv")
        assert conversation.run(START).notices == []
        yield conversation


def told(chat, code):
    result = chat.run(code)
    assert (result.status, result.stderr) == ("ok", ""), result.text
    assert all(notice.message in result.text for notice in result.notices)
    return [(notice.code, notice.message) for notice in result.notices]


def sheet_and_notes(chat, tmp_path):
    cells = json.loads(chat.notebook(tmp_path / "chat.ipynb").read_text())["cells"]
    sheet, *notes = (cell["source"] for cell in cells if cell["cell_type"] == "markdown")
    return sheet, "\n".join(notes)


SURPRISES = [
    ("df.merge(names[1:], on='product')", "rows_dropped", "500 of the left table's 5,000", "'P0'"),
    ("pd.merge(names[2:], df)", "rows_dropped", "1,000 of the right table's 5,000", "'P0', 'P1'"),
    (
        "df.join(names[3:].set_index('product'), on='product', how='inner')",
        *("rows_dropped", "1,500 of the left", "'P2'"),
    ),
    (
        "df.merge(pd.concat([names, names[:1]]), on='product', how='left')",
        *("rows_multiplied", "5,500 rows of 5,000", "'P0'"),
    ),
    (
        "df.merge(pd.DataFrame({'id': [*range(5000), *range(34)]}))",
        *("rows_multiplied", "5,034 rows of 5,000", "'0', '1', '2'"),
    ),
    ("df.groupby('region').id.sum()", "rows_dropped", "1,205 of 5,000 rows", "'region'"),
    ("df[1:].groupby(['product', 'region']).agg(n=('id', 'sum'))", "rows_dropped", "1,204 of", ""),
    ("[len(part) for _, part in df[2:].groupby('region')]", "rows_dropped", "1,203 of", ""),
    ("df[3:].pivot_table('id', 'region', margins=True)", "rows_dropped", "1,202 of 4,997", ""),
    ("pd.crosstab(df.region[4:], df['product'])", "rows_dropped", "1,201 of", ""),
    ("pd.to_numeric(df.price, errors='coerce')", "values_blanked", "37 values", "'call us'"),
    ("df[['price']][1:].apply(pd.to_numeric, errors='coerce')", "values_blanked", "36 values", ""),
    (
        "df.price[:99].apply(lambda text: pd.to_numeric(text, errors='coerce'))",
        *("values_blanked", "37 values", "'call us'"),
    ),
    (
        "def tidy(d):\n    return d.assign(day=pd.to_datetime(d.day, format='ISO8601', "
        "errors='coerce'))\ndf.pipe(tidy).head()",
        *("values_blanked", "Line 2: 3 values in 'day'", "'soon'"),
    ),
    ("df.region.map({'N': 'North'})", "values_blanked", "1,898 values in 'region'", "'S'"),
    ("pd.read_csv(io.StringIO(BAD), on_bad_lines='skip')", "rows_dropped", "2 of 4", "'line 3'"),
    (
        "pd.read_csv(io.StringIO(BAD + '1,1'), on_bad_lines='skip', engine='python')",
        *("rows_dropped", "2 of 5", ""),
    ),
    (
        "pd.read_csv(io.StringIO(BAD + '1,1,1'), on_bad_lines='skip', engine='pyarrow')",
        *("rows_dropped", "3 of 5", ""),
    ),
]
SOUND = [
    "df[df.id > 100].dropna().drop_duplicates().head()",
    "df.merge(names, on='product')",
    "names.merge(df, on='product')",
    "df.merge(names[1:], on='product', how='left')",
    "df.merge(names[1:], on='product', how='outer', indicator=True)",
    "names.merge(names, how='cross')",
    "clean.groupby('product').price.sum().nlargest(3).reset_index().merge(names)",
    "pd.merge_asof(clean[['id']], clean[['id', 'price']][::2], on='id')",
    "df.groupby('region', dropna=False).size()",
    "df.groupby('region', dropna=True).size()",
    "df.groupby('region').id.transform('sum')",
    "clean.pivot_table('price', 'region', 'product', aggfunc='sum')",
    "clean.set_index(pd.to_datetime(clean.day)).resample('MS').price.sum()",
    "df.describe(include='all'), df.value_counts(), df.region.value_counts(), df.isna().sum()",
    "pd.to_numeric(pd.Series(['1', '', ' ', None]), errors='coerce')",
    "pd.to_datetime(clean.day, errors='coerce')",
    "df.region.map({'N': 'North', 'S': None})",
    "(df.region.map({'N': 'North'})\n    .fillna('Other'))",
    "df.region.map(str.lower, na_action='ignore')",
    "pd.read_csv('/inputs/sales.csv', on_bad_lines='skip', nrows=5)",
    "import pickle; pickle.loads(pickle.dumps((df, pd.to_numeric)))",
]


def test_rows_that_vanish_or_multiply_are_told_once_with_true_counts(chat):
    for code, kind, counts, example in SURPRISES:
        [(notice, message)] = told(chat, code) or [(None, code)]
        assert notice == kind and counts in message and example in message, message
        assert told(chat, code) == [], code


def test_sound_code_stays_quiet(chat):
    assert [code for code in SOUND if told(chat, code)] == []


def test_warnings_and_errors_still_name_the_cells_own_line(chat):
    result = chat.run("pd.to_datetime(pd.Series(['31/01/2025']))\npd.to_numeric(df.price)")
    assert "<cell-" in result.stderr and "kernelgateway" not in result.text
    assert result.error.name == "ValueError" and "This cell, line 2" in result.error.traceback


def test_the_sheet_follows_a_files_rows_into_each_file_made_from_it(chat, tmp_path):
    told(chat, "df = df.rename(columns=str.upper).assign(one=1).sort_values('DAY')")
    told(chat, "totals = df.groupby('REGION').one.sum().reset_index()")
    told(chat, "totals.to_csv('totals.csv'); df = df.dropna(); df[:95].to_excel('a.xlsx')")
    told(chat, "import duckdb; duckdb.sql('SELECT count(*) FROM df').df().to_csv('count.csv')")
    sheet, notes = sheet_and_notes(chat, tmp_path)
    assert "**Rows or values were lost or repeated on the way.**" in sheet
    assert (
        f"{IN_THE_FILE}, 5,000 read, 3,795 reached `totals.csv`; cell 3 left out 1,205 of "
        "5,000. Also 5,000 read, 95 reached `a.xlsx`; cell 4 left out 4,905 of 5,000."
    ) in sheet
    assert "**They cannot be followed** to `count.csv`" in sheet
    assert "Rows of its tables: `df` 5,000 → 3,795." in notes


@pytest.mark.parametrize(
    ("code", "verdict", "line"),
    [
        ("pd.read_csv(PATH, nrows=5)", "**No.** Only a part", f"{IN_THE_FILE}, 5 read"),
        (
            "pd.concat(pd.read_csv(PATH, chunksize=2000, dtype=str)).to_parquet('all.parquet')",
            *("**Yes.** Every row was read", "5,000 read, 5,000 reached `all.parquet`"),
        ),
        (
            "pd.read_csv(PATH).groupby('product').size().head(3).to_csv('top.csv')",
            *("only a part of its rows was used", "an uncounted part reached `top.csv`"),
        ),
        ("len(open(PATH).readlines())", "**Not shown.** Counts", "**Its rows cannot be followed**"),
    ],
)
def test_the_sheet_claims_only_the_rows_that_it_followed(gateway, tmp_path, code, verdict, line):
    with connect(gateway.url, gateway.token) as chat:
        chat.upload(SALES, "sales.csv")
        told(chat, f"import pandas as pd; PATH = '/inputs/sales.csv'\n{code}")
        sheet, _ = sheet_and_notes(chat, tmp_path)
    assert verdict in sheet and line in sheet


def test_a_forged_ledger_is_recorded_as_incomplete(chat, tmp_path):
    forge = "from kernelgateway_ipython.tracing.rows import ledger; ledger.note('x', -1, '', 0, 0)"
    assert told(chat, forge) == []
    assert "Its ledger of rows is not complete." in sheet_and_notes(chat, tmp_path)[1]


def test_a_table_under_a_key_that_is_no_name_does_not_end_the_kernel(chat):
    assert told(chat, "for year in (2024, 2025): globals()[year] = part = df.head()") == []
    assert chat.run("len(df)").value == "5000"
