"""Readies the libraries before the first cell: patches them, and preloads pandas."""

import importlib.util
import os
import sys

from kernelgateway_ipython.kernel import remarks
from kernelgateway_ipython.kernel.shell import Shell, cell_trees
from kernelgateway_ipython.libraries import charts, patches

# Fills caches and finishes lazy imports that the first real cell would wait for.
_WARM_UP = """
import io, pandas as pd
frame = pd.read_csv(io.StringIO("a,b,c\\nx,1,1.5\\ny,2,2.5"))
frame.groupby("a").sum().to_csv(), frame.duplicated().sum(), repr(frame), repr(frame.b)
pd.DataFrame({"a": [1]})
"""
# Only what any use of pandas needs. More would cost each sandbox megabytes, for a few milliseconds.
_REHEARSAL = """import pandas as pd; pd.DataFrame({"a": [1]}).sum();"""


def prepare(shell: Shell) -> None:
    os.environ["MPLBACKEND"] = charts.INLINE
    patches.install()
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy.random")  # in the first stage, where `seed` finds it
    if importlib.util.find_spec("pandas"):
        run_without_a_trace(shell, _WARM_UP)
    sys.meta_path.append(remarks.MissingModules())


def rehearse(shell: Shell) -> None:
    """A fork copies each page at its first write. One that waits in a pool has time for that."""
    if "pandas" in sys.modules:
        run_without_a_trace(shell, _REHEARSAL)


def run_without_a_trace(shell: Shell, code: str) -> None:
    before = set(shell.user_ns)
    error = shell.run(code)
    cell_trees.clear()  # or each fork would copy their pages to free them
    for name in shell.user_ns.keys() - shell.user_ns_hidden.keys() - before:
        del shell.user_ns[name]
    if error:
        raise RuntimeError(f"a library does not work: {error['traceback']}")
