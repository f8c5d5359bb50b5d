"""Makes the image's libraries behave well for a model, and preloads pandas."""

import functools
import importlib.util
import itertools
import os
import random
import sys
import warnings
import weakref
from pathlib import Path
from typing import Any

from IPython.core import pylabtools
from IPython.core.pylabtools import print_figure
from IPython.display import display

from kernelgateway_ipython.kernel import input_links, remarks
from kernelgateway_ipython.kernel.shell import Shell
from kernelgateway_ipython.libraries import databases, fonts, frames, machine
from kernelgateway_ipython.libraries.imports import when_imported

_INLINE = "module://matplotlib_inline.backend_inline"
_OLD_FPDF = r'Substituting font|The parameter "(ln|txt|dest)"|"(uni|dest)" parameter'

# Fills caches and finishes lazy imports that the first real cell would wait for.
_WARM_UP = """
import io, pandas as pd
frame = pd.read_csv(io.StringIO("a,b,c\\nx,1,1.5\\ny,2,2.5"))
frame.groupby("a").sum().to_csv(), frame.duplicated().sum(), repr(frame), repr(frame.b)
pd.DataFrame({"a": [1]})
"""
# Only what any use of pandas needs. More would cost each sandbox megabytes, for a few milliseconds.
_REHEARSAL = """import pandas as pd; pd.DataFrame({"a": [1]}).sum();"""


def prepare(shell: Shell) -> None:
    os.environ["MPLBACKEND"] = _INLINE
    machine.prepare()
    databases.prepare()
    fonts.prepare()
    when_imported("pandas", lambda pandas: frames.adjust(pandas, shell))
    when_imported("matplotlib", lambda matplotlib: _adjust_matplotlib(matplotlib, shell))
    when_imported("matplotlib.pyplot", _adjust_pyplot)
    when_imported("plotly.basedatatypes", _adjust_plotly_figures)
    when_imported("plotly.io", _adjust_plotly_io)
    # Its monitor thread would outlive every cell that shows a progress bar.
    when_imported("tqdm.std", lambda std: setattr(std.tqdm, "monitor_interval", 0))
    when_imported("tqdm.autonotebook", _adjust_tqdm_auto)
    # FPDF's older spellings still work, and each line that uses one would get a warning.
    when_imported(
        "fpdf", lambda _: warnings.filterwarnings("ignore", _OLD_FPDF, DeprecationWarning)
    )
    when_imported("tarfile", input_links.archive_the_data)
    when_imported("xlsxwriter.xmlwriter", _adjust_xlsxwriter)
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy.random")  # in the first stage, where `seed` finds it
    if importlib.util.find_spec("pandas"):
        run_without_a_trace(shell, _WARM_UP)
    sys.meta_path.append(remarks.MissingModules())


def rehearse(shell: Shell) -> None:
    """A fork copies each page at its first write. One that waits in a pool has time for that."""
    if "pandas" in sys.modules:
        run_without_a_trace(shell, _REHEARSAL)


def run_without_a_trace(shell: Shell, code: str) -> None:
    before = set(shell.user_ns)
    error = shell.run(code)
    for name in shell.user_ns.keys() - shell.user_ns_hidden.keys() - before:
        del shell.user_ns[name]
    if error:
        raise RuntimeError(f"a library does not work: {error['traceback']}")


def seed(value: int) -> None:
    """Forks share the template's random state."""
    random.seed(value)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(value)


def _adjust_matplotlib(matplotlib: Any, shell: Shell) -> None:
    """What a cell could notice before it imports pyplot, which may be preloaded or not."""
    settings = matplotlib.rcParams
    # Every backend is the inline one: another would make `show` an empty success.
    settings.validate["backend"] = lambda _: _INLINE
    settings["backend"] = _INLINE
    pylabtools.print_figure = _print_figure
    # Choosing another format, such as SVG, replaces only what is registered for Figure itself.
    png = shell.display_formatter.formatters["image/png"]
    png.for_type(
        "matplotlib.figure.FigureBase", lambda part: _print_figure(part.figure, base64=True)
    )
    # seaborn's themes replace the font list, and with it the image's fallback for other scripts.
    fallbacks = list(settings["font.family"])[1:]
    validators = settings.validate
    validate = validators["font.family"]
    validators["font.family"] = lambda names: list(dict.fromkeys([*validate(names), *fallbacks]))


