"""What to try next, for the errors that models most often cause."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from itertools import islice

from kernelgateway.results import CellError

_LISTED = 10
_USEFUL_PACKAGES = (
    "pandas",
    "numpy",
    "scipy",
    "scikit-learn",
    "statsmodels",
    "matplotlib",
    "seaborn",
    "plotly",
    "pyarrow",
    "duckdb",
    "polars",
    "openpyxl",
    "xlsxwriter",
    "python-docx",
    "pypdf",
    "pillow",
    "sympy",
)
_NO_ROUTE = (
    "The sandbox opens no connections. Ask for the data to be uploaded, or use urllib or requests "
    "for a URL that the profile allows."
)
# What the sandbox's filter refuses has only errno 1 to show, so the last frame must tell.
_FILTERED = [
    (re.compile("socket"), _NO_ROUTE),
    (
        re.compile("fork|subprocess|multiprocessing"),
        "The sandbox starts no other processes. Use threads, or plain loops.",
    ),
]
# Matched against "Name: message"; the first that fits wins.
_HINTS = [
    (re.compile(pattern), hint)
    for pattern, hint in [
        (
            r"Read-only file system|^PermissionError.*'/inputs",
            "Write files under /outputs, the working folder, or /tmp. /inputs is read-only.",
        ),
        (
            r"No space left on device",
            "Storage is full. Delete files under /outputs or /tmp, or write less.",
        ),
        (r"name resolution|Name or service not known|Network is unreachable|^gaierror", _NO_ROUTE),
        (
            r"asyncio\.run\(\) cannot be called|event loop is already running",
            "Use `await` at the top level of the cell.",
        ),
        (
            r"^UnicodeDecodeError",
            "The file has another encoding. Try encoding='cp1252' or 'utf-16', or the call in "
            "the upload's summary.",
        ),
        (
            r"^ParserError: Error tokenizing",
            "The separator or the header row may differ. Look at the file's first lines, or use "
            "the call in the upload's summary.",
        ),
        (r"^MemoryError", "Read fewer columns, use smaller types, or work in chunks."),
        (r"can't start new thread", "The limit on threads is reached. Use fewer at once."),
    ]
]
_MISSING_PATH = re.compile(
    r"""(?:directory|found): ['"]?(.+?)['"]?$|^(?:File )?(.+) (?:does )?not"""
)


def hint_for(error: CellError, inputs: Collection[str], packages: Mapping[str, str]) -> str | None:
    message = error.message[:1000]
    if error.name == "FileNotFoundError":
        return _missing_file(message, inputs)
    if error.name == "ModuleNotFoundError" or "Missing optional dependency" in message:
        return _missing_module(packages)
    if error.name == "KeyError" and "pandas" in error.traceback:
        return "No such column or label. Check `df.columns` for spelling, case and spaces."
    if error.name == "SyntaxError" and "```" in error.traceback:
        return "Send the code without Markdown fences."
    if error.name == "PermissionError" and message == "[Errno 1] Operation not permitted":
        frame = "\n".join(error.traceback.splitlines()[-3:])
        return next((hint for pattern, hint in _FILTERED if pattern.search(frame)), None)
    text = f"{error.name}: {message}"
    return next((hint for pattern, hint in _HINTS if pattern.search(text)), None)


def _missing_file(message: str, inputs: Collection[str]) -> str | None:
    match = _MISSING_PATH.search(message)
    path = (match[1] or match[2]) if match else ""
    name = path.rpartition("/")[2]
    if name in inputs:
        return f"That file is an input: open it as {'/inputs/' + name!r}."
    if not inputs:
        return "No file has been uploaded yet." if path.startswith("/inputs") else None
    # Comparing names is quadratic in their length, so only a few are compared.
    names = get_close_matches(name[:100], list(islice(inputs, 100)), 3) or sorted(inputs)[:_LISTED]
    more = f", and {len(inputs) - len(names)} more" if len(inputs) > len(names) else ""
    return f"Uploaded files: {', '.join(repr('/inputs/' + name) for name in names)}{more}."


def _missing_module(packages: Mapping[str, str]) -> str:
    installed = {name.lower().replace("_", "-") for name in packages}
    useful = [name for name in _USEFUL_PACKAGES if name in installed] or sorted(installed)[:_LISTED]
    listed = f" Installed packages include {', '.join(useful)}." if useful else ""
    return f"Packages cannot be installed from a cell.{listed}"
