"""What a model is told about an image's packages, and about those that the image lacks."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files

from packaging.utils import canonicalize_name

# The few that an error names, when it knows of no better one.
_MAIN = (
    *("pandas", "numpy", "duckdb", "scipy", "statsmodels", "scikit-learn", "matplotlib"),
    *("pillow", "openpyxl", "python-docx", "python-pptx", "reportlab", "pdfplumber"),
)
# The image asks for these by name, but a cell has no reason to import them.
_NOT_FOR_CELLS = re.compile(
    r"cloudpickle|html5lib|ipykernel|pyseccomp|tzdata|fontpkg.*|noto-.*"
    r"|betteroffice-xlsx|formualizer|rdocx|rpptx"
)
_MODULES = {
    "beautifulsoup4": "bs4",
    "fpdf2": "fpdf",
    "pillow": "PIL",
    "python-calamine": "python_calamine",
    "python-dateutil": "dateutil",
    "python-docx": "docx",
    "python-pptx": "pptx",
    "pyyaml": "yaml",
    "scikit-learn": "sklearn",
}

# Modules that models often import and the default image lacks, each group with the package that
# does the job and the way to use it.
_INSTEAD = [
    ("PyPDF2 PyPDF4 pikepdf", "pypdf", "Use pypdf, which has PdfReader and PdfWriter."),
    (
        "fitz pymupdf tabula camelot pdftotext textract",
        "pdfplumber",
        "Use pdfplumber: each of `pdfplumber.open(path).pages` has extract_text() and "
        "extract_tables().",
    ),
    (
        "pdf2image",
        "pypdfium2",
        "Draw a page with `pypdfium2.PdfDocument(path)[0].render(scale=2).to_pil()`.",
    ),
    (
        "pytesseract easyocr ocrmypdf paddleocr tesserocr",
        "pypdfium2",
        "There is no OCR. Draw the page with `show_pages(path)`, or display the picture, and look "
        "at it yourself.",
    ),
    ("docx2pdf win32com comtypes", "rdocx", "`to_pdf(path, output)` converts .docx and .pptx."),
    (
        "weasyprint pdfkit xhtml2pdf pypandoc pylatex",
        "reportlab",
        "No program here converts HTML or LaTeX. Build the PDF itself with reportlab.",
    ),
    ("docx2txt docxtpl mammoth", "python-docx", "Use python-docx: `docx.Document(path)`."),
    (
        "odf ezodf pyexcel pyxlsb xlwt xlwings xlutils",
        "openpyxl",
        "Read a workbook with pandas.read_excel, and write one as .xlsx.",
    ),
    (
        "prophet fbprophet pmdarima statsforecast sktime darts",
        "statsmodels",
        "Forecast with statsmodels.tsa.api: ExponentialSmoothing, ARIMA or SARIMAX.",
    ),
    (
        "xgboost lightgbm catboost",
        "scikit-learn",
        "Use HistGradientBoostingRegressor or HistGradientBoostingClassifier in sklearn.ensemble.",
    ),
    (
        "polars dask pyspark pandasql",
        "duckdb",
        "Use pandas, or `duckdb.sql(query).df()` for SQL over files and frames.",
    ),
    ("sqlalchemy", "pandas", "pandas.read_sql and to_sql take a sqlite3 connection."),
    ("fastparquet tables h5py", "pyarrow", "Store tables as Parquet, with the default engine."),
    ("kaleido altair bokeh plotnine", "matplotlib", "Draw pictures with matplotlib."),
    ("cv2 skimage imageio", "pillow", "Use PIL for pictures."),
    ("chardet", "charset-normalizer", "Use charset_normalizer.detect."),
    ("pulp ortools cvxpy", "scipy", "Use linprog, milp or minimize in scipy.optimize."),
]
_WITHOUT_A_SUBSTITUTE = """
    arch babel boto3 folium fuzzywuzzy geopandas graphviz holidays keras markdown networkx nltk
    numba numpy_financial psycopg2 pydantic pytest qrcode rapidfuzz shap spacy
    tensorflow textblob torch transformers wordcloud xarray yfinance
"""
# A closed set, so that a metric can be labelled with it.
WELL_KNOWN_MODULES = frozenset(
    " ".join([_WITHOUT_A_SUBSTITUTE, *(modules for modules, _, _ in _INSTEAD)]).split()
)


def worth_using(packages: Mapping[str, str]) -> list[str]:
    """All but the default image's inner workings, each as `python-docx 1.2.0 (import docx)`."""
    described = []
    for package, version in sorted(packages.items()):
        name = canonicalize_name(package)
        if name not in _dependencies() and not _NOT_FOR_CELLS.fullmatch(name):
            module = f" (import {_MODULES[name]})" if name in _MODULES else ""
            described.append(f"{package} {version}{module}")
    return described


def main_packages(packages: Mapping[str, str]) -> list[str]:
    """A short list of an image's packages, the most useful first."""
    names = {str(canonicalize_name(package)): package for package in packages}
    return [names[name] for name in _MAIN if name in names] or sorted(packages)[: len(_MAIN)]


def instead_of(wanted: Iterable[str], packages: Mapping[str, str]) -> list[str]:
    """How to do without these modules or packages, where the image has a way."""
    missing = {canonicalize_name(name) for name in wanted}
    installed = set(map(canonicalize_name, packages))
    return [
        advice
        for modules, package, advice in _INSTEAD
        if package in installed and missing.intersection(map(canonicalize_name, modules.split()))
    ]


def package_of(name: str) -> str:
    """The normalised name of a package, given that or the name of its module."""
    name = canonicalize_name(name)
    return next((package for package, module in _MODULES.items() if module.lower() == name), name)


@cache
def _dependencies() -> set[str]:
    """What the default image holds only because another package needs it."""
    locked, asked_for = (
        set(re.findall(r"(?m)^\w[\w-]*", (files("kernelgateway_image") / name).read_text()))
        for name in ("requirements.txt", "requirements.in")
    )
    return locked - asked_for
