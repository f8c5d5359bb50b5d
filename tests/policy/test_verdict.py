import ast
import re
import sys
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager
from pydantic import ValidationError

from kernelgateway.errors import Unavailable
from kernelgateway.events import Image
from kernelgateway.policy.cell import check_cell
from kernelgateway.policy.source import TooComplex
from kernelgateway.policy.verdict import MAX_FINDINGS, check, check_within
from kernelgateway.policy.worker import VERDICT
from kernelgateway.settings.profile import Profile
from kernelgateway_image import wheels

PACKAGES = {"pandas": "3.1.2", "scikit-learn": "1.7.0", "Pillow": "12.0"}
IMAGE = Image(digest="d", python=f"3.{sys.version_info.minor}.0", packages=PACKAGES)
NEWER = IMAGE.model_copy(update={"python": "3.99.0"})
WITH_SHELL = IMAGE.model_copy(update={"programs": ["/usr/bin/bash"]})
# pytest resets the filters that the policy sets for these.
pytestmark = pytest.mark.filterwarnings("ignore:`make_tokens_by_line`", "ignore:invalid escape")
DOCS = (Path(__file__).parents[2] / "docs/policy.md").read_text()


def verdict(code, image=IMAGE, **profile):
    return check(code, Profile(**profile), image)


def found(code, image=IMAGE, **profile):
    return [(f.rule, f.line) for f in verdict(code, image, **profile).findings]


@pytest.mark.parametrize(
    "code",
    [
        "",
        "await asyncio.sleep(1)",
        "%matplotlib inline\nlen?",
        "x = %pwd",
        "    x = 1\n    y = 2",
        ">>> x = 1\n>>> x",
        "cd /tmp/a b",
        "%%writefile a.py\nimport subprocess\n((",
        "%timeit -n 10 -r2 -q sum(range(9))",
        "%%capture out\nprint(1)",
        "x = (5\n% 2)\ny = (1\n!= 2)",
        "s = '''\n!ls\nos.system('x')\n'''  # subprocess.run",
        "import os, platform\nplatform.system(); os.listdir(); os.fork()",
        "df.eval('a'); model.eval(); re.compile('a')",
        "from ast import literal_eval as eval\neval('1')",
        "subprocess = frame['step']\nsubprocess.head()",
        "from . import subprocess",
        "print('pip install torch')",
        "x = '\\d'",
    ],
)
def test_harmless_code_runs_unchanged_with_no_finding(code):
    result = verdict(code)
    assert (result.action, result.code, result.findings, result.notices) == ("run", code, [], [])


@pytest.mark.parametrize(
    ("code", "line", "text", "caret"),
    [
        ("x = 1\ny = 2 +* 3", 2, "y = 2 +* 3", 7),
        ("\n\n%cd \\\n /tmp\ny = 2 +* 3", 5, "y = 2 +* 3", 7),
        ("%%time\n\nx = $", 3, "x = $", 4),
        ("'合計' +* 3", 1, "'合計' +* 3", 8),
        ("x = 1\r\ny = '\0'", 2, "y = '\\x00'", 5),
    ],
)
def test_a_syntax_error_has_its_line_and_a_caret(code, line, text, caret):
    result = verdict(code)
    assert result.action == "syntax_error"
    shown = [f"  Cell, line {line}", f"    {text}", f"    {' ' * caret}^"]
    assert result.error.traceback.splitlines()[:3] == shown


def test_an_error_in_a_long_line_shows_only_its_surroundings():
    _, text, caret, _ = verdict("x = [" + "1, " * 5000 + "$]").error.traceback.splitlines()
    assert len(text) < 200
    assert text[caret.index("^")] == "$"


@pytest.mark.parametrize(
    ("code", "rule", "line"),
    [
        ("\n!ls", "shell", 2),
        ("if x:\n    a = !ls", "shell", 2),
        ("%%bash\nls", "shell", 1),
        ("%ls", "shell", 1),
        ("cat a.txt", "shell", 1),
        ("!pip list", "shell", 1),
        ("!echo pip install torch", "shell", 1),
        ("os.system('ls')", "shell", 1),
        ("import os as o\no.popen('ls')", "shell", 2),
        ("from os import *\nsystem('ls')", "shell", 2),
        ("import os.path\na = os\nb = a\nb.system('ls')", "shell", 4),
        ("def f(os): pass\nos.system('ls')", "shell", 2),
        ("__import__('os').system('ls')", "shell", 1),
        ("getattr(sys.modules['os'], 'system')('ls')", "shell", 1),
        ("ip = get_ipython()\nip.system('ls')", "shell", 2),
        ("f'{os.system(1)}'", "shell", 1),
        ("ｏｓ.system('ls')", "shell", 1),
        ("%%time\n%%capture\nx = 1\n!ls", "shell", 4),
        ("x = 1\n%timeit -n1 os.system('ls')", "shell", 2),
        ("%%timeit import os as o\no.system('ls')", "shell", 2),
        ("%cd {os.system('ls')}", "shell", 1),
        ("get_ipython().run_cell('\\n\\n!ls')", "shell", 1),
        ("importlib.import_module('subprocess').run(['ls'])", "subprocess", 1),
        ("os.execv('/bin/ls', [])", "subprocess", 1),
        ("from os import path, system", "shell", 1),  # the next cell's call would go unseen
    ],
)
def test_programs_are_denied_with_what_to_do_instead(code, rule, line):
    result = verdict(code)
    assert (result.action, found(code)) == ("deny", [(rule, line)])
    assert "Use Python instead" in result.error.message


