"""The figures that a cell's code types into the text of a document or a chart."""

import re
from collections.abc import Iterable

from kernelgateway.evidence.figures.numbers import strings_in
from kernelgateway.evidence.figures.prose import Figure, figures_in
from kernelgateway.evidence.figures.verdicts import Search
from kernelgateway.results import Notice
from kernelgateway.wording.markdown import some

_MOST_FIGURES = 200
_NAMED = 5
_DOCUMENTS = (".docx", ".pptx", ".pdf", ".xlsx", ".md", ".html", ".txt")
_WRITES_TEXT = re.compile(
    r"\b(?:add_(?:paragraph|run|heading)|draw\w*String|Paragraph|multi_cell|(?:set_|sup)?title"
    r"|annotate)\(|\.text ?= "
)
# Strings that no reader sees: formulas, queries, styles and number formats.
_NOT_PROSE = re.compile(r"\A\s*=|(?i:\bselect\b(?s:.){1,2000}?\bfrom\b)|#,#|\b0\.0+(?![\d.])|:.*;")
_NOT_A_RESULT = re.compile(r" (?:confidence|CI\b|percentile|interval)|(?:pt|px|em|in|cm|mm)\b")
_FOR_THE_MODEL = re.compile(r"\s*(?:print\(|assert |raise )")
_WORD = re.compile(r"[^\W\d]{3}")


def writes_text(code: str, saved: Iterable[str]) -> bool:
    """`saved` are the names of the files that the cell made."""
    return any(name.lower().endswith(_DOCUMENTS) for name in saved) or bool(
        _WRITES_TEXT.search(code)
    )


def typed_figures(code: str) -> list[Figure]:
    """Those in the code's strings. Small counts are left out."""
    found: dict[str, Figure] = {}
    for start, text in strings_in(code):
        line = code[max(start - 200, 0) : start].rpartition("\n")[2]
        if _NOT_PROSE.search(text) or _FOR_THE_MODEL.match(line):
            continue
        for figure in figures_in(text):
            is_small = figure.is_bare and (len(figure.text) < 3 or not _WORD.search(text))
            is_setting = _NOT_A_RESULT.match(text, figure.start + len(figure.text))
            if not (is_small or is_setting or figure.text in ("0%", "100%")):
                found.setdefault(figure.text, figure)
    return list(found.values())[:_MOST_FIGURES]


def notices(search: Search) -> list[Notice]:
    """`search` has looked for a cell's typed figures, in the record up to that cell's result."""
    verdicts = enumerate(zip(search.figures, search.verdicts(), strict=True))
    typed = [
        figure.text
        for index, (figure, (verdict, _)) in verdicts
        if verdict not in ("computed", "given") and index not in search.used_in_code
    ]
    if not typed:
        return []
    verb, them = ("are", "them") if typed[1:] else ("is", "it")
    message = (
        f"{some(typed, _NAMED)} {verb} typed into the code, and no cell computed {them}. "
        "Write a document's figures from variables, and correct any that are wrong."
    )
    return [Notice(code="typed_figure", message=message)]
