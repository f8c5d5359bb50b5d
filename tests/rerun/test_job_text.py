"""How recorded cells become one script."""

import json

import pytest

from kernelgateway.conversation.rerun.steps import cells_of, steps_of
from kernelgateway.errors import Invalid
from kernelgateway.events import CellFinished, CellSubmitted
from kernelgateway.evidence.chain import Entry
from kernelgateway.rerun.jobs.parameters import with_parameters
from kernelgateway.rerun.jobs.text import (
    Piece,
    as_notebook,
    cells_of_job,
    script,
    script_of_notebook,
)
from kernelgateway.rerun.jobs.unneeded_inputs import without_input


def piece(code, part="whole", statements=0, **more):
    submitted = CellSubmitted(cell="c", caller="a", model=None, timeout=1, code=code)
    finished = CellFinished(cell="c", status="ok", used={"statements": statements}, **more)
    entries = [Entry(0, "", "", event) for event in (submitted, finished)]
    return Piece(*cells_of(steps_of(entries)), part)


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


@pytest.mark.parametrize(
    ("code", "given", "value"),
    [
        ("p = 'Dec'", "007", "007"),
        ("p: str = 'Dec'  # the month", "a'\n__import__('os')", "a'\n__import__('os')"),
        ("é = 1; p = (\n12)", "1", 1),
        ("p = 0.19", "2e-1", 0.2),
        ("p = None", "nan", "nan"),
        ("p = True", "False", False),
        ("p = ['a']", "['b', 2]", ["b", 2]),
        ("p = 1\nq = 2\np = 1", "3", 3),
        ('# %% tags=["parameters"]\np = len("ab")\n# %%\nq = 1', "3", 3),
    ],
)
def test_a_parameter_takes_the_place_of_its_default_and_text_stays_text(code, given, value):
    changed, variables = with_parameters(f"{code}\nderived = [p]", {"p": given}), {}
    exec(changed, variables)
    assert variables["derived"] == [value] and type(variables["p"]) is type(value)
    assert changed.count("\n") == code.count("\n") + 1


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("month = 'Dec'", "Its parameters are: month."),
        ("p = len('ab')", "has no parameter 'p'"),
        ("p = 1\np = 2", "in lines 1, 2"),
        ('# %% tags=["parameters"]\np = 1\n# %%\np = 2', "in lines 2, 4"),
        ('# %% tags=["parameters"]\nq = 1\n# %%\np = 2', "Its parameters are: q."),
        ("p = 1200", "is not written so"),
    ],
)
def test_a_parameter_that_would_have_no_effect_or_another_type_is_refused(code, cause):
    with pytest.raises(Invalid, match=cause):
        with_parameters(code, {"p": "1,200"})


def test_a_notebooks_parameters_are_in_the_cell_with_papermills_tag():
    notebook = json.loads(as_notebook(["%time start = 1", "p = start", "q = 2", "#" * 900]))
    notebook["cells"][1]["metadata"] = {"tags": ["parameters"]}
    code = script_of_notebook(json.dumps(notebook))
    assert with_parameters(code, {"p": "5"}) == code.replace("p = start", "p = 5")
    with pytest.raises(Invalid, match="no parameter 'q'"):
        with_parameters(code, {"q": "5"})


@pytest.mark.parametrize(
    ("use", "is_dropped"),
    [
        ("print(b.head())", True),
        ("a.drop(b.index, inplace=True)", False),
        ("a = a[~a.id.isin(b.id)]", False),
        ("b.to_csv(f'{1}.csv')", False),
    ],
)
def test_an_input_is_left_out_only_if_it_meets_no_other_data(use, is_dropped):
    load = "import pandas as pd; a = pd.read_csv('/inputs/a.csv')"
    cells = [
        f"# Cell 1\n{load}; b = pd.read_csv('/inputs/b.csv')",
        f"# Cell 2\n{use}\na.to_csv('o')",
    ]
    assert without_input(cells, "a.csv", "o") is None
    if fewer := without_input(cells, "b.csv", "o"):
        assert [cell.partition("\n")[2] for cell in fewer] == [
            load.replace("; ", "\n"),
            "a.to_csv('o')",
        ]
    assert bool(fewer) == is_dropped
