import re
import subprocess
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernelgateway
from kernelgateway.cli import main
from kernelgateway.cli.terminal import exact, one_line, plain
from tests.cli.commands import documented

CONTRACT = [
    *("demo", "run", "serve", "doctor", "image", "token", "ps", "usage", "interrupt", "verify"),
    *("trace", "check", "backup", "purge", "move", "replay", "extract", "review", "approvals"),
    "mcp",
]


def test_help_lists_the_commands_and_imports_nothing_but_click():
    code = (
        "import sys; before = set(sys.modules); from kernelgateway.cli import main;"
        "main(['--help'], standalone_mode=False);"
        "new = {name.split('.')[0] for name in sys.modules.keys() - before};"
        "print(sorted(new - sys.stdlib_module_names))"
    )
    *lines, imported = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert [line.split()[0] for line in lines[lines.index("Commands:") + 1 :]] == CONTRACT
    assert imported == "['click', 'kernelgateway']"


def test_the_manual_has_examples_only_where_tests_run_them():
    assert {arguments[0] for arguments in documented()} == {
        *("demo", "run", "serve", "doctor", "image", "token", "verify", "approvals"),
        *("check", "backup", "move", "ps", "usage", "review", "mcp"),
    }


def test_version(shell):
    assert shell("--version").stdout == f"kernelgateway {kernelgateway.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("serv", 2, "No such command"),
        ("terminal", 2, "No such command"),
        ("run absent.py", 2, "does not exist"),
        ("run . ", 2, "is a directory"),
        ("run ok.py --input absent.csv", 2, "does not exist"),
        ("run ok.py --input ok.py --input other/ok.py", 2, "would both be /inputs/ok.py"),
        ("run ok.py --input back\\slash", 2, "backslash"),
        ("run ok.py --input other/ok.py --config tiny.toml", 2, "an input may have 8"),
        ("run other/ok.py --config tiny.toml", 2, "the limit is 8"),
        ("run binary.py", 2, "Cannot read binary.py as UTF-8"),
        ("run ok.py --out ok.py", 2, "is a file"),
        ("run ok.py --out ok.py/deeper", 2, "Not a directory"),
        ("run ok.py --timeout nan", 2, "--timeout"),
        ("run ok.py --timeout 0", 2, "--timeout"),
        ("run ok.py --profile absent", 2, "The profiles are: default"),
        ("run ok.py --config ok.py", 2, "Cannot read the settings"),
        ("run ok.py --config wrong.toml", 2, "prot: no such setting"),
        ("run ok.py --backend docker", 3, "No Docker engine answers"),
        ("run ok.py --data-dir ok.py/data", 3, "ok.py/data"),
        ("demo --out ok.py/deeper", 2, "Not a directory"),
        ("serve --port 65536", 2, "port: "),
        ("serve --config wrong.toml", 2, "prot: no such setting"),
        ("image build --backend docker", 3, "No Docker engine answers"),
        ("image build --config ready.toml", 2, "nothing to build"),
        ("token create no/slash", 2, "letters, digits"),
        ("token create x --role root", 2, "'root' is not one of"),
        ("token list --data-dir absent", 2, "no data folder absent"),
        ("verify ok.py --key ok.py", 2, "not an Ed25519 public key"),
        ("approvals list --url nowhere", 2, "URL is like"),
    ],
)
def test_a_mistake_gets_its_cause_and_no_traceback(shell, arguments, code, cause):
    shell.write("ok.py", "pass")
    shell.write("other/ok.py", "print('longer')")
    shell.write("back\\slash", "")
    shell.write("binary.py", b"\xff\xd8\xff")
    shell.write("wrong.toml", "prot = 1")
    shell.write("ready.toml", "profiles.default.image = 'mine'")
    shell.write("tiny.toml", "profiles.default.limits = {input_bytes = 8, code_bytes = 8}")
    done = shell(*arguments.split(), code=code)
    assert cause in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize("exists", [True, False])
def test_a_file_name_in_an_error_cannot_control_the_terminal(shell, exists):
    name = "a\x1b]0;title\x07\u202e[bold].py"
    if exists:
        shell.write(name, b"\xff")
    said = shell("run", name, code=2).stderr
    assert "a\\x1b]0;title\\x07\\u202e[bold].py" in said
    assert not set(said) & set("\x1b\x07\u202e")


def test_a_fault_of_our_own_keeps_its_traceback(shell, monkeypatch):
    @click.command()
    def broken():
        import kernelgateway.absent  # noqa: F401

    monkeypatch.setattr(main, "get_command", lambda *_: broken)
    with pytest.raises(ModuleNotFoundError):
        shell("run")


@given(st.text(st.characters(exclude_categories=())))
def test_printed_text_has_nothing_that_a_terminal_obeys(text):
    assert one_line(text).isprintable()
    assert re.sub("[\t\n]", "", exact(text)).isprintable()
    assert re.sub("[\t\n\xa0\u2009\u202f\u3000\u200c\u200d]", "", plain(text)).isprintable()
    assert len(plain(text)) >= len(text)


def test_writing_in_any_script_stays_as_it_is_but_code_shows_its_invisible_characters():
    text = "請求書\tcafé 1\u202f000\xa0€ חשבונית 👩\u200d💻\n"
    assert plain(text) == text
    assert exact("a\u200db\u3164c\ufe0f") == "a\\u200db\\u3164c\\ufe0f"
