"""What to try next, for the errors that models most often cause."""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from itertools import islice

from kernelgateway.outputs.outdated import replacement_for
from kernelgateway.results import CellError
from kernelgateway.wording.markdown import some
from kernelgateway.wording.packages import instead_of, main_packages

_LISTED = 10
_NO_ROUTE = (
    "The sandbox opens no connections. Ask for the data to be uploaded, or use urllib or requests "
    "for a URL that the profile allows."
)
_WHERE_TO_SAVE = "Save files for the user under /outputs, and make a folder there with os.makedirs."
_NO_VIDEO = "No program here encodes video. Save a GIF: `save('name.gif', writer='pillow')`."
_NO_LATEX = "There is no LaTeX here. Set plt.rcParams['text.usetex'] = False: $...$ still works."
# Every call that the sandbox's filter refuses fails with errno 1. Only the traceback's last frame
# shows which kind of call it was.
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
        (r"tex\.cache|latex could not be found|process string with tex", _NO_LATEX),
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
        (
            r"can't start new thread",
            "Use fewer threads at once, such as `with ThreadPoolExecutor(8)`, and shut down the "
            "pools that are left.",
        ),
        (
            r"^NameError: name '__file__'",
            "A cell is no file. Uploads are in /inputs, and files for the user go in /outputs.",
        ),
        (r"Cannot save file into a non-existent directory", _WHERE_TO_SAVE),
        (r"unknown file extension: \.(?:mp4|m4v|mov|avi|mkv|webm)|MovieWriter", _NO_VIDEO),
        (
            r"(?i)kaleido",
            "Plotly cannot draw pictures here. Use matplotlib, or save the figure with write_html.",
        ),
        (
            r"unsupported locale setting",
            "The only locale is C.UTF-8. Format numbers as f'${amount:,.2f}', and swap the "
            "separators with str.translate; dates with strftime and your own names of months.",
        ),
        (
            r"^OperationalError: (?:unable to open database|attempt to write a readonly)",
            "/inputs is read-only. Copy the database, and its -wal file if there is one, to /tmp "
            "or /outputs with shutil.copyfile, and open the copy.",
        ),
        (
            r"No engine for filetype: 'xls[bm]?'|No Excel writer 'xlwt'",
            "Workbooks can be written only as .xlsx.",
        ),
        (
            r"Excel file format cannot be determined|Unsupported format, or corrupt file",
            "The file is no workbook, whatever its name. Look at its first bytes: pandas.read_html "
            "reads an HTML table, and read_csv reads text.",
        ),
        (
            r"^FPDFUnicodeEncodingException",
            "FPDF's built-in fonts have only Latin-1. Call `pdf.add_font('DejaVu', '', "
            "'DejaVuSans.ttf')`, likewise 'B' with 'DejaVuSans-Bold.ttf', and use that family.",
        ),
        (
            r"^TTFError",
            "ReportLab can use 'DejaVuSans.ttf'. For Chinese, Japanese or Korean, register "
            "UnicodeCIDFont('STSong-Light'), 'HeiseiMin-W3' or 'HYSMyeongJo-Medium'.",
        ),
        (
            r"duckdb_extension|exists in the \w+ extension",
            "DuckDB cannot load extensions here. Read the file with pandas, and query the frame "
            "by its name.",
        ),
    ]
]
_MODULE = re.compile(r"(?:No module named|requires) '(\w+)")
_MISSING_PATH = re.compile(
    r"""(?:directory|found): ['"]?(.+?)['"]?$|^(?:File )?(.+) (?:does )?not"""
)


def hint_for(error: CellError, inputs: Collection[str], packages: Mapping[str, str]) -> str | None:
    message = error.message[:1000]
    text = f"{error.name}: {message}"
    if replacement := replacement_for(text):
        return replacement
    if error.name == "FileNotFoundError":
        return _missing_file(message, inputs)
    if error.name == "ModuleNotFoundError" or (
        error.name == "ImportError" and "import name" not in message
    ):
        # The traceback names the cause too, where a library has wrapped it.
        return _missing_module(f"{message}\n{error.traceback}", packages)
    if error.name == "KeyError" and "pandas" in error.traceback:
        hint = "No such column or label. Check `df.columns` for spelling, case and spaces."
        return f"{hint} For a position, use .iloc." if message.lstrip("-").isdecimal() else hint
    if error.name == "SyntaxError" and "```" in error.traceback:
        return "Send the code without Markdown fences."
    if error.name == "PermissionError" and message == "[Errno 1] Operation not permitted":
        if "ffmpeg" in error.traceback.lower():
            return _NO_VIDEO
        frame = "\n".join(error.traceback.splitlines()[-3:])
        return next((hint for pattern, hint in _FILTERED if pattern.search(frame)), None)
    return next((hint for pattern, hint in _HINTS if pattern.search(text)), None)


def _missing_file(message: str, inputs: Collection[str]) -> str | None:
    match = _MISSING_PATH.search(message)
    path = (match[1] or match[2]) if match else ""
    name = path.rpartition("/")[2]
    meant = [each for each in inputs if f"/{each}".endswith(f"/{name}")]
    if meant := [each for each in meant if each == path] or meant:
        paths = " or ".join(repr(f"/inputs/{each}") for each in meant[:_LISTED])
        return f"That file is an input: open it as {paths}."
    if path.startswith(("/proc/", "/sys/")):
        return "The host is hidden. psutil.virtual_memory() gives the sandbox's memory."
    if path == "ffmpeg":
        return _NO_VIDEO
    # The error does not tell a file that was to be read from one that was to be written.
    hints = [_WHERE_TO_SAVE] if "/" in path and not path.startswith("/inputs") else []
    if inputs or path.startswith("/inputs"):
        hints.insert(0, _uploads(name, inputs))
    return " ".join(hints) or None


def _uploads(name: str, inputs: Collection[str]) -> str:
    if not inputs:
        return "No file has been uploaded yet."
    # Comparing names is quadratic in their length, so only a few are compared.
    names = get_close_matches(name[:100], list(islice(inputs, 100)), 3) or sorted(inputs)[:_LISTED]
    paths = [repr(f"/inputs/{name}") for name in names]
    return f"Uploaded files: {some(paths, len(paths), total=len(inputs))}."


def _missing_module(error: str, packages: Mapping[str, str]) -> str:
    advice = instead_of(_MODULE.findall(error), packages)
    if not advice and packages:
        advice = [f"Installed packages include {', '.join(main_packages(packages))}."]
    return " ".join(["Packages cannot be installed from a cell.", *advice])
