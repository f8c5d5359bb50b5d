"""Printing. Text from sandboxes, records and file names stays text on its way to a terminal.

Nothing is dropped: a character that a terminal would obey or hide is spelled out, as `\\x1b` is.
"""

import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import click

_BEYOND_ASCII = re.compile(r"[^\t\n -~]")
# Python calls these printable, but they show as nothing: fillers and variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef]"
)
# Running text needs these: fixed spaces, joiners, and the choice of a glyph or an emoji.
_TYPOGRAPHY = frozenset("\xa0\u2009\u202f\u3000\u200c\u200d\ufe0e\ufe0f")


def plain(text: str) -> str:
    """Running text, with its tabs and newlines."""
    return _BEYOND_ASCII.sub(lambda c: c[0] if c[0] in _TYPOGRAPHY else _seen(c[0]), text)


def exact(text: str) -> str:
    """Code that somebody must judge: every character of it can be seen."""
    return _BEYOND_ASCII.sub(lambda c: _seen(c[0]), text)


def one_line(text: object) -> str:
    """A name or a label, which must not pass for a line of ours."""
    return exact(str(text)).replace("\n", "\\n").replace("\t", "\\t")


def say(text: str = "", *, color: str | None = None, bold: bool = False, err: bool = False) -> None:
    """Print a line. Only a terminal gets the colour."""
    click.secho(plain(text), fg=color, bold=bold or None, err=err, reset=bool(color or bold))


def table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """No value is cut or wrapped, so that a script can read the lines too."""
    lines = [[one_line(value) for value in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        say("  ".join(map(str.ljust, line, widths)).rstrip(), bold=number == 0)


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function, for any thread, that shows the steps of an image build on stderr.

    A terminal also gets a spinner, from the first step until the block ends.
    """
    began = time.monotonic()
    with contextlib.ExitStack() as shown:
        spinner = None
        spins = sys.stderr.isatty()

        def step(text: str) -> None:
            nonlocal spinner
            line = f"[{time.monotonic() - began:3.0f} s] {one_line(text)}"
            if not spins:
                say(line, err=True)
                return
            from rich.console import Console
            from rich.text import Text

            if spinner is None:
                spinner = shown.enter_context(Console(stderr=True).status(Text()))
            spinner.console.print(Text(line, style="dim"))
            spinner.update(Text("Preparing the sandbox image, which is then cached"))

        try:
            yield step
        finally:
            spins = False


def _seen(character: str) -> str:
    if character.isprintable() and not _BLANK.match(character):
        return character
    return ascii(character)[1:-1]
