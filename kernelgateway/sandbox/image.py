"""The cache of sandbox images on this host.

An entry is a folder, `base-KEY`, `extra-KEY`, `top-KEY` or gVisor's `snapshot-KEY`, and gets that
name once it is whole. Whoever uses an entry holds a shared flock on it, and removal needs the
exclusive one. Entries of one stage are made and removed only under that stage's lock.
"""

import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pydantic import ValidationError

from kernelgateway.errors import Unavailable
from kernelgateway.events import Image
from kernelgateway.settings import Profile
from kernelgateway_image import base, extra, host, originals, top

if sys.platform != "win32":
    import fcntl

Progress = Callable[[str], None]

log = logging.getLogger(__name__)

_CONTENTS, _MANIFEST = "contents.json", f"rootfs/{top.MANIFEST}"

# How many of the most recently used entries stay, besides older ones that are in use.
KEPT = {"base": 4, "extra": 8, "top": 8, "snapshot": 8}

_held: dict[Path, int] = {}
_held_lock = threading.Lock()


@dataclass(frozen=True)
class Stages:
    """The cache entries of one image."""

    base: Path
    top: Path
    extra: Path | None = None


@dataclass(frozen=True)
class Recipe:
    """What a profile asks of the image that is built for it."""

    requirements: Path | None = None
    extra_packages: tuple[str, ...] = ()
    with_shell: bool = False

    @classmethod
    def of(cls, profile: Profile) -> "Recipe":
        return cls(profile.requirements, profile.extra_packages, profile.allow_shell)


DEFAULT_RECIPE = Recipe()


def ensure_image(recipe: Recipe = DEFAULT_RECIPE, progress: Progress | None = None) -> Path:
    """The image's root folder, built if need be. It stays until this process ends. Blocks."""
    return ensure_stages(recipe, progress).top / "rootfs"


def ensure_stages(recipe: Recipe = DEFAULT_RECIPE, progress: Progress | None = None) -> Stages:
    report = progress or log.info

    def ensure_stage(name: str, build: Callable[[Path], None], needed: str) -> tuple[Path, str]:
        """Also gives the key that later stages depend on."""
        entry = cache_folder() / name
        ensure_entry(entry, build, report, needed)
        return entry, name + originals.fingerprint(entry)

    def build_base(folder: Path) -> None:
        base.build(folder, requirements, report)

    def build_extra(folder: Path) -> None:
        extra.build(folder, first, recipe.extra_packages, recipe.with_shell, report)

    def build_top(folder: Path) -> None:
        report("Adding the supervisor")
        top.build(folder, [first, added] if added else [first], sources)

    with build_failures():
        if not can_assemble():
            raise host.BuildError("only Linux with glibc can assemble it: use the docker backend")
        requirements = recipe.requirements.resolve() if recipe.requirements else None
        sources, added = top.read_sources(), None
        first, key = ensure_stage(f"base-{base.key(requirements)}", build_base, _CONTENTS)
        if recipe.extra_packages or recipe.with_shell:
            key = extra.key(key, recipe.extra_packages, recipe.with_shell)
            added, key = ensure_stage(f"extra-{key}", build_extra, _CONTENTS)
        last, _ = ensure_stage(f"top-{top.key(key, sources)}", build_top, _MANIFEST)
        return Stages(first, last, added)


def read_manifest(rootfs: Path) -> Image:
    try:
        return Image.model_validate_json((rootfs / top.MANIFEST).read_bytes())
    except (OSError, ValidationError) as error:
        message = f"The sandbox image at {rootfs} has no readable manifest: {error}"
        raise Unavailable("image_unavailable", message) from error


def can_assemble() -> bool:
    with suppress(ValueError, OSError):
        return sys.platform == "linux" and bool(os.confstr("CS_GNU_LIBC_VERSION"))
    return False


def cache_folder() -> Path:
    chosen = os.environ.get("KERNELGATEWAY_CACHE_DIR")
    return Path(chosen or platformdirs.user_cache_dir("kernelgateway")).resolve() / "images"


@contextmanager
def build_failures(*more: type[Exception]) -> Iterator[None]:
    expected: tuple[type[Exception], ...] = (host.BuildError, OSError, *more)
    try:
        yield
    except expected as error:
        message = f"The sandbox image could not be built: {error}"
        raise Unavailable("image_unavailable", message) from error


def ensure_entry(
    entry: Path, build: Callable[[Path], None], report: Progress, needed: str = ""
) -> None:
    """Builds an entry again if a cleaner has taken its file `needed`, or the host was updated."""

    def is_usable() -> bool:
        return (entry / needed).exists() and not originals.have_changed(entry)

    if _hold(entry) and is_usable():
        return
    stage = entry.name.partition("-")[0]
    entry.parent.mkdir(parents=True, exist_ok=True)
    with (entry.parent / f"{stage}.lock").open("a") as lock:
        try:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                report("Waiting for another build of the image")
                fcntl.flock(lock, fcntl.LOCK_EX)
            if entry.exists() and not is_usable():
                entry.rename(tempfile.mkdtemp(prefix=f"partial-{stage}-", dir=entry.parent))
            if not _hold(entry):
                _prune(entry.parent, stage)
                _publish(entry, stage, build)
                _hold(entry)
        finally:
            # Closing would not release it if another thread has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _publish(entry: Path, stage: str, build: Callable[[Path], None]) -> None:
    # A name of its own, because the children of a killed build may still write to theirs.
    partial = Path(tempfile.mkdtemp(prefix=f"partial-{stage}-", dir=entry.parent))
    try:
        build(partial)
        partial.chmod(0o755)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _hold(entry: Path) -> bool:
    """Marks an entry as in use for the life of this process. False if there is no such entry."""
    try:
        descriptor = os.open(entry, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if not os.path.samestat(os.fstat(descriptor), entry.stat()):
            raise FileNotFoundError(entry)
    except FileNotFoundError:  # It was removed between the open and the lock.
        os.close(descriptor)
        return False
    with suppress(OSError):  # A cache that is built ahead of time may be read-only.
        os.utime(descriptor)
    with _held_lock:
        if entry in _held:
            os.close(_held[entry])
        _held[entry] = descriptor
    return True


def _prune(cache: Path, stage: str) -> None:
    """Makes room for one more entry, and clears away what interrupted builds left."""
    entries = sorted(cache.glob(f"{stage}-*"), key=os.path.getmtime, reverse=True)
    for entry in entries[KEPT[stage] - 1 :]:
        descriptor = os.open(entry, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                entry.rename(tempfile.mkdtemp(prefix=f"partial-{stage}-", dir=cache))
        finally:
            os.close(descriptor)
    for partial in cache.glob(f"partial-{stage}-*"):
        shutil.rmtree(partial, ignore_errors=True)
