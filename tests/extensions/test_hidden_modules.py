"""Hiding and showing modules, with a small package of our own and no sandbox."""

import subprocess
import sys

import pytest

FILES = {
    "kit/__init__.py": "from . import base",
    "kit/base.py": "import os, warnings\n"
    "os.environ.setdefault('KIT', 'on')\n"
    "warnings.filterwarnings('ignore', 'kit is noisy')\n"
    "with warnings.catch_warnings(): warnings.simplefilter('error'); import colorsys",
    "kit/old.py": "import warnings, kit.extra; warnings.warn('kit.old is old')",
    "kit/extra.py": "import sys; sys.modules['kit_alias'] = sys.modules[__name__]",
    "kit/optional.py": "try:\n import kit.broken\nexcept ImportError: pass",
    "kit/broken.py": "import kit.extra, not_installed",
}
SCRIPT = """
import os, sys, warnings
from kernelgateway_ipython.preloading import hidden
if sys.argv[1] == "preloaded":
    with hidden.hiding():
        import kit.old
    with hidden.hiding():
        import kit.optional
    del kit
exec(sys.argv[2])
print(sorted(sys.modules), warnings.filters, os.environ.get("KIT"))
print("kit" in sys.modules and sorted(vars(sys.modules["kit"])))
"""


@pytest.mark.parametrize(
    "cell",
    [
        "pass",
        "import kit",
        "import kit.old",
        "os.environ['KIT'] = 'off'; from kit import optional",
    ],
)
def test_an_import_is_the_same_whether_or_not_it_was_preloaded(tmp_path, cell):
    (tmp_path / "kit").mkdir()
    for name, code in FILES.items():
        (tmp_path / name).write_text(code)
    usual, preloaded = (
        subprocess.run(
            [sys.executable, "-c", SCRIPT, way, cell], cwd=tmp_path, capture_output=True, check=True
        )
        for way in ("usual", "preloaded")
    )
    assert (preloaded.stdout, preloaded.stderr) == (usual.stdout, usual.stderr)
    assert (b"kit.old is old" in usual.stderr) == (cell == "import kit.old")


def test_without_pandas_a_library_may_still_import_numpys_random_numbers(tmp_path):
    (tmp_path / "kit.py").write_text("import numpy.random")
    script = """
import importlib.util, os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"
find = importlib.util.find_spec
importlib.util.find_spec = lambda name: None if name == "pandas" else find(name)
from kernelgateway_ipython.libraries import warm_up
from kernelgateway_ipython.preloading import stages
from kernelgateway_ipython.kernel.shell import Shell
shell = Shell.instance(ipython_dir=".")
warm_up.prepare(shell)
stages._TABLES = "kit"
stages.load(shell, ["kit"])
print([name in sys.modules for name in ("kit", "pandas", "numpy.random")])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.stdout == b"[False, False, True]\n", done.stderr
