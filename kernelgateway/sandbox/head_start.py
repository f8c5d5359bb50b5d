"""Starts the `local` backend's template early, so that it loads while the gateway is imported.

If the gateway then takes another backend or data folder, the template ends unused. Errors are
ignored here, because the backend meets them again and explains them.
"""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernelgateway.errors import Refusal
from kernelgateway.files import data_folder
from kernelgateway.sandbox.choice import SANDBOXES, engine_may_answer
from kernelgateway.sandbox.folders import ImageFolder
from kernelgateway.sandbox.image import Recipe, is_built
from kernelgateway.sandbox.template import Template
from kernelgateway.settings import Settings


@dataclass(frozen=True)
class _Early:
    image: ImageFolder
    template: Template
    # Identifies the folder of inputs, which the template has mounted.
    status: os.stat_result


_waiting: dict[Path, _Early] = {}


@contextlib.contextmanager
def head_start(settings: Settings, data_dir: Path) -> Iterator[None]:
    """For a gateway that opens `data_dir` inside the block."""
    folder, early = data_dir / SANDBOXES, None
    with contextlib.suppress(OSError, Refusal):
        early = _start(settings, folder)
    if early and _waiting.setdefault(folder, early) is not early:  # another thread was first
        early.template.close()
    try:
        yield
    finally:
        if early and _waiting.get(folder) is early:
            _waiting.pop(folder, None)
            early.template.close()


def has_mounted(folder: Path) -> bool:
    early = _waiting.get(folder)
    with contextlib.suppress(OSError):
        return early is not None and os.path.samestat(early.status, folder.lstat())
    return False


def claim(image: ImageFolder, folder: Path) -> Template | None:
    early = _waiting.get(folder) if has_mounted(folder) else None
    if early and (early.image.path, early.image.stamp) == (image.path, image.stamp):
        return early.template if _waiting.pop(folder, None) else None
    return None


def _start(settings: Settings, folder: Path) -> _Early | None:
    profile = settings.profiles["default"]
    is_local = settings.backend == "local" or (
        settings.backend == "auto" and not engine_may_answer()
    )
    if not is_local or folder.is_symlink():
        return None
    if not (profile.image or is_built(Recipe.of(profile))):
        return None
    for path in (settings.data_dir, folder.parent):
        data_folder.take(path)
    folder.mkdir(exist_ok=True)
    image, status = ImageFolder.ensure(profile, None), folder.lstat()
    return _Early(image, Template(image.path, folder), status)
