"""How recorded cells become one script."""

import pytest

from kernelgateway.events import CellFinished, CellSubmitted
from kernelgateway.rerun.job import as_notebook, cells_of_job, script, script_of_notebook
from kernelgateway.rerun.selection import Piece
from kernelgateway.rerun.steps import RecordedCell


def piece(code, part="whole", statements=0, **more):
    submitted = CellSubmitted(cell="c", caller="a", model=None, timeout=1, code=code)
    finished = CellFinished(cell="c", status="ok", used={"statements": statements}, **more)
    return Piece(RecordedCell(1, submitted, finished=finished), part)


@pytest.mark.parametrize(
    ("chosen", "code"),
    [
        (piece("%%time\na = 1"), "a = 1"),
        (piece("  a = 1\r\n  b = 2"), "a = 1\nb = 2"),
        (piece("%%capture\na = 1"), "get_ipython().run_cell_magic('capture', '', 'a = 1\\n')"),
        (piece("\n\na = [\n1]\n# next\nfail()\nb = 2", "statements", 1), "a = [\n1]"),
        (piece("a = 'é'; fail()", "statements", 1), "a = 'é'"),
        (piece("%time a = 1\nfail()", "statements", 1), "%time a = 1"),
    ],
)
def test_a_cell_becomes_code_that_means_the_same_inside_a_script(chosen, code):
    (cell,) = cells_of_job([chosen])
    assert cell.partition("\n")[2] == code


def test_a_guarded_cell_keeps_its_strings_and_what_it_did_before_its_error():
    variables = {}
    exec(script(cells_of_job([piece("a = '''1\n2'''\nfail()\nb = 1", "guarded")])), variables)
    assert variables["a"] == "1\n2" and "b" not in variables


def test_a_figure_that_the_notebook_closed_is_closed_in_the_script():
    figure = {"output_type": "display_data", "data": {"text/plain": "<Figure size 1x1>"}}
    first, second = cells_of_job([piece("draw()", outputs=[figure]), piece("draw()")])
    assert first.endswith('close("all")') and second.endswith("draw()")


def test_a_notebook_runs_as_the_very_script_that_was_proved():
    assert script_of_notebook(as_notebook(["a = 1", "b = 2"])) == script(["a = 1", "b = 2"])
    for bad in ("[]", "{}", '{"cells": [1]}', '{"cells": [{"cell_type": "code", "source": 1}]}'):
        with pytest.raises(ValueError, match="no list of cells"):
            script_of_notebook(bad)
