"""Code as models write it, from habits learnt in other sandboxes and with older libraries."""

import base64
import io
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image
from prometheus_client import REGISTRY

from tests.talks import notices

EXPORTS = Path(__file__).parents[1] / "extensions/tables/exports"
PRELUDE = "import io, warnings, numpy as np, pandas as pd, matplotlib.pyplot as plt\n"


def hint(result):
    assert result.status == "error", result.text
    return result.text.partition("\nHint: ")[2]


@pytest.mark.parametrize(
    "ending",
    [
        "sys.exit(0)",
        "sys.exit()",
        "exit(0)",
        "raise SystemExit",
        "await asyncio.sleep(0); sys.exit(0)",
        "import argparse; argparse.ArgumentParser().parse_args(); sys.exit(0)",
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): pass\nunittest.main()",
    ],
)
async def test_a_script_that_ends_well_is_ok_and_keeps_its_files(talk, ending):
    result = await talk.ok(f"print(1, file=open('a.txt', 'w'))\n{ending}\nprint('x')")
    assert (result.stdout, result.error, notices(result)) == ("", None, ["exited"])
    assert [artifact.name for artifact in result.artifacts] == ["a.txt"]


async def test_a_script_that_ends_badly_is_an_error(talk):
    failing = "import unittest\nclass T(unittest.TestCase):\n    def test(self): 1 / 0\n"
    for ending in ("sys.exit('no data')", "sys.exit(0.0)", f"{failing}unittest.main()"):
        result = await talk.run(ending)
        assert (result.status, result.error.name, result.notices) == ("error", "SystemExit", [])
    await talk.ok("del T")


@pytest.mark.parametrize(
    "showing", ["plt.show()", "display(plt.gcf())", "plt.gcf()", "pass", "raise SystemExit"]
)
async def test_a_figure_that_cannot_be_drawn_is_an_error(talk, showing):
    result = await talk.run(f"{PRELUDE}plt.figure(); plt.title(r'$\\nosuch$')\n{showing}")
    assert (result.status, result.error.name) == ("error", "ValueError")
    assert (result.displays, result.stderr) == ([], "") and "nosuch" in result.text


async def test_latex_and_video_get_hints_that_work(talk):
    latex = "plt.rcParams['text.usetex'] = True; plt.figure(); plt.title('$x^2$'); plt.show()"
    told = hint(await talk.run(PRELUDE + latex))
    await talk.ok("plt.rcParams['text.usetex'] = False")
    assert "['text.usetex'] = False" in told

    await talk.ok(
        "from matplotlib.animation import FFMpegWriter, FuncAnimation\n"
        "film = FuncAnimation(plt.figure(figsize=(1, 1)), lambda _: [], frames=2); plt.close()"
    )
    for use in ("save('a.mp4')", "save('a.mp4', writer=FFMpegWriter())", "to_html5_video()"):
        assert "GIF" in hint(await talk.run(f"film.{use}"))
    (gif,) = (await talk.ok("film.save('name.gif', writer='pillow')")).artifacts
    assert gif.media_type == "image/gif"


@pytest.mark.parametrize(
    ("line", "working"),
    [
        ("df['a'].fillna(0, inplace=True)", "df['a'] = df['a'].fillna(0)"),
        ("df.a.replace(np.nan, 0, inplace=True)", "df.a = df.a.replace(np.nan, 0)"),
        ("df['a'][df.a.isna()] = 0", "df.loc[rows, column] = value"),
        ("df.loc[df.a.isna()]['a'] = 0", "df.loc[rows, column] = value"),
    ],
)
async def test_an_assignment_that_pandas_drops_is_told_whatever_the_filters(talk, line, working):
    await talk.ok(
        f"{PRELUDE}df = pd.DataFrame({{'a': [1, None]}}); rows, column, value = 1, 'a', 0"
    )
    for filters in ("pass", "warnings.filterwarnings('ignore')"):
        result = await talk.ok(f"with warnings.catch_warnings():\n    {filters}\n    {line}")
        assert (notices(result), result.stderr) == (["no_effect"], "")
        assert f"`{working}`" in result.text
    result = await talk.ok(f"{working}\ndf.a.tolist()")
    assert (result.value, result.notices) == ("[1.0, 0.0]", [])


