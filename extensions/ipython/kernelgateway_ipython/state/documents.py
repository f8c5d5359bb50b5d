"""The native parts of documents and pictures: lxml's trees, and the pixels of Pillow and Agg."""

import importlib
import io
import operator
import sys
import zlib
from collections.abc import Callable
from typing import Any

from kernelgateway_ipython.state import classes, library_objects, native


class Trees:
    """Saves each lxml tree once. An element is saved as its place, so it stays part of its tree."""

    def __init__(self) -> None:
        self._children: dict[int, tuple[Any, classes.Call, dict[int, int], list[Any]]] = {}

    def reduce(self, element: Any) -> Any:
        # The classes of Word and PowerPoint give lxml's methods and properties other meanings.
        etree = sys.modules["lxml.etree"]
        if (parent := etree._Element.getparent(element)) is None:
            making = _reduce_root(etree, element)
        else:
            if id(parent) not in self._children:
                children = _children(parent)
                places = {id(child): place for place, child in enumerate(children)}
                listing = classes.Call(_children, (parent,))
                self._children[id(parent)] = parent, listing, places, children
            _, listing, places, _ = self._children[id(parent)]
            making = operator.getitem, (listing, places[id(element)])
        state = type(element), getattr(element, "__dict__", None)
        return *making, state, None, None, _set_element


def _reduce_root(etree: Any, root: Any) -> Any:
    tree = root.getroottree()
    is_document = tree.getroot() is root
    if not is_document and (root.getnext() is not None or root.getprevious() is not None):
        return native.refuse(root)  # a comment beside the root
    # A library's parser chooses the classes of its elements.
    parser = tree.parser if library_objects.key_of(tree.parser) in library_objects.found else None
    method = "html" if isinstance(tree.parser, etree.HTMLParser) and is_document else "xml"
    whole = tree if is_document else root
    text = etree.tostring(whole, method=method, encoding="unicode", with_tail=False)
    # What a parser would drop or join: empty and blank texts, and the text after the root.
    blanks = [
        (place, name, held)
        for place, node in enumerate(etree._Element.iter(root))
        for name in ("text", "tail")
        if (held := getattr(etree._Element, name).__get__(node)) is not None
        and (not held.strip() or (node is root and name == "tail"))
    ]
    return _root, (text, method, parser, blanks, zlib.crc32(etree.tostring(root)))


def _reduce_found_text(text: Any) -> Any:
    names = "attrname", "is_attribute", "is_tail", "is_text"
    facts = {name: getattr(text, name) for name in names}
    return _FoundText, (str(text),), facts | {"parent": text.getparent()}


def _reduce_pixels(core: Any) -> Any:
    image = sys.modules["PIL.Image"].Image()
    image.im, image._mode, image._size = core, core.mode, core.size
    palette = None
    if core.mode in ("P", "PA"):
        palette = (mode := core.getpalettemode()), core.getpalette(mode, mode)
    return _pixels, (core.mode, core.size, image.tobytes(), palette)


def _reduce_drawing(draw: Any) -> Any:
    return object.__new__, (type(draw),), {**vars(draw), "draw": None}, None, None, _set_drawing


def _reduce_font(font: Any) -> Any:
    source = getattr(font, "font_bytes", None) or font.path
    arguments = source, font.size, font.index, font.encoding, font.layout_engine
    return _font, arguments


def _reduce_renderer(renderer: Any) -> Any:
    pixels = zlib.compress(renderer.buffer_rgba(), 1)
    return _renderer, (type(renderer), renderer.width, renderer.height, renderer.dpi, pixels)


REDUCERS: dict[str, Callable[[Any], Any]] = {
    "lxml.etree._ElementTree": lambda tree: (
        operator.methodcaller("getroottree"),
        (tree.getroot(),),
    ),
    "lxml.etree._ElementUnicodeResult": _reduce_found_text,
    "lxml.etree.QName": lambda name: (type(name), (name.text,)),
    "builtins.ImagingCore": _reduce_pixels,
    "PIL.ImageDraw.ImageDraw": _reduce_drawing,
    "PIL.ImageFont.FreeTypeFont": _reduce_font,
    "matplotlib.backends.backend_agg.RendererAgg": _reduce_renderer,
}


# Loading


def _root(text: str, method: str, parser: Any, blanks: Any, checksum: int) -> Any:
    etree = importlib.import_module("lxml.etree")
    parser = parser or (etree.HTMLParser() if method == "html" else etree.XMLParser(huge_tree=True))
    root = etree.fromstring(text, parser)
    nodes = list(etree._Element.iter(root)) if blanks else []
    for place, name, held in blanks:
        getattr(etree._Element, name).__set__(nodes[place], held)
    if zlib.crc32(etree.tostring(root)) != checksum:
        raise native.CannotSaveError(f"its markup does not parse to the same tree. {native.AGAIN}")
    return root


class _FoundText(str):
    """Stands for a result of XPath, whose own class cannot be given a parent."""

    parent: Any

    def getparent(self) -> Any:
        return self.parent


def _children(parent: Any) -> list[Any]:
    return list(sys.modules["lxml.etree"]._Element.__iter__(parent))


def _set_element(element: Any, state: tuple[type, dict[str, Any] | None]) -> None:
    kind, attributes = state
    if type(element) is not kind:
        raise native.CannotSaveError(f"its parser's classes cannot be saved. {native.AGAIN}")
    if attributes:
        vars(element).update(attributes)


def calamine_book(file: Any) -> Any:
    if file.closed:
        return None
    file.seek(0)
    return importlib.import_module("python_calamine").load_workbook(file)


def _pixels(mode: str, size: Any, data: bytes, palette: Any) -> Any:
    core = importlib.import_module("PIL.Image").frombytes(mode, size, data).im
    if palette:
        core.putpalette(palette[0], palette[0], palette[1])
    return core


def _set_drawing(draw: Any, attributes: dict[str, Any]) -> None:
    blends = attributes["mode"] != attributes["im"].mode
    vars(draw).update(attributes, draw=sys.modules["PIL.Image"].core.draw(attributes["im"], blends))


def _font(source: Any, *arguments: Any) -> Any:
    file = io.BytesIO(source) if isinstance(source, bytes) else source
    return importlib.import_module("PIL.ImageFont").FreeTypeFont(file, *arguments)


def _renderer(kind: Any, width: int, height: int, dpi: float, pixels: bytes) -> Any:
    renderer = kind(width, height, dpi)
    renderer.buffer_rgba().cast("B")[:] = zlib.decompress(pixels)
    return renderer
