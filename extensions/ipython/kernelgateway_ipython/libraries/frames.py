"""pandas for a model: whole tables, all their digits, and no assignment that fails in silence."""

import ast
import contextlib
import importlib.util
import itertools
import linecache
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from kernelgateway_ipython.kernel import remarks
from kernelgateway_ipython.kernel.shell import Shell
from kernelgateway_ipython.kernel.tracebacks import USER_CODE
from kernelgateway_ipython.libraries import machine
from kernelgateway_ipython.libraries.replacing import replaces

# The options that hide parts of a table, as a cell finds them. One that a cell changes is obeyed.
_SHORT_FORM = {"max_rows": 60, "min_rows": 10, "max_columns": 20, "max_colwidth": 50}
_LISTED_COLUMNS = 100
# The fewest characters that a value takes in a row, with the space before it.
_NARROWEST_VALUE = 3
# Room for the lines that follow a table: its size, or its name and type.
_FOOTER_BYTES = 200
# A float holds this many decimal digits exactly.
_DIGITS = 15
# For a table's text that code goes on to use. It is the same in every call and under every profile.
_TEXT_BYTES = 16 << 10
_PRINT_TO_STDOUT = re.compile(rb"(?s)print\((?!.*(\bfile\s*=|\*\*))")

_shown_sizes: list[int] = []


def show_whole_tables(pandas: Any) -> None:
    pandas.options.display.max_columns = _SHORT_FORM["max_columns"]
    pandas.options.display.max_seq_items = 500
    pandas.options.display.width = 200
    pandas.options.display.show_dimensions = "truncate"
    shell = Shell.instance()
    shell.events.register("pre_run_cell", lambda _: _shown_sizes.clear())
    for kind in (pandas.DataFrame, pandas.Series):
        _show_whole_while_it_fits(kind)
    shell.display_formatter.formatters["text/plain"].for_type(pandas.DataFrame, _show_frame)


