import pytest

from tests.end_to_end.chats import codes


def findings(chat, result):
    (submitted,) = chat.recorded("cell_submitted", result)
    return [(found["rule"], found["action"], found["line"]) for found in submitted["findings"]]


def test_an_uploaded_module_is_checked_with_the_cell_that_imports_it(chat):
    chat.upload("tidy.py", b"import wipe\n")
    chat.upload("wipe.py", b"import os\nos.system('rm -r out')\n")
    assert chat.ok("wipe = 'tidy'").notices == []
    result = chat.run("from tidy import *")
    assert result.status == "denied" and "/inputs/wipe.py. Line 2" in result.text
    assert [action for _, action, _ in findings(chat, result)] == ["deny"]


def test_a_syntax_error_has_its_line_and_caret_and_never_reaches_the_sandbox(chat):
    result = chat.run("print('ran')\n%time 1\ntotal = sum([1, 2)")
    assert (result.status, result.error.name, result.stdout) == ("error", "SyntaxError", "")
    assert "line 3\n    total = sum([1, 2)\n                     ^\n" in result.text
    assert chat.recorded("cell_started", result) == []


@pytest.mark.parametrize(
    "code",
    [
        "import asyncio\nawait asyncio.sleep(0, 42)",
        "%matplotlib inline\n%time x = 42\nx",
        "%%time\n42",
        ">>> x = 40\n>>> x + 2",
        "    x = 42\n    x",
        "x = 'os.system(1)'  # !ls\n42",
        "x = [" + "1, " * 20_000 + "]\n42",
    ],
    ids=lambda code: code[:20],
)
def test_what_ipython_takes_runs(chat, code):
    assert chat.ok(code).value == "42"


@pytest.mark.parametrize("code", ["(" * 5000, "1" + " + 1" * 50_000], ids=["nested", "long"])
def test_code_beyond_the_parser_is_refused_and_the_next_cell_runs(chat, code):
    result = chat.run(code)
    assert result.status in ("error", "denied") and len(result.text) < 600
    assert chat.recorded("cell_started", result) == []
    assert chat.ok("1").value == "1"


@pytest.mark.parametrize(
    ("code", "rule"),
    [
        ("!ls", "shell"),
        ("%%bash\nls", "shell"),
        ("from os import system as go; go('ls')", "shell"),
        ("import subprocess as sp; sp.run(['ls'])", "subprocess"),
    ],
)
def test_a_program_is_denied_with_what_to_do_instead(chat, code, rule):
    result = chat.run(code)
    assert (result.status, result.error.name) == ("denied", "PolicyDenied")
    assert result.text.count("Use Python instead") == 1
    assert set(findings(chat, result)) == {(rule, "deny", 1)}


def test_flagged_code_runs_and_is_marked_in_the_record(chat):
    result = chat.ok("import ctypes\nimport socket\nexec('x = 6')\neval('x * 7')")
    assert (result.value, result.notices) == ("42", [])
    rules = ["ctypes", "socket", "exec", "eval"]
    assert findings(chat, result) == [(rule, "flag", n) for n, rule in enumerate(rules, 1)]


def test_an_install_is_denied_with_what_is_installed(chat):
    result = chat.run("print('ran')\n%pip install pandas torch")
    assert (result.status, result.error.name, result.stdout) == ("denied", "InstallDenied", "")
    assert result.text.count("installs torch") == 1 and ", pandas " in result.text
    assert findings(chat, result) == [("install", "deny", 2)]


@pytest.mark.parametrize(
    "install",
    [
        "!pip install -q pandas openpyxl",
        "%pip install 'numpy>=1' requests",
        "pip install scikit-learn",
        "import os; os.system('python -m pip install seaborn')",
        "import subprocess, sys; subprocess.run([sys.executable, '-m', 'pip', 'install', 'numpy'])",
        "import pip; pip.main(['install', 'matplotlib'])",
    ],
)
def test_an_install_of_what_is_there_is_skipped_and_the_rest_runs(chat, install):
    result = chat.run(f"{install}\nprint('ran')\n1 / 0")
    assert (result.stdout, codes(result)) == ("ran\n", ["already_installed"])
    assert "line 3\n    1 / 0" in result.error.traceback
    (submitted,) = chat.recorded("cell_submitted", result)
    assert install in submitted["code"] and "install" not in submitted["executed"]