# What a model writes, a piece of the hint, and what it then writes.
OUTDATED = [
    ("df.fillna(method='ffill')", ".ffill()", "df.ffill()"),
    ("df.applymap(str)", ".map", "df.map(str)"),
    ("df.style.applymap(lambda _: '')", ".map", "df.style.map(lambda _: '')"),
    ("df.append(df)", "pd.concat", "pd.concat([df, df])"),
    ("df.a.iteritems()", ".items()", "df.a.items()"),
    ("df.day.dt.week", ".isocalendar().week", "df.day.dt.isocalendar().week"),
    ("df.resample('M', on='day')", "ME, QE", "df.resample('ME', on='day')"),
    ("pd.date_range('2024', periods=2, freq='H')", "h, min", "pd.date_range('2024', '2024', 1)"),
    ("df.groupby('a').mean()", "numeric_only", "df.groupby('a').mean(numeric_only=True)"),
    ("df[['a', 'text']].mean()", "numeric_only", "df.mean(numeric_only=True)"),
    ("df.loc[0, 'a'] = 0.5", ".astype(float)", "df.astype({'a': float})"),
    ("df.a.values[0] = 5", "copy=True", "df.a.to_numpy(copy=True)[0] = 5"),
    ("df.set_index('text').a[0]", ".iloc", "df.set_index('text').a.iloc[0]"),
    ("df.drop('a', 1)", "columns=", "df.drop(columns='a')"),
    ("df.to_excel(io.BytesIO(), 'Q1')", "sheet_name=", "df.to_excel(io.BytesIO(), sheet_name='Q')"),
    ("pd.ExcelWriter(io.BytesIO()).save()", ".close()", "pd.ExcelWriter.close"),
    ("pd.to_numeric(df.text, errors='ignore')", "'coerce'", "pd.to_numeric(df.text, 'coerce')"),
    ("pd.read_csv('a', error_bad_lines=False)", "on_bad_lines", "None"),
    ("pd.read_json('[{\"a\": 1}]')", "io.StringIO", "pd.read_json(io.StringIO('[{\"a\": 1}]'))"),
    ("pd.read_html('<table></table>')", "io.StringIO", "None"),
    ("pd.value_counts([1])", ".value_counts()", "pd.Series([1]).value_counts()"),
    ("from pandas.errors import SettingWithCopyWarning", "no longer", "None"),
    ("np.float(1)", "built-in float", "float(1)"),
    ("np.trapz([1, 2])", "np.trapezoid", "np.trapezoid([1, 2])"),
    ("np.in1d([1], [1])", "np.isin", "np.isin([1], [1])"),
    ("np.irr([-1, 2])", "brentq", "None"),
    ("plt.style.use('seaborn-whitegrid')", "seaborn-v0_8", "plt.style.library['seaborn-v0_8']"),
    ("plt.cm.get_cmap('gray')", "plt.get_cmap", "plt.get_cmap('gray')"),
    ("import PIL.Image; PIL.Image.ANTIALIAS", "LANCZOS", "PIL.Image.LANCZOS"),
    ("import PyPDF2", "Use pypdf", "None"),
    ("import fitz", "pdfplumber", "None"),
    ("df.to_excel('a.xls')", ".xlsx", "None"),
    ("df.to_excel('a.ods')", ".xlsx", "None"),
    ("df.to_hdf('a.h5', key='a')", "Parquet", "df.to_parquet()"),
    ("import locale; locale.setlocale(locale.LC_ALL, 'en_US.UTF-8')", ":,.2f", "None"),
    ("df.to_csv('/home/ubuntu/a.csv')", "under /outputs", "None"),
    ("open('/data/a.txt', 'w')", "under /outputs", "None"),
]


