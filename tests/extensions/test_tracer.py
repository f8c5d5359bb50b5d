"""The tracer on cells that run in this process."""

import ast

from kernelgateway_ipython.tracebacks import CELL_PREFIX
from kernelgateway_ipython.usage.tracer import Tracer


def usage_of_last(*cells):
    values = {"__name__": "__main__"}
    tracer = Tracer(values)
    for number, cell in enumerate(cells):
        tracer.begin({name: id(value) for name, value in values.items()})
        for statement in ast.parse(cell).body:
            code = compile(ast.Module([statement], []), f"{CELL_PREFIX}{number}>", "exec")
            tracer.on_audit_event("exec", (code,))
            exec(code, values)
        variables = {name: value for name, value in values.items() if name[0] != "_"}
        usage = tracer.finish(variables, [], failed=False)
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
