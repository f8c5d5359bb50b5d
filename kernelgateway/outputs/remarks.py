"""Notices for what a kernel remarked about a cell.

A cell can forge its kernel's report. So the codes and the sentences are the gateway's, and a
report gives only short details, which are quoted.
"""

from collections.abc import Iterator

from kernelgateway.results import Notice

HINT = "hint"
_DETAILS = 10
_DETAIL_CHARACTERS = 300
_COPY = "changed nothing, because pandas made the change in a temporary copy."
# Each remark's code, with its notice's code and message.
_NOTICES = {
    "exit": (
        "exited",
        "The code called exit with status 0. Whatever follows that call did not run.",
    ),
    "lost_inplace_call": ("no_effect", f"A call with inplace=True {_COPY} Write: {{}}"),
    "lost_assignment": (
        "no_effect",
        f"{{}} {_COPY} Assign in one step: `df.loc[rows, column] = value`, or "
        "`df[column] = df[column].method(...)`.",
    ),
    "file_in_tmp": (
        "not_delivered",
        "Files in /tmp do not reach the user: {}. Save under /outputs what the user should get.",
    ),
    "patch_skipped": (
        "patch_skipped",
        "The sandbox could not adjust this version of a library. Expect these faults: {}.",
    ),
    "missing_glyph": (
        "missing_glyphs",
        "No font here has these characters, so a figure shows boxes for them: {}. Use words.",
    ),
    "missing_glyph_in_pdf": (
        "missing_glyphs",
        "The PDF's font lacks these characters, and shows boxes for them: {}. Call "
        "`pdfmetrics.registerFont(TTFont('DejaVu', 'DejaVuSans.ttf'))` and use that font, or "
        "UnicodeCIDFont for Chinese, Japanese and Korean.",
    ),
    "formula_errors": (
        "formula_errors",
        "These formulas are wrong, and whoever opens the workbook will see it: {}. Mend them.",
    ),
    "formulas_not_computed": (
        "formulas_not_computed",
        "These formulas have no stored value, since none could be confirmed: {}. Excel computes "
        "them on opening, but pandas and previews show them empty. Simpler steps in more cells, "
        "and ROUND around numbers that are compared, often help.",
    ),
    "parts_lost": (
        "parts_lost",
        "The loaded workbook had parts that openpyxl does not save: {}. Tell the user.",
    ),
    "part_not_drawn": ("parts_lost", "The PDF may differ from its source: {}."),
    "off_the_page": (
        "off_the_page",
        "Something does not fit, and will be cut off: {}. Mend it, and look with show_pages.",
    ),
    "blank_picture": (
        "blank_picture",
        "An empty figure was saved to {}. `plt.show()` and the end of a cell close a figure, so "
        "call savefig before them.",
    ),
    "module_replaced": (
        "module_replaced",
        "An imported module was uploaded again: {}. Its old code stays in use until you import it "
        "again.",
    ),
    # `result.add_text` makes this the cell's hint, unless an error gives a better one.
    "bare_name": (HINT, "That file is an input: open it as {}."),
}


def details_of(remarks: object, code: str) -> list[str]:
    given = remarks.get(code) if isinstance(remarks, dict) else None
    details = given[:_DETAILS] if isinstance(given, list) else []
    # A detail that was cut could end in half of a secret, which would not be masked.
    return [one for one in details if isinstance(one, str) and len(one) <= _DETAIL_CHARACTERS]


def notices_for(remarks: object) -> Iterator[Notice]:
    """The messages still need cleaning, as all text from a sandbox does."""
    for remark, (code, message) in _NOTICES.items():
        if details := details_of(remarks, remark):
            quoted = ", ".join(f"`{' '.join(detail.split())}`" for detail in details)
            yield Notice(code=code, message=message.format(quoted))