async def test_an_outdated_spelling_gets_a_hint_that_names_the_replacement(talk):
    await talk.ok(
        PRELUDE + "df = pd.DataFrame({'a': [1], 'text': ['x'], 'day': pd.to_datetime(['2024'])})"
    )
    unhelped = []
    for old, told, new in OUTDATED:
        if told not in hint(result := await talk.run(old)):
            unhelped.append(result.text)
        await talk.ok(new)
    assert not unhelped, "\n\n".join(unhelped)


async def test_the_optional_imports_of_pandas_work(talk):
    result = await talk.ok(
        f"{PRELUDE}df = pd.DataFrame({{'a': [1234567.89]}})\n"
        "assert pd.read_html(io.StringIO(df.to_html(index=False)))[0].equals(df)\n"
        "assert pd.read_html(io.StringIO(df.to_html(index=False)), flavor='bs4')[0].equals(df)\n"
        "assert pd.read_xml(io.StringIO(df.to_xml(index=False))).equals(df)\n"
        "assert pd.ExcelWriter(io.BytesIO()).engine == 'openpyxl'\n"
        "print(df.to_markdown())"
    )
    assert "| 1234567.89 |" in result.stdout
    plotly = "import plotly.graph_objects as go; go.Figure().write_image('a.png')"
    assert "Use matplotlib" in hint(await talk.run(plotly))


@pytest.mark.parametrize("kind", ["xls", "xlsb", "ods"])
async def test_plain_read_excel_opens_each_kind_of_workbook(talk, kind):
    await talk.upload(f"sales.{kind}", (EXPORTS / f"sales.{kind}").read_bytes())
    result = await talk.ok(
        f"{PRELUDE}df = pd.read_excel('/inputs/sales.{kind}', 'Data', header=3)\n"
        "df.to_excel('a.xlsx'); pd.read_excel('a.xlsx').amount.tolist()"
    )
    assert (result.value, result.stderr) == ("[1234.5, -20.25, 15000.75]", "")


async def test_duckdb_queries_an_uploaded_file_and_database(talk):
    await talk.ok(
        "import duckdb\nwith duckdb.connect('a.duckdb') as db: db.sql('CREATE TABLE t AS SELECT 7')"
    )
    await talk.upload("a.duckdb", await talk.download("a.duckdb"))
    await talk.upload("a.csv", b"b\n1\n")
    query = "duckdb.connect('/inputs/a.duckdb').sql(\"FROM t, '/inputs/a.csv'\").fetchall()"
    assert await talk.value(query) == "[(7, 1)]"
    assert "with pandas" in hint(await talk.run("duckdb.sql(\"FROM read_xlsx('a.xlsx')\")"))


@pytest.mark.parametrize("folder", ["/mnt/data", "/home/user", "/mnt/user-data/outputs"])
async def test_a_file_in_another_sandboxs_folder_is_an_artifact(talk, folder):
    result = await talk.ok(
        f"os.makedirs('{folder}/out', exist_ok=True)\n"
        f"print(1, file=open('{folder}/out/a.txt', 'w'))"
    )
    assert [artifact.name for artifact in result.artifacts] == ["out/a.txt"]


async def test_a_deliverable_in_tmp_gets_one_notice(talk):
    result = await talk.ok("print(1, file=open(os.path.expanduser('~/report.csv'), 'w'))")
    assert notices(result) == ["not_delivered"] and "/tmp/report.csv" in result.text
    scratch = "import tempfile; held = tempfile.NamedTemporaryFile(suffix='.csv')"
    assert (await talk.ok(scratch)).notices == []
    left = await talk.ok("open(tempfile.mkdtemp() + '/chart.svg', 'w').close()")
    assert notices(left) == ["not_delivered"] and "/chart.svg" in left.text


async def test_many_files_are_told_to_be_zipped_from_tmp(tight):
    code = (
        "os.makedirs(folder)\n"
        "for n in range(20): print(n, file=open(f'{folder}/{n}.txt', 'w'))\n"
        "shutil.make_archive('all', 'zip', folder)"
    )
    result = await tight.run(f"folder = 'statements'\n{code}")
    assert result.status == "artifact_limit" and "build them in /tmp" in result.text
    result = await tight.ok(f"folder = '/tmp/statements'\n{code}; shutil.rmtree(folder)")
    assert ([artifact.name for artifact in result.artifacts], result.notices) == (["all.zip"], [])


