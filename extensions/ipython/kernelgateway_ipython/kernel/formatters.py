"""Turns objects into the types that the gateway lets through. Other formatters never run."""

from html.parser import HTMLParser
from typing import Any

from IPython.core.formatters import DisplayFormatter
from IPython.display import HTML, SVG, Javascript, Latex, Markdown, Math

_KEPT = ["text/plain", "image/png", "image/jpeg", "application/json"]
_SOURCES: dict[type, str] = {
    HTML: "text/html",
    SVG: "image/svg+xml",
    Javascript: "application/javascript",
    Markdown: "text/markdown",
    Latex: "text/latex",
    Math: "text/latex",
}
_RICH_METHODS = {
    "_repr_html_": "text/html",
    "_repr_svg_": "image/svg+xml",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_javascript_": "application/javascript",
    "_repr_pdf_": "application/pdf",
}


class _Text(HTMLParser):
    def __init__(self, markup: str) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._hidden = False
        self.feed(markup)
        self.close()

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden = tag in ("script", "style")

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False
        if tag in ("td", "th"):
            self.pieces.append("\t")
        elif tag in ("p", "div", "tr", "li", "br", "text", "h1", "h2", "h3", "h4", "h5", "h6"):
            self.pieces.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._hidden and not (data.isspace() and "\n" in data):
            self.pieces.append(data)


class Formatter(DisplayFormatter):
    """`depth` tells the shell that an error comes from a formatter, not from the cell.

    While `drawing` is set, the error still fails the cell, because its figure was not drawn.
    """

    depth = 0
    drawing = False

    def _active_types_default(self) -> list[str]:
        return _KEPT

    def format(
        self, obj: Any, include: Any = None, exclude: Any = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if (media_type := _SOURCES.get(type(obj))) and isinstance(obj.data, str):
            # The source goes along, so that the gateway records what it removes.
            return {"text/plain": _text_form(media_type, obj.data), media_type: obj.data}, {}
        self.depth += 1
        was_drawing, self.drawing = self.drawing, _is_figure(obj)
        try:
            data, metadata = super().format(obj, include or _KEPT, exclude)
        finally:
            self.depth -= 1
            self.drawing = was_drawing
        inherits_repr = not any("__repr__" in vars(kind) for kind in type(obj).__mro__[:-1])
        if data.keys() == {"text/plain"} and inherits_repr:
            removed = [kind for method, kind in _RICH_METHODS.items() if hasattr(type(obj), method)]
            if removed:
                metadata["kernelgateway"] = {"removed": removed}
        return data, metadata


def _is_figure(obj: object) -> bool:
    return hasattr(type(obj), "savefig") or type(obj).__module__.startswith("seaborn.")


def _text_form(media_type: str, source: str) -> str:
    if media_type in ("text/markdown", "text/latex"):
        return source
    text = "" if media_type == "application/javascript" else "".join(_Text(source).pieces).strip()
    return text or f"[{media_type} with no text]"