@pytest.mark.parametrize(
    ("imported", "use"),
    [
        ("import math, subprocess", "subprocess.run(['ls'])"),
        ("import subprocess as sp", "sp.Popen"),
        ("from subprocess import run as go, PIPE", "go(['ls'])"),
        ("import subprocess\ntry: 1\nexcept subprocess.CalledProcessError: 2", "f(subprocess)"),
    ],
)
def test_an_unused_import_is_flagged_unless_the_operator_denies_it(imported, use):
    unused = verdict(imported)
    assert (unused.action, {finding.action for finding in unused.findings}) == ("run", {"flag"})
    used = verdict(f"{imported}\n{use}")
    assert used.action == "deny" and use in used.error.traceback
    own = {"rules": {"subprocess": "deny", "shell": "deny"}}
    named = {"names": {"subprocess": "deny", "os.system": "deny"}}
    assert [verdict(imported, policy=policy).action for policy in (own, named)] == ["deny", "deny"]


def test_risky_names_are_flagged_and_run():
    code = "eval('1')\nbuiltins.exec('1')\nimport ctypes.util\nfrom socket import socket"
    assert verdict(code).action == "run"
    assert found(code) == [("eval", 1), ("exec", 2), ("ctypes", 3), ("socket", 4)]


def test_allowing_processes_does_not_allow_a_shell():
    assert verdict("subprocess.run(['a'], shell=False)", allow_processes=True).action == "run"
    for code in ("subprocess.run('a', shell=True)", "!ls", "os.system('a')"):
        assert found(code, WITH_SHELL, allow_processes=True) == [("shell", 1)]


def test_a_shell_must_be_allowed_and_present():
    allowed = {"allow_processes": True, "allow_shell": True}
    assert verdict("!ls", WITH_SHELL, **allowed).action == "run"
    assert "image has no shell" in verdict("!ls", **allowed).error.message
    assert found("!pip install torch", WITH_SHELL, **allowed) == [("install", 1)]


def test_a_denial_wins_over_approval_for_every_cell():
    policy = {"rules": {"every_cell": "approve"}}
    actions = [verdict(code, policy=policy).action for code in ("1", "!ls", "(")]
    assert actions == ["approve", "deny", "syntax_error"]


def test_many_findings_are_cut_with_a_notice_and_every_rule_stays():
    result = verdict("eval('1')\n" * 200 + "import ctypes\n!ls")
    assert len(result.findings) == MAX_FINDINGS
    assert {f.rule for f in result.findings} == {"eval", "ctypes", "shell"}
    assert [notice.code for notice in result.notices] == ["findings_cut"]


@pytest.mark.parametrize(
    "policy", [{"rules": {"evil": "deny"}}, {"names": {"a b": "deny"}}, {"names": {"a": "no"}}]
)
def test_a_misspelt_rule_is_refused(policy):
    with pytest.raises(ValidationError):
        Profile(policy=policy)


INSTALLS = [
    "!pip install X",
    "!pip3 install -q --upgrade X > /dev/null 2>&1",
    "!/usr/bin/python3 -m pip -q install X | tail -1",
    "!{sys.executable} -m pip install -i https://index.example/simple X",
    "!sudo -H pip install pandas && pip install 'X'  # needed",
    "!uv pip install --system X",
    "!uv add X",
    "%pip install X",
    "%conda install -y -c conda-forge X",
    "%run -m pip install X",
    "pip install X",
    "x = 1\npip install X",
    ">>> x = 1\n>>> pip install X",
    "%%bash\n# set up\npip install \\\n  X",
    "os.system('pip install X')",
    "import subprocess as sp, sys\nsp.check_call([sys.executable, '-m', 'pip', 'install', 'X'])",
    "from subprocess import run\nrun(f'{sys.executable} -m pip install X', shell=True)",
    "subprocess.run('pip install X'.split(), stdout=subprocess.DEVNULL)",
    "import pip\npip.main(['install', 'X'])",
]