async def test_a_figure_with_only_text_is_drawn_and_an_empty_one_is_not(talk):
    result = await talk.ok(f"{PRELUDE}plt.figtext(0.5, 0.5, 'Revenue 1.2M'); plt.show()")
    assert "image/png" in result.text
    assert "image/png" not in (await talk.ok("plt.figure(); plt.show()")).text


async def test_a_named_font_falls_back_in_silence(talk):
    result = await talk.ok(
        f"{PRELUDE}from matplotlib.font_manager import FontProperties\n"
        "for fonts in ({'font.family': 'Arial'}, {'font.sans-serif': ['SimHei']}):\n"
        "    with plt.rc_context(fonts):\n"
        "        plt.figtext(0, 0, '合計 Łódź'); plt.savefig(io.BytesIO()); plt.close()\n"
        "plt.figtext(0, 0, '合計', fontproperties=FontProperties(fname='simhei.ttf')); plt.show()\n"
        "from PIL.ImageFont import truetype\n"
        "names = 'DejaVuSans.ttf', 'arialbd.ttf', 'C:/Windows/Fonts/times.ttf', 'msyh.ttc'\n"
        "print(*(' '.join(truetype(name, 12).getname()) for name in names), sep=', ')"
    )
    assert (result.stderr, result.notices) == ("", [])
    found = "DejaVu Sans Book, DejaVu Sans Bold, DejaVu Serif Book, Noto Sans CJK JP Regular\n"
    assert result.stdout == found
    assert (await talk.run("truetype('/inputs/brand.ttf', 12)")).error.name == "OSError"


async def test_other_scripts_are_drawn_and_what_no_font_has_is_one_notice(talk):
    draw = PRELUDE + "plt.figure(figsize=(1, 1)); plt.title({!r}); plt.axis('off'); plt.show()"
    result = await talk.ok(draw.format("बिक्री ยอดขาย বিক্রয় விற்பனை"))
    assert (result.stderr, result.notices) == ("", [])
    assert Image.open(io.BytesIO(base64.b64decode(result.displays[0]["image/png"]))).width > 150
    result = await talk.ok(draw.format("📈 Sales 🚀"))
    assert (result.stderr, notices(result)) == ("", ["missing_glyphs"])
    assert "`📈`, `🚀`" in result.text


