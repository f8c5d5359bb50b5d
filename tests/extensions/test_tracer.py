"""The tracer on cells that run in this process."""

import ast

import pytest

from kernelgateway_ipython.kernel.tracebacks import CELL_PREFIX
from kernelgateway_ipython.tracing.tracer import Tracer


def usage_of_last(*cells):
    values = {"__name__": "__main__"}
    tracer = Tracer(values)
    for number, cell in enumerate(cells):
        earlier = {name: id(value) for name, value in values.items()}
        tracer.begin(earlier)
        for statement in ast.parse(cell).body:
            code = compile(ast.Module([statement], []), f"{CELL_PREFIX}{number}>", "exec")
            tracer.on_audit_event("exec", (code,))
            exec(code, values)
        variables = {name: value for name, value in values.items() if name[0] != "_"}
        new = [name for name, value in variables.items() if earlier.get(name) != id(value)]
        usage = tracer.finish(variables, new, failed=False)
    assert usage.complete
    return usage


def test_names_that_hold_no_data_are_told_apart():
    usage = usage_of_last(
        "import json\nfrom math import floor\nfrom pathlib import Path\n"
        "rows = [1]\nadd = rows.append\nclass Own: first = rows[0]\n"
        "def plain(): pass\ndef with_default(given=rows): pass",
        "json, floor, Path, rows, add, Own, plain, with_default",
    )
    assert usage.only_code == {"json", "floor", "Path", "plain"}


START = """
table = {'a': {'n': 1}}
other = {'n': 1}
def clean(given):
    if given is None: given['a'] = other['n']
"""


@pytest.mark.parametrize(
    ("body", "changed"),
    [
        ("clean(table)", {"table"}),
        ("x = table; clean(x)", {"table"}),
        ("x = table\n if not x: x['a'] = other['n']", {"table"}),
        ("x = table['a']; y = x\n if not y: y.clear()", {"table"}),
        ("for key, x in table.items():\n  if not x: x['n'] = 0", {"table"}),
        ("for x in (table, other):\n  if not x: x['n'] = 0", {"table", "other"}),
        ("x = table\n if not x: x = {}\n if not x: x['a'] = 0", {"table"}),
        ("def inner(x):\n  if not x: x['a'] = 0\n inner(table)", {"table"}),
        ("x = table\n def inner():\n  if not x: x['a'] = 0\n inner()", {"table"}),
        ("x = table; n = 0\n if not x: x[n, n] = n", {"table"}),
        ("x = table; x = x.copy(); x['a'] = 0", set()),
        ("x = table; y = []; y.append(len(x))", set()),
        ("y = {}\n for key in table: y[key] = 0", set()),
    ],
)
def test_a_write_that_matches_nothing_counts_through_calls_and_local_aliases(body, changed):
    assert usage_of_last(f"{START}def prepare():\n {body}", "prepare()").changed == changed


@pytest.mark.parametrize(
    ("code", "changed"),
    [
        ("for row in rows:\n if row['id'] == 77: row['n'] = 5", {"rows", "by_id"}),
        ("row = next(r for r in rows if r['id'] == 77)\nrow['n'] = 5", {"rows", "by_id"}),
        ("by_id[77]['n'] = 5", {"rows", "by_id"}),
        ("total = sum(row['n'] for row in rows)", set()),
        ("totals = {}\ntotals['n'] = sum(numbers)", set()),
    ],
)
def test_a_write_beyond_the_sampled_part_of_a_value_counts(code, changed):
    start = (
        "rows = [{'id': n, 'n': 1} for n in range(100)]\n"
        "by_id = {row['id']: row for row in rows}\nnumbers = list(range(100))"
    )
    assert usage_of_last(start, code).changed == changed
