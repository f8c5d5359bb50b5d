"""matplotlib and plotly where there is no screen."""

import functools
import importlib
import itertools
import sys
import weakref
from pathlib import Path
from typing import Any

from IPython.core import pylabtools
from IPython.core.pylabtools import print_figure
from IPython.display import display

from kernelgateway_ipython.kernel import remarks
from kernelgateway_ipython.kernel.shell import Shell
from kernelgateway_ipython.libraries.replacing import replaces

INLINE = "module://matplotlib_inline.backend_inline"


def keep_inline_setting(matplotlib: Any) -> None:
    """What a cell could notice before it imports pyplot, which may be preloaded or not."""
    matplotlib.rcParams.validate["backend"] = lambda _: INLINE
    matplotlib.rcParams["backend"] = INLINE


def keep_inline_backend(pyplot: Any) -> None:
    pyplot.switch_backend(INLINE)

    @replaces(pyplot, "switch_backend")
    def switch_backend(newbackend: str) -> None:
        switch_backend.__wrapped__(INLINE)


def show_figures_as_png(_: Any) -> None:
    pylabtools.print_figure = _print_figure
    # Choosing another format, such as SVG, replaces only what is registered for Figure itself.
    png = Shell.instance().display_formatter.formatters["image/png"]
    png.for_type(
        "matplotlib.figure.FigureBase", lambda part: _print_figure(part.figure, base64=True)
    )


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


def save_without_redrawing(pyplot: Any) -> None:
    """`savefig` draws the figure once more, for a screen. That waits until the pixels are read.

    In paired runs on `local`, an analysis that saves one chart took 6% longer without this.
    """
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
        @replaces(agg, name)
        def method(canvas: Any, *arguments: Any, **options: Any) -> Any:
            if canvas in undrawn:
                canvas.draw()
            return method.__wrapped__(canvas, *arguments, **options)

    @functools.wraps(draw := agg.draw)
    def draw_now(canvas: Any, *arguments: Any, **options: Any) -> Any:
        undrawn.discard(canvas)
        return draw(canvas, *arguments, **options)

    pyplot.savefig, agg.draw = savefig, draw_now
    for name in ("buffer_rgba", "tostring_argb", "copy_from_bbox"):
        draw_first(name)


def remark_on_blank_pictures(figure: Any) -> None:
    @replaces(figure.Figure, "savefig")
    def savefig(self: Any, fname: Any, *arguments: Any, **options: Any) -> Any:
        only_axes = len(self.get_children()) == len(self.axes) + 1  # and its background
        if only_axes and not any(map(_shows_something, self.axes)):
            is_path = isinstance(fname, str | Path)
            remarks.add("blank_picture", str(fname) if is_path else type(fname).__name__)
        return savefig.__wrapped__(self, fname, *arguments, **options)


def _shows_something(axes: Any) -> bool:
    parts = (axes.texts, axes.tables, axes.artists, axes.child_axes, axes.get_legend())
    return bool(axes.has_data() or any(parts) or (axes.get_title() and not axes.axison))


def describe_shown_plotly_figure(module: Any) -> None:
    module.BaseFigure._ipython_display_ = _show_plotly


def describe_in_plotly_show(module: Any) -> None:
    @replaces(module, "show")
    def show(fig: Any, *_: Any, **__: Any) -> None:
        _show_plotly(fig)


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
