"""Copies the programs and settings that a release's manual shows. Run it after each release:

    python tests/previous_release/freeze.py COMMIT

The copy is checked in, so that the tests need no git history. Never edit it to make them pass.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parent / "manual"
_BLOCK = re.compile(r"(?ms)^```(?:python|sh|toml)\n.*?^```\n")


def git(*arguments):
    return subprocess.check_output(["git", *arguments], cwd=MANUAL.parents[2], text=True)


def freeze(commit):
    shutil.rmtree(MANUAL, ignore_errors=True)
    for name in git("ls-tree", "-r", "--name-only", commit, "README.md", "docs").splitlines():
        if name.endswith(".md"):
            text, name = "".join(_BLOCK.findall(git("show", f"{commit}:{name}"))), f"{name}.txt"
        elif name.startswith("docs/examples/") and name.endswith((".py", ".toml", ".csv")):
            text = git("show", f"{commit}:{name}")
        else:
            continue
        if text:
            (MANUAL / name).parent.mkdir(parents=True, exist_ok=True)
            (MANUAL / name).write_text(text)


if __name__ == "__main__":
    freeze(sys.argv[1])
