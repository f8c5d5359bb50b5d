import pytest

from kernelgateway.server.jupyter.completeness import is_complete

SAMPLES = {
    "complete": ["", "1", "x = (\n 1)", "await f()", "%time 1", "len?", "if x:\n  y\n", "if x: y"],
    "incomplete": ["f(", "'''a", "x = 1 + \\", "if x:\n  y", "%%time\n1", "try:\n  1\n", "@cache"],
    "invalid": ["import = 7q", "1 +* 2", "f())", "'a", "a\0", "'\ud800'"],
    "unknown": ["(" * 200, "1;" * 10_000, "%a\n" * 400],
}


@pytest.mark.parametrize("status", SAMPLES)
def test_code_is_judged_as_a_console_needs(status):
    assert [code for code in SAMPLES[status] if is_complete(code)["status"] != status] == []


def test_the_next_lines_indentation_is_suggested():
    assert is_complete("def f():\n    if x:")["indent"] == " " * 8
    assert is_complete("def f():\n    x")["indent"] == " " * 4