@pytest.mark.parametrize("spelling", INSTALLS)
def test_an_install_is_denied_with_what_is_installed(spelling):
    result = verdict(spelling.replace("X", "torch"))
    assert [finding.rule for finding in result.findings] == ["install"]
    assert (result.action, result.error.name) == ("deny", "InstallDenied")
    assert "installs torch." in result.error.message
    assert "Pillow 12.0, pandas 3.1.2, scikit-learn 1.7.0" in result.error.message


@pytest.mark.parametrize(
    ("wanted", "told"),
    [
        ("torch", "include duckdb 2.0.1, matplotlib"),
        ("'PyPDF2>=3'", "here. Use pypdf"),
        ("sympy==0.1", "sympy 1.14.0"),
    ],
)
def test_a_denied_install_names_a_substitute_or_a_few_packages(wanted, told):
    locked = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", wheels.LOCK.read_text()))
    packages = locked | {"duckdb": "2.0.1", "sympy": "1.14.0"}
    message = verdict(f"!pip install {wanted}", IMAGE.model_copy(update={"packages": packages}))
    message = message.error.message
    assert told in message and "wcwidth" not in message and len(message) < 450


@pytest.mark.parametrize("spelling", INSTALLS)
def test_an_install_of_what_is_there_is_skipped_with_a_notice(spelling):
    result = verdict(spelling.replace("X", "Scikit_Learn"))
    assert (result.action, result.findings) == ("run", [])
    assert "scikit-learn 1.7.0" in result.notices[0].message
    assert "install" not in result.code
    ast.parse(result.code)


@pytest.mark.parametrize(
    "install",
    [
        "!pip install pandas \\\n  sklearn pip sqlite3 'pillow>=9' pandas=3.1",
        "try:\n    import absent\nexcept ImportError:\n    %pip install pandas",
        "é = 'é'; os.system(\n'pip install pandas'); os.system('pip install pandas'); assert é",
        "done = subprocess.run(['pip', 'install',\n 'pandas'])\nassert done.returncode == 0",
        "out = !pip install pandas\nassert out == []",
        "try: subprocess.call(['pip', 'install', 'pandas'])\nexcept subprocess.SubprocessError: 1",
        "from pip._internal.absent import main as m\nimport pip\npip.main(['install', 'pandas'])",
        "\n\n!pip install pandas\r\n!pip install pandas\r",
    ],
)
def test_the_rest_of_the_cell_runs_on_its_own_line_numbers(install):
    code = f"{install}\nimport sys; line = sys._getframe().f_lineno"
    namespace = {}
    exec(verdict(code).code, namespace)
    assert namespace["line"] == code.count("\n") + 1


def test_an_install_inside_a_cell_magic_is_skipped_and_the_magic_stays():
    assert verdict("%%capture\n%%time\n!pip install pandas\nx").code == "%%capture\n%%time\npass\nx"


@pytest.mark.parametrize(
    "code",
    [
        "!pip install pandas torch",
        "!pip install 'pandas<2'",
        "!pip install 'pandas @ https://files.example/p.whl'",
        "!pip install {name}",
        "!pip install -e .",
        "!pip install pandas\n!pip install pandas\fx = 1",
        "!apt-get -y install pandas",
        "!pip install pandas && rm a",
        "%%bash\npip install pandas\nrm a",
        "subprocess.call(['pip', 'install', 'pandas'] + more)",
        "subprocess.call(['pip', 'install', name])",
        "os.system('pip install pandas' + more)",
        "import subprocess\nsubprocess.call(['pip', 'install', 'pandas'])\nsubprocess.call(['a'])",
    ],
)
def test_only_a_plain_install_of_what_is_there_is_skipped(code):
    result = verdict(code)
    assert (result.action, result.code) == ("deny", code)


def test_an_allowed_install_is_left_as_it_is():
    profile = {"allow_processes": True, "allow_shell": True}
    result = verdict("!pip install a", WITH_SHELL, **profile, policy={"rules": {"install": "flag"}})
    assert (result.action, result.code) == ("run", "!pip install a")


def test_syntax_that_a_newer_image_may_know_runs_and_is_marked():
    code = "if x:\n    %pip install pandas\nfuture syntax"
    result = verdict(code, NEWER)
    assert (result.action, result.code) == ("run", "if x:\n    pass\nfuture syntax")
    assert [finding.rule for finding in result.findings] == ["unparsed"]
    assert [notice.code for notice in result.notices] == ["not_analysed", "already_installed"]


