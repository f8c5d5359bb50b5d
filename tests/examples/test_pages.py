"""Follows pages of the manual from top to bottom, as a reader does."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kernelgateway

ROOT = Path(__file__).parents[2]


def assert_printed(expected, printed):
    """A page may leave lines out, but shows the others in their order."""
    lines = iter(printed.splitlines())
    assert all(line in lines for line in expected.splitlines()), printed


def type_in(command, expected=""):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        command,
        shell=True,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    # The only commands that a page shows failing are those that warn of a changed layout.
    assert done.returncode == int("Warning" in expected), done.stdout
    assert_printed(expected, done.stdout)


def follow(page, example, languages):
    printed = ""
    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (ROOT / page).read_text())
    assert {language for language, _ in blocks} >= languages
    for language, block in blocks:
        if language not in languages:
            continue
        if language == "toml":
            Path("gateway.toml").write_text(block)
        elif language == "python":
            Path("page.py").write_text(block)
            printed = example("page.py")
        elif language == "text":
            assert_printed(block, printed)
        else:
            for command, expected in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block):
                type_in(command, expected)


def test_the_readmes_example_prints_what_it_shows(no_gateway, example):
    follow("README.md", example, {"python", "text"})


@pytest.mark.slow
def test_the_analysts_guide_goes_from_the_demo_to_a_job(no_gateway, example):
    type_in("kernelgateway demo")
    follow("docs/guides/analyst.md", example, {"console"})
    assert Path("job/exceptions.csv").read_text() == Path("february/exceptions.csv").read_text()


@pytest.mark.slow
def test_the_recipes_work(no_gateway, example):
    follow("docs/recipes.md", example, {"toml", "python", "text", "console"})
    assert Path("out/costs.xlsx").exists()
    with kernelgateway.Client(data_dir="before-upgrade") as client:
        assert client.conversations() and client.conversations(user="u-7") == []
