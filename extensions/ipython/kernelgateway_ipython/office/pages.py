"""Pages as pictures, for the model and the reviewer, and Word and PowerPoint as PDF.

Every cell has `show_pages` and `to_pdf`, so the renderers are imported only when they are used.
"""

import io
import os
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from IPython.display import display

from kernelgateway_ipython.kernel import remarks

WORKBOOKS = (".xlsx", ".xlsm")
DOCUMENTS = (".docx", ".pptx", ".pdf")
_FONTS = "/usr/share/fonts/truetype"
_LONGER_SIDE = 1100
_SHEET_SIDE = 1600
_SHOWN_BY_DEFAULT = 10
_APPROXIMATE = {
    ".docx": "Fonts are stand-ins, so lines and pages may break elsewhere in Word.",
    ".pptx": "Fonts are stand-ins, so lines may break elsewhere. Charts are approximate.",
    ".pdf": "",
}
_APPROXIMATE_SHEET = (
    "Only the top left of a large sheet is drawn. Charts are approximate, and pictures, text boxes "
    "and conditional formats may be missing."
)

StrPath = str | os.PathLike[str]


def show_pages(path: StrPath, pages: int | str | Iterable[int | str] | None = None) -> None:
    """Show a .docx, .pptx, .pdf or .xlsx as pictures. `pages` count from 1, or name sheets."""
    file = Sheets(path) if _ending(path) in WORKBOOKS else Pages(path)
    chosen = file.names[:_SHOWN_BY_DEFAULT]
    if pages is not None:
        wanted = [pages] if isinstance(pages, int | str) else pages
        chosen = [_name_of(page, file.names) for page in wanted]
    for name in chosen:
        display({"image/png": file.png(name), "text/plain": file.label(name)}, raw=True)
    rest = " Choose others with pages=." if len(chosen) < len(file.names) else ""
    print(f"Shown: {len(chosen)} of {len(file.names)}.{rest} {file.doubts}".strip())


def to_pdf(path: StrPath, output: StrPath) -> None:
    """Convert a .docx or a .pptx to the PDF `output`."""
    if _ending(path) not in (".docx", ".pptx"):
        raise ValueError("to_pdf converts .docx and .pptx files. Build other PDFs with reportlab.")
    pages = Pages(path)
    Path(output).write_bytes(pages.data)
    for problem in pages.problems:
        remarks.add("part_not_drawn", problem[:200])
    print(f"{os.fspath(output)} has {len(pages.names)} page(s). {_APPROXIMATE[_ending(path)]}")


class Pages:
    """A document as a PDF, in `data` and `pdf`. `problems` are the renderer's own complaints."""

    def __init__(self, path: StrPath) -> None:
        import pypdfium2

        self._ending = _ending(path)
        if self._ending not in DOCUMENTS:
            raise ValueError(f"Pages are drawn for {', '.join(DOCUMENTS + WORKBOOKS)} files.")
        self.data, self.problems = Path(path).read_bytes(), tuple[str, ...]()
        if self._ending != ".pdf":
            fonts = _FONTS if os.path.isdir(_FONTS) else None
            self.data, self.problems = self._document().to_pdf_with_diagnostics(font_dir=fonts)
        self.pdf = pypdfium2.PdfDocument(self.data)
        self.names = [str(number) for number in range(1, len(self.pdf) + 1)]
        self.doubts = " ".join([_APPROXIMATE[self._ending], *self.problems[:5]]).strip()

    def _document(self) -> Any:
        if self._ending == ".docx":
            import rdocx

            return rdocx.Document.from_bytes(self.data)
        import rpptx

        return rpptx.Presentation.from_bytes(_without_shrinking(self.data))

    def label(self, name: str) -> str:
        return f"{'slide' if self._ending == '.pptx' else 'page'} {name}"

    def png(self, name: str) -> bytes:
        page = self.pdf[int(name) - 1]
        picture = page.render(scale=_LONGER_SIDE / max(page.get_size())).to_pil()
        picture.save(saved := io.BytesIO(), "PNG")
        return saved.getvalue()


class Sheets:
    """A workbook's sheets, with their formats and their formulas' results."""

    doubts = _APPROXIMATE_SHEET

    def __init__(self, path: StrPath) -> None:
        import betteroffice_xlsx

        from kernelgateway_ipython.office import formulas, workbook_file

        data = Path(path).read_bytes()
        file = workbook_file.WorkbookFile(io.BytesIO(data))
        if formulas.is_too_large(file):
            raise ValueError("This workbook is too large to draw. Read its first rows with pandas.")
        self._hidden = file.hidden_sheets
        self._workbook = betteroffice_xlsx.Workbook.open(formulas.with_results(path) or data)
        self.names = self._workbook.sheet_names

    def label(self, name: str) -> str:
        return f"{'hidden ' if name in self._hidden else ''}sheet {name}"

    def png(self, name: str) -> bytes:
        return self._workbook.render_png(name, max_width=_SHEET_SIDE, max_height=_SHEET_SIDE).bytes


def _without_shrinking(deck: bytes) -> bytes:
    """The renderer shrinks text to fit its box. PowerPoint does so only when somebody edits it."""
    changed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(deck)) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"<a:normAutofit ?/>", b"<a:noAutofit/>", old.read(name)))
    return changed.getvalue()


def _ending(path: StrPath) -> str:
    return Path(path).suffix.lower()


def _name_of(page: int | str, names: list[str]) -> str:
    if isinstance(page, str) and page in names:
        return page
    if not isinstance(page, str) and 1 <= page <= len(names):
        return names[page - 1]
    raise ValueError(f"There is no page {page!r}. They go from 1 to {len(names)}.")
