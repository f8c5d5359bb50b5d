"""What the previous release's manual shows, against today's code."""

import os
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from pathlib import Path

import click
import pytest

from kernelgateway.cli import main
from kernelgateway.settings import Settings
from tests.client.proxy import listening
from tests.examples import test_agents
from tests.examples.test_invoices import run_command

MANUAL = Path(__file__).parent / "manual"
PAGES = [str(page.relative_to(MANUAL).with_suffix("")) for page in sorted(MANUAL.rglob("*.txt"))]


def blocks(page, language):
    return re.findall(f"(?s)```{language}\n(.*?)```", (MANUAL / f"{page}.txt").read_text())


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a script in a copy of that release's examples, and gives what it printed."""
    monkeypatch.chdir(shutil.copytree(MANUAL / "docs/examples", tmp_path / "examples"))

    def run(*command):
        monkeypatch.setattr(sys, "argv", list(command))
        runpy.run_path(command[0], run_name="__main__")
        return capsys.readouterr().out

    return run


def test_its_settings_are_still_valid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("signing-key.pem").touch()
    texts = [text for page in PAGES for text in blocks(page, "toml")]
    assert len(texts) > 10
    for text in texts:
        Settings.model_validate(tomllib.loads(text))


def test_its_commands_still_have_their_options():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    lines = re.findall(r"(?m)^(?:sudo )?kernelgateway (.*)", text)
    assert len(lines) > 20
    for line in lines:
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        _, left_over, _ = command.make_parser(click.Context(command)).parse_args(words)
        assert left_over == [], line


@pytest.mark.slow
def test_its_readme_runs_verifies_and_replays(no_gateway, example):
    Path("docs").symlink_to(MANUAL / "docs")
    Path("readme.py").write_text(blocks("README.md", "python")[0])
    example("readme.py")
    assert len(Path("out/copies.csv").read_text().splitlines()) > 1
    for line in blocks("README.md", "sh")[1].splitlines():
        run_command(line)


def test_its_sdk_page_guides_and_examples_run(remote, example, monkeypatch):
    monkeypatch.setenv("APPROVER_TOKEN", remote.make_token("old-approver", ["approver"]))
    code = blocks("docs/guides/agent-developer.md", "python") + blocks("docs/sdk.md", "python")
    code += blocks("docs/guides/analyst.md", "python")[1:]
    Path("page.py").write_text("\n".join(code))
    printed = example("page.py")
    assert "Net amount: 350.84." in printed and printed.endswith("0\n1\n2\n")
    assert sorted(os.listdir("out")) == ["audit.ipynb", "duplicates.csv", "note.txt"]
    shutil.copy("out/audit.ipynb", "conversation.ipynb")
    Path("files.py").write_text(blocks("docs/record.md", "python")[0])
    assert example("files.py").startswith("duplicates.csv ")
    assert "Net amount: 350.84" in example("invoice_operations.py")


@pytest.mark.slow
def test_its_jupyter_client_runs(remote, example):
    Path("jupyter.py").write_text(blocks("docs/jupyter.md", "python")[0])
    assert example("jupyter.py") == "42\n"


@pytest.mark.slow
def test_its_brokered_tool_runs(no_gateway, example, monkeypatch):
    monkeypatch.setenv("RATES_KEY", "a-key-of-your-choice")
    with listening(runpy.run_path("rate_server.py")["Rates"]) as url:
        settings = Path("exchange_rate.toml")
        settings.write_text(settings.read_text().replace("http://127.0.0.1:8901", url))
        assert "euros: 407.85" in example("invoice_in_euros.py")


# With this file's `example`, it runs that release's three loops.
test_its_agents_run = test_agents.test_an_agent_mends_an_error_sees_a_chart_and_answers
