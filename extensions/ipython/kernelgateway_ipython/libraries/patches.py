"""Every change that the kernel makes to a library, in one table.

A patch runs when its library is imported, and gets that module. A profile may name versions that a
patch does not fit. Such a patch is skipped, the import succeeds, and the first cell that has the
library gets the notice `patch_skipped`. Only the failure of a patch for safety stops a start.

So a patch names a public module, and looks up what it replaces before it changes anything.
`replaces` does both for one function.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from kernelgateway_ipython.kernel import input_links, remarks
from kernelgateway_ipython.libraries import (
    charts,
    clock,
    databases,
    documents,
    egress,
    fonts,
    frames,
    machine,
    progress,
    row_counts,
    seeds,
)
from kernelgateway_ipython.libraries.imports import when_imported
from kernelgateway_ipython.rollback import threads


class Patch(NamedTuple):
    library: str
    # What goes wrong without the patch. A model reads this if the patch is skipped.
    reason: str
    kind: Literal["safety", "correctness", "taste", "speed"]
    function: Callable[[Any], None]


# fmt: off
PATCHES = [
    Patch("urllib.request", "requests do not go through the gateway",
          "safety", egress.route_urllib),
    Patch("requests.adapters", "requests reach no allowed URL",
          "correctness", egress.route_requests),
    Patch("threading", "one thread too many stops the whole cell",
          "safety", machine.limit_threads),
    Patch("os", "sysconf gives the host's memory",
          "correctness", machine.limit_sysconf),
    Patch("psutil", "it gives the host's memory",
          "correctness", machine.limit_psutil),
    Patch("multiprocessing", "workers lack the functions that cells defined",
          "correctness", machine.fork_by_default),
    Patch("time", "a cell that runs again reads another time",
          "correctness", clock.note_readings_of_time),
    Patch("datetime", "a cell that runs again reads another date",
          "correctness", clock.note_readings_of_datetime),
    Patch("numpy.random", "a generator without a seed gives other numbers when a cell runs again",
          "correctness", seeds.derive_numpy_seeds),
    Patch("tarfile", "an archive holds a link in place of an upload",
          "correctness", input_links.archive_the_data),
    Patch("sqlite3", "an upload in WAL mode cannot be read",
          "correctness", databases.read_uploads_in_wal_mode),
    Patch("duckdb", "it plans for the host's memory, and its threads prevent a rollback",
          "correctness", databases.limit_duckdb),
    Patch("pyarrow", "reading a CSV file leaves a thread that prevents a rollback",
          "correctness", threads.start_no_signal_thread),
    Patch("tqdm.std", "a progress bar leaves a thread that prevents a rollback",
          "correctness", progress.start_no_monitor),
    Patch("tqdm.autonotebook", "a progress bar is a widget that nobody sees",
          "taste", progress.choose_text_bars),

    Patch("pandas", "tables that would fit are shown in part",
          "taste", frames.show_whole_tables),
    Patch("pandas.io.formats.format", "a column with a large number is shown in seven digits",
          "correctness", frames.keep_large_numbers_whole),
    Patch("pandas", "to_markdown keeps six digits",
          "correctness", frames.keep_digits_in_markdown),
    Patch("pandas", "an assignment to a temporary copy can fail in silence",
          "correctness", frames.remark_on_lost_assignments),
    Patch("pandas", "rows can vanish or multiply in silence",
          "correctness", row_counts.watch),
    Patch("pandas", "some kinds of workbook need an engine to be named",
          "taste", frames.choose_workbook_engines),
    Patch("pandas.io.formats.style", "a Styler shows no text",
          "taste", frames.give_stylers_a_text),

    Patch("matplotlib", "choosing a backend hides the figures",
          "correctness", charts.keep_inline_setting),
    Patch("matplotlib.pyplot", "switching the backend hides the figures",
          "correctness", charts.keep_inline_backend),
    Patch("matplotlib", "a figure is not shown if it has only text, or if SVG was chosen",
          "correctness", charts.show_figures_as_png),
    Patch("matplotlib.pyplot", "savefig draws a figure twice",
          "speed", charts.save_without_redrawing),
    Patch("matplotlib.figure", "an empty figure is saved in silence",
          "correctness", charts.remark_on_blank_pictures),
    Patch("plotly.basedatatypes", "a figure shows nothing",
          "correctness", charts.describe_shown_plotly_figure),
    Patch("plotly.io", "show() shows nothing",
          "correctness", charts.describe_in_plotly_show),

    Patch("matplotlib", "a theme drops the fonts for other scripts",
          "correctness", fonts.keep_fallbacks),
    Patch("matplotlib.text", "a character that no font has gets a warning, and no notice",
          "taste", fonts.remark_on_matplotlibs_boxes),
    Patch("reportlab.pdfgen.textobject", "a character that the font lacks is a box, in silence",
          "correctness", fonts.remark_on_reportlabs_boxes),
    Patch("matplotlib.font_manager", "each text looks its fonts up again",
          "speed", fonts.remember_found_fonts),
    Patch("matplotlib.font_manager", "a missing font file is an error",
          "taste", fonts.replace_in_matplotlib),
    Patch("PIL.ImageFont", "a missing font file is an error",
          "taste", fonts.replace_in_pillow),
    Patch("fpdf.fpdf", "a missing font file is an error",
          "taste", fonts.replace_in_fpdf),
    Patch("reportlab.pdfbase.ttfonts", "a missing font file is an error",
          "taste", fonts.replace_in_reportlab),

    Patch("fpdf", "each line with an older spelling gets a warning",
          "taste", documents.allow_old_fpdf_spellings),
    Patch("xlsxwriter.worksheet", "0 is stored as the result of every formula",
          "correctness", documents.store_no_false_zero),
    Patch("openpyxl", "saving a loaded workbook drops parts of it in silence",
          "correctness", documents.remark_on_dropped_parts),
    Patch("PIL.Image", "a photo is too large to show, or lies on its side",
          "correctness", documents.show_photos_small_and_upright),
    Patch("IPython.display", "a photo's file is too large to show, or lies on its side",
          "correctness", documents.show_photo_files_small_and_upright),
]
# fmt: on

# The patches that failed and that no cell has been told of.
_skipped: list[Patch] = []


def install() -> None:
    for patch in PATCHES:
        when_imported(patch.library, functools.partial(_apply, patch))


def remark_on_skipped() -> None:
    """A preloaded library counts from the cell that imports it, as any other library does."""
    for patch in [patch for patch in _skipped if patch.library in sys.modules]:
        _skipped.remove(patch)
        remarks.add("patch_skipped", f"{patch.library}: {patch.reason}")


def _apply(patch: Patch, module: Any) -> None:
    try:
        patch.function(module)
    except Exception as error:
        if patch.kind == "safety":
            raise RuntimeError(f"{patch.library} cannot be patched, so {patch.reason}") from error
        _skipped.append(patch)
