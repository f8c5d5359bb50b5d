"""The libraries that write workbooks, PDFs and pictures."""

import warnings
from typing import Any

_OLD_FPDF = r'Substituting font|The parameter "(ln|txt|dest)"|"(uni|dest)" parameter'


def allow_old_fpdf_spellings(_: Any) -> None:
    warnings.filterwarnings("ignore", _OLD_FPDF, DeprecationWarning)


def store_no_false_zero(module: Any) -> None:
    """It stores 0 as each formula's result. LibreOffice shows that, but works out a blank one."""
    write = module.XMLwriter._xml_formula_element

    def write_without_a_false_zero(self: Any, formula: str, result: Any, *more: Any) -> None:
        write(self, formula, "" if result == 0 else result, *more)

    module.XMLwriter._xml_formula_element = write_without_a_false_zero