@pytest.mark.parametrize("with_log", [False, True])
async def test_an_uploaded_database_in_wal_mode_reads_whole(talk, tmp_path, with_log):
    name = f"wal #{with_log}.db"
    with closing(sqlite3.connect(tmp_path / name, isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 7 AS a")
        if with_log:
            await talk.upload(f"{name}-wal", (tmp_path / f"{name}-wal").read_bytes())
        else:
            database.close()
        await talk.upload(name, (tmp_path / name).read_bytes())
    await talk.ok("import sqlite3, urllib.parse")
    uri = f"'file:' + urllib.parse.quote('/inputs/{name}') + '?mode=ro', uri=True"
    for opened in (f"'/inputs/{name}'", uri):
        read = f"sqlite3.connect({opened}).execute('SELECT a FROM t').fetchall()"
        assert await talk.value(read) == "[(7,)]"
    write = f"sqlite3.connect('/inputs/{name}').execute('DELETE FROM t')"
    assert "Copy the database" in hint(await talk.run(write))


@pytest.mark.parametrize("show", ["{}", "print({})"])
@pytest.mark.parametrize(
    ("table", "seen"),
    [
        ("pd.DataFrame({'a': [1234567890.12, 5.0, None]})", " 1234567890.12\n1           5.00\n"),
        ("pd.Series([123456789012.34, 1e-9, 1e30])", "123456789012.34\n1       1.000000e-09"),
        ("pd.DataFrame({'a': [2e9, 3e9]}).describe()", "2500000000.0"),
        ("pd.DataFrame(0, range(500), [f'c{n}' for n in range(24)]).head()", "c12"),
        ("pd.Series(range(500)).nlargest(100)", "450"),
        ("pd.DataFrame({'a': ['word ' * 30 + 'end']})", "end"),
    ],
)
async def test_a_table_that_fits_is_shown_whole(talk, show, table, seen):
    result = await talk.ok(PRELUDE + show.format(table))
    assert seen in result.text and "..." not in result.text and not result.notices


async def test_a_large_table_is_short_and_a_cells_own_options_hold(talk):
    large = await talk.ok(PRELUDE + "pd.DataFrame({'a': range(100_000)})")
    assert len(large.text) < 400 and "[100000 rows x 1 columns]" in large.text
    several = await talk.ok("for _ in range(5): print(pd.Series(range(1000)))")
    assert several.notices == [] and several.stdout.count("\n500 ") == 1
    own = await talk.ok(
        "with pd.option_context('display.max_rows', 4, 'display.float_format', '{:.1e}'.format):\n"
        "    print(pd.Series([2e9] * 9))"
    )
    assert own.stdout.count("2.0e+09") == 4


async def test_the_text_of_a_table_does_not_depend_on_what_was_shown(talk):
    result = await talk.ok(
        PRELUDE + "import contextlib\ndf = pd.DataFrame({'a': range(400), 'b': 'some words'})\n"
        "def texts():\n"
        "    print(df, file=(file := io.StringIO()), end='')\n"
        "    with contextlib.redirect_stdout(io.StringIO()) as caught: print(df, end='')\n"
        "    return str(df), repr(df), f'{df}', file.getvalue(), caught.getvalue(), str(df.style)\n"
        "first = texts()\nfor _ in range(3): print('Sales',\n  df)\n"
        "assert texts() == first; [len(text.splitlines()) for text in first]"
    )
    assert result.value == "[401, 401, 401, 401, 401, 403]"
    assert result.stdout.count("\n200 ") == 1 and not result.notices


SIGNATURES = """
import inspect, sys, types
for name in LIBRARIES: __import__(name)
def ours(f): return type(f) is types.FunctionType and '/kernelgateway_' in f.__code__.co_filename
def names(function, **options):
    parameters = list(inspect.signature(function, **options).parameters.values())
    if parameters and parameters[-1].kind is inspect.Parameter.VAR_KEYWORD:
        parameters.pop()
    return [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
wrong, checked = set(), 0
for module in [m for n, m in sys.modules.items() if m and not n.startswith(('kernelg', '__'))]:
    classes = [value for value in vars(module).values() if issubclass(type(value), type)]
    for owner in (module, *(kind for kind in classes if kind.__module__ == module.__name__)):
        for name, function in list(vars(owner).items()):
            if name[0] != '_' and ours(function):
                taken = names(function, follow_wrapped=False)
                if not hasattr(function, '__wrapped__'):
                    if taken and not module.__name__.rpartition('.')[2].startswith('_'):
                        wrong.add(name)
                    continue
                try: wanted = list(inspect.signature(function).parameters.values())
                except ValueError: continue
                checked += 1
                for mine, theirs in zip(taken, wanted):
                    by_name = theirs.kind is theirs.POSITIONAL_OR_KEYWORD
                    if by_name and mine != theirs.name != 'self':
                        wrong.add(name)
                given = {p.name: 0 for p in wanted[len(taken):] if p.kind in (1, 3)}
                try: inspect.signature(function, follow_wrapped=False).bind_partial(**given)
                except TypeError: wrong.add(name)
sorted(wrong), checked > 10
"""


async def test_a_function_that_we_replace_takes_the_arguments_of_its_original(own_talk):
    libraries = "matplotlib.pyplot plotly.io duckdb sqlite3 psutil requests tarfile fpdf xlsxwriter"
    assert await own_talk.value(f"LIBRARIES = {libraries.split()}{SIGNATURES}") == "([], True)"
    result = await own_talk.ok(
        "import matplotlib.pyplot as plt, plotly.io\n"
        "plt.switch_backend(newbackend='agg'); plotly.io.show(fig={'data': []})"
    )
    assert "Plotly figure" in result.text


async def test_a_styler_shows_its_formatted_text(talk):
    result = await talk.ok(
        PRELUDE + "df = pd.DataFrame({'share of sales': [0.256, 1], 'id': 7})\n"
        "df.style.format('{:.1%}').hide(['id'], axis=1).hide().set_caption('Mix')"
    )
    assert result.value.splitlines()[:3] == ["Mix", "share of sales", "         25.6%"]
    assert result.notices == []


async def test_the_machine_has_the_sandboxs_memory(small):
    result = await small.ok(
        "import duckdb, os, psutil\n"
        "memory = psutil.virtual_memory()\n"
        "assert 0 < memory.available < memory.total and psutil.Process().memory_info().rss\n"
        "assert os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') == memory.total\n"
        "print(memory.total >> 20)\n"
        "settings = \"SELECT current_setting('memory_limit'), current_setting('threads')\"\n"
        "print(*duckdb.sql(settings).fetchall()[0], *duckdb.connect().sql(settings).fetchall()[0])"
    )
    assert result.stdout == "256\n128.0 MiB 1 128.0 MiB 1\n"


async def test_too_many_threads_are_an_error_and_the_variables_stay(own_talk):
    talk = own_talk
    await talk.ok("import threading; earlier = 42")
    result = await talk.run(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "release = threading.Event()\n"
        "with ThreadPoolExecutor(100) as pool:\n"
        "    try: pool.map(release.wait, [60] * 100)\n"
        "    finally: release.set()"
    )
    assert (result.error.name, result.variables) == ("TaskLimitError", "kept")
    assert "task limit of 64" in result.text and "fewer threads" in hint(result)
    assert await talk.value("earlier") == "42"


async def test_a_context_that_is_set_after_await_stays(talk):
    await talk.ok(
        "import decimal; await asyncio.sleep(0); decimal.setcontext(decimal.Context(prec=3))"
    )
    third = "str(decimal.Decimal(1) / 3)"
    assert await talk.value(f"await asyncio.sleep(0); {third}") == "'0.333'"
    assert await talk.value(third) == "'0.333'"
    await talk.ok("decimal.setcontext(decimal.Context())")


async def test_an_unused_import_of_subprocess_runs(talk):
    assert await talk.value("import math, subprocess; round(math.pi)") == "3"


@pytest.mark.parametrize(
    ("code", "message"), [("if True print(1)", "invalid syntax"), ("return 1", "outside function")]
)
async def test_a_syntax_error_is_told_once(talk, code, message):
    assert (await talk.run(code)).text.count(message) == 1


async def test_data_formats_are_delivered_and_a_pickle_is_told_of_one(talk):
    result = await talk.ok(
        f"{PRELUDE}import duckdb, joblib, scipy.io\n"
        "scipy.io.savemat('a.mat', {'a': 1}); scipy.io.netcdf_file('a.nc', 'w').close()\n"
        "duckdb.connect('a.duckdb').close(); joblib.dump([1], 'a.joblib');"
    )
    assert {artifact.name for artifact in result.artifacts} == {"a.mat", "a.nc", "a.duckdb"}
    assert notices(result) == ["artifact_withheld"] and "as .parquet" in result.text


async def test_missing_imports_are_counted_under_fixed_labels(talk):
    def counts():
        name, modules = (
            "kernelgateway_missing_imports_total",
            ("torch", "tables", "other", "nosuch"),
        )
        return [REGISTRY.get_sample_value(name, {"module": module}) or 0 for module in modules]

    before = counts()
    await talk.run("import torch.nn")
    await talk.ok("try: import nosuch\nexcept ImportError: pass")
    await talk.run(f"{PRELUDE}pd.DataFrame().to_hdf('a.h5', key='a')")
    await talk.ok("import requests")  # what a library looks for on its own is not counted
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 1, 1, 0]
