"""Finds what runs off a page or a slide, by drawing the document and measuring the result."""

import zipfile
from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from kernelgateway_ipython.office.pages import Pages

# In points. A stand-in for a font differs by less.
_SLACK = 4
_TEXT, _PICTURE = 1, 3
# Drawing a longer document would take over a second.
_MOST_XML_BYTES = 2 << 20
_MOST_PAGES = 100
_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_EMU_IN_A_POINT = 12_700
_TWIPS_IN_A_POINT = 20


def overflows(path: str) -> Iterator[str]:
    kinds = {_TEXT: "text", _PICTURE: "a picture"}
    if not path.lower().endswith(".pdf"):
        with zipfile.ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
            # Styles are most of a small document, and cost nothing to draw.
            if sum(p.file_size for p in parts if "styles" not in p.filename) > _MOST_XML_BYTES:
                return
            if path.lower().endswith(".docx"):
                yield from _wide_tables(ElementTree.fromstring(archive.read("word/document.xml")))
            else:  # a cropped picture is drawn larger than it shows, so its frame is measured
                del kinds[_PICTURE]
                yield from _frames_off_their_slides(path)
    pages = Pages(path)
    # A PDF that was merged or cropped from others may be meant to leave something out.
    if path.lower().endswith(".pdf") and "pypdf" in pages.pdf.get_metadata_value("Producer"):
        return
    for name in pages.names[:_MOST_PAGES]:
        page = pages.pdf[int(name) - 1]
        left, bottom, right, top = page.get_mediabox()
        for kind, what in kinds.items():
            boxes = [found.get_bounds() for found in page.get_objects([kind], max_depth=1)]
            margins = [(b[0] - left, right - b[2], top - b[3], b[1] - bottom) for b in boxes]
            yield from _beyond(f"{pages.label(name)}: {what}", margins)


def _frames_off_their_slides(path: str) -> Iterator[str]:
    import rpptx

    deck = rpptx.Presentation(path)
    width, height = deck.slide_width or 0, deck.slide_height or 0
    for number, slide in enumerate(deck.slides, 1):
        for shape in slide.shapes:
            # A plain shape that reaches past the edge is decoration.
            if shape.has_text_frame or None in (
                box := (shape.left, shape.top, shape.width, shape.height)
            ):
                continue
            x, y, across, down = (side or 0 for side in box)
            if max(x, y) > 0 or across < width or down < height:  # else it is the background
                margins = (x, width - x - across, y, height - y - down)
                points = tuple(margin / _EMU_IN_A_POINT for margin in margins)
                yield from _beyond(f"slide {number}: {shape.name}", [points])


def _wide_tables(document: ElementTree.Element) -> Iterator[str]:
    """The renderer narrows a table of fixed widths to fit, and Word does not."""
    widths = [int(size.attrib[f"{_WORD}w"]) for size in document.iter(f"{_WORD}pgSz")]
    margins = [int(margin.attrib[f"{_WORD}left"]) for margin in document.iter(f"{_WORD}pgMar")]
    for number, table in enumerate(document.iterfind("{*}body/{*}tbl"), 1):
        if table.find(f"{{*}}tblPr/{{*}}tblLayout[@{_WORD}type='fixed']") is None:
            continue
        cells = table.iterfind(f"{_WORD}tr[1]/{{*}}tc/{{*}}tcPr/{{*}}tcW[@{_WORD}type='dxa']")
        spare = max(widths) - sum(int(cell.attrib[f"{_WORD}w"]) for cell in cells)
        is_centred = table.find(f"{{*}}tblPr/{{*}}jc[@{_WORD}val='center']") is not None
        right = spare / 2 if is_centred else spare - min(margins)
        yield from _beyond(f"table {number}", [(0, right / _TWIPS_IN_A_POINT, 0, 0)])


def _beyond(what: str, margins: Sequence[tuple[float, ...]]) -> Iterator[str]:
    """Each of `margins` is how far something stays inside the four edges, in points."""
    edges = zip(("left", "right", "top", "bottom"), zip(*margins, strict=True), strict=False)
    past = [f"{-min(m) / 72:.1f} in past the {edge}" for edge, m in edges if min(m) < -_SLACK]
    if past:
        yield f"{what} goes {' and '.join(past)} edge"
