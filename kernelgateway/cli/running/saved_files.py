"""What `run` and `replay` say about their inputs, and the files in their --out folder."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from kernelgateway.cli.terminal import say_line

CHANGES_REFUSED = (
    "The data's layout has changed, so the same code may give a wrong figure. Mend the data or the "
    "code, or add --accept-changes."
)


def list_saved(
    folder: Path, paths: Mapping[str, Path], doubt: str | None = None, *, err: bool = False
) -> None:
    """`paths` are by the names that the files asked for."""
    for name, path in paths.items():
        if doubt:
            say_line(f"Suspect {path} ({doubt})", "red", err=err)
        else:
            why = "" if path == folder / name else f" (the name {name} was taken)"
            say_line(f"Saved {path}{why}", err=err)


def list_stale(paths: Iterable[Path], *, err: bool = False) -> None:
    for path in paths:
        say_line(f"Stale {path} (from an earlier run)", "yellow", err=err)
