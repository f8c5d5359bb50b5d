"""The libraries that write workbooks and PDFs, and that show photos."""

import functools
import inspect
import io
import re
import warnings
import zipfile
from typing import Any

from kernelgateway_ipython.kernel import remarks
from kernelgateway_ipython.libraries.replacing import replaces

_OLD_FPDF = r'Substituting font|The parameter "(ln|txt|dest)"|"(uni|dest)" parameter'
# What openpyxl never writes back: the names of the parts that hold it, and its mark in them.
_DROPPED = {
    "text boxes and shapes": (r"drawings/drawing", rb"<(?:\w+:)?(?:sp|cxnSp)[ >]"),
    "sparklines": (r"worksheets/[^/]*$", rb":sparklineGroup"),
    "newer conditional formats": (r"worksheets/[^/]*$", rb":conditionalFormattings"),
    "drop-down lists from other sheets": (r"worksheets/[^/]*$", rb"x14:dataValidations"),
    "slicers and timelines": (r"slicers/|timelines/", b""),
    "newer kinds of chart": (r"charts/chartEx", b""),
    "threads of comments": (r"threadedComments/", b""),
    "pictures in cells": (r"richData/", b""),
    "embedded files": (r"embeddings/", b""),
    "queries and data connections": (r"connections\.xml", b""),
}
_DROPPED_WITHOUT = {
    "keep_vba": ("macros and controls", r"vbaProject\.bin|ctrlProps/", b""),
    "rich_text": ("formats inside a cell's text", r"sharedStrings", b"<rPr>"),
}
_LONGEST_SIDE = 2000
_MOST_PIXELS_KEPT = 1_000_000  # a long strip is small enough as it is, and scaling would blur it
_EXIF_ORIENTATION = 0x0112


def allow_old_fpdf_spellings(_: Any) -> None:
    warnings.filterwarnings("ignore", _OLD_FPDF, DeprecationWarning)


def store_no_false_zero(worksheet: Any) -> None:
    """A result that the code gives, even 0, is kept. The default becomes an empty one."""
    sheet = worksheet.Worksheet
    for name in dir(sheet):
        if (
            name.endswith("_formula")
            and (method := inspect.unwrap(getattr(sheet, name))).__defaults__
        ):
            defaults = (
                p for p in inspect.signature(method).parameters.values() if p.default != p.empty
            )
            method.__defaults__ = tuple("" if p.name == "value" else p.default for p in defaults)

    @replaces(sheet, "add_table")
    def add_table(*arguments: Any, **named: Any) -> Any:
        options = named.get("options", arguments[-1])
        for column in options.get("columns", ()) if isinstance(options, dict) else ():
            if column.get("total_function"):
                column.setdefault("total_value", "")
        return add_table.__wrapped__(*arguments, **named)


def remark_on_dropped_parts(openpyxl: Any) -> None:
    reader, writer = openpyxl.reader.excel.ExcelReader, openpyxl.writer.excel.ExcelWriter
    read, write = reader.read_workbook, writer.write_data

    @functools.wraps(read)
    def read_workbook(self: Any) -> None:
        read(self)
        if not self.read_only:
            kinds = dict(_DROPPED)
            for option, (kind, names, mark) in _DROPPED_WITHOUT.items():
                if not getattr(self, option):
                    kinds[f"{kind} ({option}=True keeps them)"] = names, mark
            if self.data_only:
                kinds["formulas (because of data_only=True)"] = r"worksheets/[^/]*$", b"</f>"
            self.wb._dropped = _found_in(self.archive, kinds)

    @functools.wraps(write)
    def write_data(self: Any) -> None:
        write(self)
        remarks.add_all("parts_lost", getattr(self.workbook, "_dropped", []))

    reader.read_workbook, writer.write_data = read_workbook, write_data


def _found_in(archive: zipfile.ZipFile, kinds: dict[str, tuple[str, bytes]]) -> list[str]:
    found = set()
    for name in archive.namelist():
        marks = {kind: mark for kind, (names, mark) in kinds.items() if re.search(names, name)}
        content = archive.read(name) if any(marks.values()) else b""
        found |= {kind for kind, mark in marks.items() if re.search(mark, content)}
    return sorted(found)


def show_photos_small_and_upright(image: Any) -> None:
    def showing(kind: str) -> None:
        @replaces(image.Image, f"_repr_{kind}_")
        def show(self: Any) -> Any:
            if not _needs_a_copy(self):
                return show.__wrapped__(self)
            is_photo = self.mode == "RGB" and self.format != "PNG"
            return _copy_to_show(self, kind) if is_photo == (kind == "jpeg") else None

    showing("png")
    showing("jpeg")


def show_photo_files_small_and_upright(display: Any) -> None:
    @replaces(display.Image, "reload")
    def reload(self: Any) -> None:
        reload.__wrapped__(self)
        if self.filename and self.format == "jpeg" and self.data.startswith(b"\xff\xd8"):
            from PIL import Image

            if _needs_a_copy(photo := Image.open(io.BytesIO(self.data))):
                self.data = _copy_to_show(photo, "jpeg")


def _needs_a_copy(picture: Any) -> bool:
    is_turned: bool = picture.getexif().get(_EXIF_ORIENTATION, 1) != 1
    is_large = picture.width * picture.height > _MOST_PIXELS_KEPT
    return is_turned or (is_large and max(picture.size) > _LONGEST_SIDE)


def _copy_to_show(picture: Any, kind: str) -> bytes:
    from PIL import ImageOps

    copy: Any = ImageOps.exif_transpose(picture)
    copy.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    (copy.convert("RGB") if copy.mode == "CMYK" else copy).save(saved := io.BytesIO(), kind)
    return saved.getvalue()
