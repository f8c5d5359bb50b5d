"""docs/reference/notices.md. The source gives the codes, and notices.toml their meanings."""

import tomllib
from pathlib import Path

from tests.reference import codes
from tests.reference.markdown import page, table

INTRODUCTION = """\
A result's `notices` are a list of `{code, message}`. The code is for your program. The message
has the particulars and says what to do, and it is also in the result's `text`. Later releases may
add codes."""


def write():
    topics = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    explained = {code for meanings in topics.values() for code in meanings}
    differing = explained ^ codes.notices()
    assert not differing, f"tests/reference/notices.toml and the source differ in {differing}"
    parts = []
    for topic, meanings in topics.items():
        rows = ((f"`{code}`", meaning) for code, meaning in meanings.items())
        parts += [f"## {topic}", table("code, meaning", rows)]
    return page("Notices", INTRODUCTION, *parts)
