"""A font that the image lacks is replaced by one that it has, and missing glyphs are one remark."""

import importlib
import inspect
import logging
import os
import re
from typing import Any

from kernelgateway_ipython.kernel import remarks
from kernelgateway_ipython.libraries.replacing import replaces

_FOLDER = "/usr/share/fonts/truetype"
_FONT_FILE = re.compile(r"(?i)[^.]*|.*\.(?:ttf|ttc|otf)")
_CJK = re.compile(
    r"cjk|sim(?:hei|sun|kai|fang)|msyh|yahei|msjh|wqy|pingfang|heiti|songti|sourcehan|msgothic"
    r"|meiryo|mincho|hiragino|ipa(?:ex)?[gm]|malgun|nanum|noto(?:sans|serif)(?:sc|tc|jp|kr)"
)
_BOLD = re.compile(r"bold|bd\.")
_MONOSPACED = re.compile(r"mono|cour|consola|menlo")
_SERIF = re.compile(r"(?<!sans)serif|times|georgia|cambria")
_GENERIC_FAMILIES = ("serif", "sans-serif", "cursive", "fantasy", "monospace")
_REMEMBERED_FONTS = 256


def replace_in_matplotlib(font_manager: Any) -> None:
    # It logs one line for each text that it draws in a fallback font.
    logging.getLogger(font_manager.__name__).setLevel(logging.ERROR)
    _substitute(font_manager.FontProperties, "set_file", "file")
    _substitute(font_manager.FontManager, "addfont", "path")


def replace_in_pillow(image_font: Any) -> None:
    _substitute(image_font, "truetype", "font")


def replace_in_fpdf(fpdf: Any) -> None:
    _substitute(fpdf.FPDF, "add_font", "fname")


def keep_fallbacks(matplotlib: Any) -> None:
    fallbacks = list(matplotlib.rcParams["font.family"])[1:]
    validators = matplotlib.rcParams.validate
    validate = validators["font.family"]
    validators["font.family"] = lambda names: list(dict.fromkeys([*validate(names), *fallbacks]))


def remember_found_fonts(font_manager: Any) -> None:
    """It looks up every fallback font each time that it measures a text.

    In paired runs on `local`, analyses with one or two charts took 28% longer without this.
    """
    settings, found = font_manager.mpl.rcParams, dict[object, list[Any]]()

    @replaces(font_manager.FontManager, "_find_fonts_by_props")
    def find_once(manager: Any, font: Any, *more: Any, **options: Any) -> list[Any]:
        if more or options or not isinstance(font, font_manager.FontProperties) or font.get_file():
            return list(find_once.__wrapped__(manager, font, *more, **options))
        families = (tuple(dict.__getitem__(settings, f"font.{name}")) for name in _GENERIC_FAMILIES)
        key = manager, len(manager.ttflist), hash(font), *families
        if key not in found:
            if len(found) >= _REMEMBERED_FONTS:
                found.clear()
            found[key] = find_once.__wrapped__(manager, font)
        return list(found[key])


def remark_on_matplotlibs_boxes(_: Any) -> None:
    @replaces(importlib.import_module("matplotlib._text_helpers"), "warn_on_missing_glyph")
    def remark(codepoint: int, *_: Any, **__: Any) -> None:
        remarks.add("missing_glyph", chr(codepoint))


def remark_on_reportlabs_boxes(textobject: Any) -> None:
    get_font = importlib.import_module("reportlab.pdfbase.pdfmetrics").getFont

    @replaces(textobject.PDFTextObject, "_formatText")
    def format_text(self: Any, text: Any) -> Any:
        if isinstance(text, str) and not text.isascii():
            font = get_font(self._fontname)
            for character in sorted(set(text)):
                if not character.isspace() and not _reportlab_draws(font, character):
                    remarks.add("missing_glyph_in_pdf", character)
        return format_text.__wrapped__(self, text)


def _reportlab_draws(font: Any, character: str) -> bool:
    if hasattr(font.face, "charToGlyph"):
        return ord(character) in font.face.charToGlyph
    # A CID font is the reader's to supply.
    fonts = (font, *font.substitutionFonts)
    return font._multiByte or any(character.encode(one.encName, "ignore") for one in fonts)


def replace_in_reportlab(ttfonts: Any) -> None:
    """ReportLab cannot read our CJK font. An error is better than a stand-in that draws boxes."""
    _substitute(ttfonts, "TTFOpenFile", "fn", cjk=False)


def _substitute(owner: Any, name: str, parameter: str, *, cjk: bool = True) -> None:
    """Has a function that opens a font file take a stand-in for a file that does not exist."""
    place = list(inspect.signature(getattr(owner, name)).parameters).index(parameter)

    @replaces(owner, name)
    def call(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > place:
            arguments = (*arguments[:place], _found(arguments[place], cjk), *arguments[place + 1 :])
        elif parameter in options:
            options[parameter] = _found(options[parameter], cjk)
        return call.__wrapped__(*arguments, **options)


def _found(font: Any, cjk: bool) -> Any:
    if not isinstance(font, str | os.PathLike) or os.path.exists(font):
        return font
    path = os.fsdecode(font)
    name = os.path.basename(path)
    # A mistake about one of the user's own fonts must show.
    own = path.startswith(("/inputs/", "/outputs/")) or os.path.exists(f"/inputs/{name}")
    if own or not _FONT_FILE.fullmatch(name):
        return font
    candidates = [f"dejavu/{name}", f"noto/{name}"]
    plain = re.sub(r"[ _-]", "", name.lower())
    if not _CJK.search(plain):
        family = "SansMono" if _MONOSPACED.search(plain) else "Sans"
        family = "Serif" if _SERIF.search(plain) else family
        candidates.append(f"dejavu/DejaVu{family}{'-Bold' if _BOLD.search(plain) else ''}.ttf")
    elif cjk:
        candidates.append(f"noto/NotoSansCJKjp-{'Bold' if _BOLD.search(plain) else 'Regular'}.otf")
    return next(filter(os.path.isfile, (f"{_FOLDER}/{one}" for one in candidates)), font)