@pytest.mark.parametrize(
    ("code", "action"),
    [
        ("from os import (\nsystem as s)", "deny"),
        ("!ls", "deny"),
        ("%%bash\nls", "deny"),
        ("%pip install torch", "deny"),
        ("import shutil as s\ns.rmtree('a')", "approve"),
    ],
)
def test_newer_syntax_does_not_hide_a_match(code, action):
    policy = {"names": {"shutil.rmtree": "approve"}}
    assert verdict(f"{code}\nfuture syntax", NEWER, policy=policy).action == action


def test_syntax_that_an_older_image_lacks_is_an_error():
    older = IMAGE.model_copy(update={"python": "3.10.4"})
    assert verdict("try: pass\nexcept* OSError: pass", older).action == "syntax_error"


@pytest.mark.parametrize("code", ["-" * 50_000 + "1", "1" + "+1" * 50_000, "%time " * 20 + "1"])
def test_code_that_cannot_be_analysed_is_denied(code):
    assert (verdict(code).action, found(code)) == ("deny", [("too_complex", None)])


@pytest.mark.parametrize(
    "code", ["!a\n" * 600, "a" * 2000 + "-?", "{" * 20 + ":", "(')'," * 20, "x.run_cell('\\x21a')"]
)
def test_costly_code_is_given_up_before_it_is_parsed_in_the_gateway(code):
    with pytest.raises(TooComplex):
        check_within(1000 if len(code) > 30 else 0, code, Profile(), IMAGE)


@pytest.mark.parametrize("lines", [0, 300, 3000])
async def test_the_verdict_is_the_same_wherever_it_is_reached(lines):
    code = "x = 'é'\n" * lines + "shutil.rmtree('a')\nos.system('pip install pandas')"
    profile = Profile(policy={"names": {"shutil.rmtree": "approve"}})
    result = await check_cell(code, profile, IMAGE)
    assert (result.action, result) == ("approve", check(code, profile, IMAGE))


def use_as_worker(script, monkeypatch, folder):
    program = folder / "python"
    if script:
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))


@pytest.mark.parametrize("script", [None, "exit 1", "kill -KILL $$"])
async def test_a_failure_of_the_host_is_not_blamed_on_the_cell(script, monkeypatch, tmp_path):
    use_as_worker(script, monkeypatch, tmp_path)
    lenient = Profile(policy={"rules": {"too_complex": "flag"}})
    with pytest.raises(Unavailable, match="failed on the gateway's host"):
        await check_cell("x = 1\n" * 10_000, lenient, IMAGE)


async def test_a_cell_that_uses_up_its_workers_time_is_too_complex(monkeypatch, tmp_path):
    slow = "from kernelgateway.policy import worker as w; w.CPU_SECONDS = 1"
    slow += "; w.check = lambda *_: any(iter(int, 1)); w.main()"
    use_as_worker(f"exec {sys.executable} -c '{slow}'", monkeypatch, tmp_path)
    result = await check_cell("x = 1\n" * 10_000, Profile(), IMAGE)
    assert (result.action, result.findings[0].rule) == ("deny", "too_complex")


FRAGMENTS = [
    *"\n\n\r\0\f\\!%?;,/=()[]:#'\" \tx\u2028é",
    *("'''", "    ", "%%time\n", "%time ", ">>> ", "...: ", "if x:", "os.system", "'\\ud800'"),
    *("pip install pandas", "\n!pip install pandas\n", "os.system('pip install \\ud800')"),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=10).map("".join), st.booleans())
def test_any_text_gets_a_verdict_that_can_be_stored_and_agrees_with_ipython(code, newer):
    result = verdict(code, NEWER if newer else IMAGE)
    assert VERDICT.validate_json(VERDICT.dump_json(result)) == result
    if result.code != code:
        again = verdict(result.code, NEWER if newer else IMAGE)
        assert (again.action, again.code) == (result.action, result.code)
    if result.action == "syntax_error" and "%%" not in code:
        with pytest.raises((SyntaxError, ValueError, IndexError)):
            ast.parse(TransformerManager().transform_cell(code))


def test_the_manual_shows_real_verdicts():
    profile = tomllib.loads(re.search(r"```toml\n(.*?)```", DOCS, re.S)[1])["profiles"]["careful"]
    rows = re.findall(r"^\| `(.*)` \| `(run|approve|deny)` \|$", DOCS, re.M)
    assert len(rows) == 9
    assert [(code, verdict(code, **profile).action) for code, _ in rows] == rows
    code, error = re.search(r"```python\n(.*?)```\s*```text\n(.*?)\n```", DOCS, re.S).groups()
    assert verdict(code).error.traceback == error
