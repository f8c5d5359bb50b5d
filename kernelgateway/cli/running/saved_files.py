"""What `run` and `replay` say about their inputs, and the files in their --out folder."""

from collections.abc import Iterable
from pathlib import Path

from kernelgateway.cli.terminal import one_line, say_line

CHANGES_REFUSED = (
    "An input's layout has changed, so the same code may give a wrong figure. Mend the file or the "
    "code, or add --accept-changes."
)


def saved_line(folder: Path, name: str, path: Path) -> str:
    why = "" if path == folder / name else f" (the name {name} was taken)"
    return one_line(f"Saved {path}{why}")


def list_stale(paths: Iterable[Path], *, err: bool = False) -> None:
    for path in paths:
        say_line(f"Stale {path} (from an earlier run)", "yellow", err=err)