def _is_shown(caller: FrameType) -> bool:
    """Whether the text that `caller` asks for goes straight to the cell's output."""
    code = caller.f_code
    if code is _show_frame.__code__ or code.co_filename.endswith("/IPython/lib/pretty.py"):
        return True
    first, last, column, _ = next(itertools.islice(code.co_positions(), caller.f_lasti // 2, None))
    call = "".join(linecache.getlines(code.co_filename)[(first or 1) - 1 : last]).encode()[column:]
    return sys.stdout is sys.__stdout__ and bool(_PRINT_TO_STDOUT.match(call))


def _room(*, is_shown: bool) -> int:
    """The tables that a cell shows share the cap, so a later one is shortened instead of cut."""
    return (machine.shown_bytes() - sum(_shown_sizes) if is_shown else _TEXT_BYTES) - _FOOTER_BYTES


def _show_whole_while_it_fits(kind: type) -> None:
    @replaces(kind, "__repr__")
    def show(table: Any) -> Any:
        is_shown = _is_shown(sys._getframe(1))
        room = _room(is_shown=is_shown)
        for options in _fuller_forms(table, room):
            with sys.modules["pandas"].option_context(*options):
                text = show.__wrapped__(table)
            if (size := len(text.encode(errors="replace"))) <= room:
                if is_shown:
                    _shown_sizes.append(size)
                return text
        return show.__wrapped__(table)


def _fuller_forms(table: Any, room: int) -> Iterator[list[Any]]:
    """Options for all of the table, and then for all columns of its first and last rows."""
    display = sys.modules["pandas"].options.display
    untouched = {name for name, usual in _SHORT_FORM.items() if getattr(display, name) == usual}
    rows, columns = len(table), table.shape[1] if table.ndim == 2 else 1
    forms: list[tuple[int, dict[str, int | None]]] = []
    if {"max_rows", "min_rows"} <= untouched:
        forms.append((rows, {"max_rows": None}))
    if rows > _SHORT_FORM["max_rows"]:
        rows = _SHORT_FORM["min_rows"]
    for shown_rows, options in (*forms, (rows, {})):
        if shown_rows * (columns + 1) * _NARROWEST_VALUE <= room:
            # Every row is padded to the widest value, so a wider one could not fit.
            widest = max(room // max(shown_rows, 1), _SHORT_FORM["max_colwidth"])
            options |= {"max_columns": None, "max_colwidth": widest}
            pairs = [(f"display.{name}", options[name]) for name in untouched & options.keys()]
            if pairs:
                yield [item for pair in pairs for item in pair]


def _show_frame(frame: Any, printer: Any, cycle: bool) -> None:
    rows, columns = frame.shape
    size, shown = f"[{rows} rows x {columns} columns]", repr(frame)
    text = f"{shown.removesuffix(size).rstrip()}\n\n{size}"
    is_wide = columns > (sys.modules["pandas"].options.display.max_columns or columns)
    if is_wide and shown.endswith(size):  # pandas gives the size of a table that it has cut
        more = f", and {columns - _LISTED_COLUMNS} more" if columns > _LISTED_COLUMNS else ""
        text += f"\nColumns: {', '.join(map(str, frame.columns[:_LISTED_COLUMNS]))}{more}"
    printer.text(text)


def keep_large_numbers_whole(formats: Any) -> None:
    """pandas rounds a whole column to seven digits once one value is long, or very small."""

    @replaces(formats.FloatArrayFormatter, "get_result_as_array")
    def get_result_as_array(self: Any) -> Any:
        texts = get_result_as_array.__wrapped__(self)
        by_default = self.formatter is None and self.float_format is None and self.decimal == "."
        if by_default and self.values.dtype.kind == "f" and any("e+" in t for t in texts.flat):
            self.formatter = _positional(self.values, self.digits, self.leading_space is True)
            return get_result_as_array.__wrapped__(self).astype(object)
        return texts


def _positional(values: Any, most_decimals: int, leading_space: bool) -> Callable[[Any], str]:
    """A format with the decimals that these values need. Only extremes keep an exponent."""

    def is_ordinary(value: float) -> bool:
        return value == 0 or 10.0**-most_decimals <= abs(value) < 10.0**_DIGITS

    def decimals_of(value: float) -> int:
        exact = min(most_decimals, max(0, _DIGITS - len(str(int(abs(value))))))
        return len(f"{value:.{exact}f}".partition(".")[2].rstrip("0"))

    needed = map(decimals_of, filter(is_ordinary, map(float, values.flat)))
    decimals, sign = max(needed, default=1) or 1, " " if leading_space else ""

    def write(value: float) -> str:
        if not is_ordinary(value):
            return f"{value:{sign}.{most_decimals}e}"
        # Zeros fill up to the column's decimals, where the float itself would give noise.
        whole, _, fraction = f"{value:{sign}.{decimals_of(value)}f}".partition(".")
        return f"{whole}.{fraction:0<{decimals}}"

    return write


def keep_digits_in_markdown(pandas: Any) -> None:
    @replaces(pandas.DataFrame, "to_markdown")
    def write(*arguments: Any, **options: Any) -> Any:
        return write.__wrapped__(*arguments, **{"floatfmt": f".{_DIGITS}g", **options})


def give_stylers_a_text(style: Any) -> None:
    style.Styler.__repr__ = _styled_text


def _styled_text(styler: Any) -> str:
    """The table with its formats, its hidden parts and its caption, in aligned columns."""
    rows, columns = styler.data.shape
    room = _room(is_shown=_is_shown(sys._getframe(1)))
    for most_rows in (min(rows, max(room // (columns + 1) // _NARROWEST_VALUE, 10)), 10):
        separated = styler.to_string(delimiter="\x1f", max_rows=max(most_rows, 1))
        lines = [line.split("\x1f") for line in separated.splitlines()]
        widths = [max(map(len, column)) for column in itertools.zip_longest(*lines, fillvalue="")]
        text = "\n".join("  ".join(map(str.rjust, line, widths)).rstrip() for line in lines)
        if len(text.encode(errors="replace")) <= room:
            break
    caption = f"{styler.caption}\n" if isinstance(styler.caption, str) else ""
    return f"{caption}{text}\n\n[{rows} rows x {columns} columns]"


def choose_workbook_engines(pandas: Any) -> None:
    # By default pandas writes with XlsxWriter, but models go on to call openpyxl's methods on the
    # sheets. And without a chosen reader, pandas warns at each read that its default will change.
    if importlib.util.find_spec("openpyxl"):
        pandas.options.io.excel.xlsx.writer = pandas.options.io.excel.xlsx.reader = "openpyxl"
    readers = pandas.ExcelFile._engines
    if "calamine" in readers and importlib.util.find_spec("python_calamine"):
        pandas.options.io.excel.xls.reader = "calamine"  # xlrd comes with a warning
        for engine in ("odf", "pyxlsb"):
            if not importlib.util.find_spec(engine):
                readers[engine] = readers["calamine"]


def remark_on_lost_assignments(pandas: Any) -> None:
    if lost_assignment := getattr(pandas.errors, "ChainedAssignmentError", None):  # since 2.0
        # A warning is made before any filter sees it, so this runs whatever the filters say.
        lost_assignment.__init__ = _note_lost_assignment
        warnings.filterwarnings("ignore", category=lost_assignment)


def _note_lost_assignment(warning: Warning, *arguments: object) -> None:
    Warning.__init__(warning, *arguments)
    for frame, number in traceback.walk_stack(sys._getframe()):
        file = frame.f_code.co_filename
        if file.startswith(USER_CODE) and (line := linecache.getline(file, number).strip()):
            if working := _assigned_back(line):
                remarks.add("lost_inplace_call", working)
            else:
                remarks.add("lost_assignment", line)
            return
    remarks.add("lost_assignment", "df[column][rows] = value")


def _assigned_back(line: str) -> str | None:
    """`df['a'] = df['a'].fillna(0)` for `df['a'].fillna(0, inplace=True)`."""
    with contextlib.suppress(SyntaxError):
        match ast.parse(line).body:
            case [ast.Expr(ast.Call(ast.Attribute(part), keywords=keywords) as call)]:
                call.keywords = [keyword for keyword in keywords if keyword.arg != "inplace"]
                if call.keywords != keywords and isinstance(part, ast.Subscript | ast.Attribute):
                    return f"{ast.unparse(part)} = {ast.unparse(call)}"
    return None
