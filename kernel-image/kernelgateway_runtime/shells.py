"""Which programs count as a shell, for the policy and for the check of a new sandbox."""

import os
from collections.abc import Iterable

_NAMES = {"sh", "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "tcsh", "toybox", "zsh"}
# These are mounts. Nothing in them can be executed.
_NOT_THE_IMAGE = {"/dev", "/inputs", "/outputs", "/proc", "/sys", "/tmp"}


def has_shell(programs: Iterable[str]) -> bool:
    return any(path.rpartition("/")[2] in _NAMES for path in programs)


def find_shells() -> list[str]:
    """In a sandbox: also the shells that were added to the image without a word in its manifest."""
    found: list[str] = []
    # The build leaves no program in Python's own folder, which holds nearly all of the files.
    skipped = _NOT_THE_IMAGE | {os.path.dirname(os.__file__)}
    for folder, folders, files in os.walk("/"):
        folders[:] = [name for name in folders if os.path.join(folder, name) not in skipped]
        found += [os.path.join(folder, name) for name in _NAMES.intersection(files)]
    return [path for path in found if os.access(path, os.X_OK)]
