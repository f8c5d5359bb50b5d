"""Printing. Text from sandboxes, records and file names stays text on its way to a terminal.

Nothing is dropped: a character that a terminal would obey or hide is spelled out, as `\\x1b` is.
"""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

import click

from kernelgateway.cli import FAILED
from kernelgateway.wording.characters import TYPOGRAPHY, spell_out


def plain(text: str) -> str:
    """Running text, with its tabs and newlines."""
    return spell_out(text, keep=f"\t\n{TYPOGRAPHY}")


def exact(text: str) -> str:
    """Code that somebody must judge: every character of it can be seen."""
    return spell_out(text, keep="\t\n")


def one_line(text: object) -> str:
    """A name or a label, which must not pass for a line of ours."""
    return spell_out(str(text))


def say(text: str = "", *, color: str | None = None, bold: bool = False, err: bool = False) -> None:
    """Print a line. Only a terminal gets the colour."""
    click.secho(plain(text), fg=color, bold=bold or None, err=err, reset=bool(color or bold))


def say_line(text: object, color: str | None = None, *, err: bool = False) -> None:
    """Print one line that holds names or labels, which must not start another."""
    say(one_line(text), color=color, err=err)


def fail(text: str, code: int = FAILED, *, err: bool = False) -> NoReturn:
    """End a command that worked, and whose answer is no."""
    say_line(text, "red", err=err)
    raise SystemExit(code)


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