def _adjust_pyplot(pyplot: Any) -> None:
    @functools.wraps(switch := pyplot.switch_backend)
    def switch_backend(newbackend: str) -> None:
        switch(_INLINE)

    switch(_INLINE)
    pyplot.switch_backend = switch_backend
    _save_without_redrawing(pyplot)


@functools.wraps(print_figure)
def _print_figure(fig: Any, *arguments: Any, **options: Any) -> Any:
    """IPython takes a figure with no axes and no lines for empty, even if it has text."""
    if fig.axes or fig.lines or len(fig.get_children()) == 1:  # its background
        return print_figure(fig, *arguments, **options)
    fig.lines.append(sys.modules["matplotlib.lines"].Line2D([], [], visible=False))
    try:
        return print_figure(fig, *arguments, **options)
    finally:
        fig.lines.clear()


def _save_without_redrawing(pyplot: Any) -> None:
    """`savefig` draws the figure once more, for a screen. That waits until the pixels are read."""
    agg = sys.modules["matplotlib.backends.backend_agg"].FigureCanvasAgg
    undrawn: weakref.WeakSet[Any] = weakref.WeakSet()

    @functools.wraps(pyplot.savefig)
    def savefig(*arguments: Any, **options: Any) -> Any:
        figure = pyplot.gcf()
        undrawn.discard(figure.canvas)
        saved = figure.savefig(*arguments, **options)
        undrawn.add(figure.canvas)
        return saved

    def draw_first(name: str) -> None:
        read = getattr(agg, name)

        @functools.wraps(read)
        def method(canvas: Any, *arguments: Any, **options: Any) -> Any:
            if canvas in undrawn:
                canvas.draw()
            return read(canvas, *arguments, **options)

        setattr(agg, name, method)

    @functools.wraps(draw := agg.draw)
    def draw_now(canvas: Any, *arguments: Any, **options: Any) -> Any:
        undrawn.discard(canvas)
        return draw(canvas, *arguments, **options)

    pyplot.savefig, agg.draw = savefig, draw_now
    for name in ("buffer_rgba", "tostring_argb", "copy_from_bbox"):
        draw_first(name)


def _adjust_xlsxwriter(module: Any) -> None:
    """It stores 0 as each formula's result. LibreOffice shows that, but works out a blank one."""
    write = module.XMLwriter._xml_formula_element

    def write_without_a_false_zero(self: Any, formula: str, result: Any, *more: Any) -> None:
        write(self, formula, "" if result == 0 else result, *more)

    module.XMLwriter._xml_formula_element = write_without_a_false_zero


def _adjust_tqdm_auto(module: Any) -> None:
    """It would pick a widget, which nobody can see."""
    std = sys.modules["tqdm.std"]
    module.tqdm, module.trange = std.tqdm, std.trange


def _adjust_plotly_figures(module: Any) -> None:
    module.BaseFigure._ipython_display_ = _show_plotly


def _adjust_plotly_io(module: Any) -> None:
    @functools.wraps(module.show)
    def show(fig: Any, *_: Any, **__: Any) -> None:
        _show_plotly(fig)

    module.show = show


def _show_plotly(figure: Any) -> None:
    figure = importlib.import_module("plotly.graph_objects").Figure(figure)
    paths = (Path(f"/outputs/plotly-{number}.json") for number in itertools.count(1))
    path = next(path for path in paths if not path.exists())
    path.write_text(figure.to_json())
    title = figure.layout.title.text
    traces = ", ".join(map(_describe_trace, figure.data[:10]))
    if len(figure.data) > 10:
        traces += ", …"
    text = (
        f"Plotly figure{f' {title!r}' if title else ''} with {len(figure.data)} trace(s): {traces}."
        f" It cannot be drawn here; its JSON is in {path.name}. Use matplotlib for a picture."
    )
    metadata = {"kernelgateway": {"removed": ["application/vnd.plotly.v1+json"]}}
    display({"text/plain": text}, metadata=metadata, raw=True)


def _describe_trace(trace: Any) -> str:
    series = (trace[key] for key in ("x", "y", "z", "values") if key in trace)
    points = max((len(values) for values in series if hasattr(values, "__len__")), default=0)
    return f"{trace.type}{f' {trace.name!r}' if trace.name else ''} ({points} points)"
