import runpy
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a script in a copy of the examples' folder, and gives what it printed."""
    source = Path(__file__).parents[2] / "docs/examples"
    ignored = shutil.ignore_patterns("out")
    monkeypatch.chdir(shutil.copytree(source, tmp_path / "examples", ignore=ignored))

    def run(*command):
        monkeypatch.setattr(sys, "argv", list(command))
        runpy.run_path(command[0], run_name="__main__")
        return capsys.readouterr().out

    return run
