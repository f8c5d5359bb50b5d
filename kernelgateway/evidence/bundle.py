"""A zip of one notebook and the files that it names, each under its hash."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from kernelgateway.errors import Invalid, NotFound
from kernelgateway.files import disk

_NOTEBOOK = "notebook.ipynb"
_FILE = re.compile(r"files/([0-9a-f]{64})")
_CHUNK_BYTES = 256 << 10
# We store members as they are, and someone may zip them again. Ordinary files deflate by far less
# than this, and a bomb by about a thousand times.
_MOST_INFLATION = 200
_ALWAYS_ALLOWED_BYTES = 16 << 20
_LARGEST_INFLATED_NOTEBOOK = 1 << 30
_MALFORMED = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


def write(file: IO[bytes], notebook: Iterable[bytes], files: Mapping[str, Iterable[bytes]]) -> None:
    """`files` gives each file's bytes by its hash."""
    members = {_NOTEBOOK: notebook} | {f"files/{sha256}": data for sha256, data in files.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, chunks in members.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.writelines(chunks)


def is_bundle(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


@contextmanager
def open_bundle(path: Path) -> Iterator["Bundle"]:
    """Raises Invalid unless the bundle is well formed. This and a Bundle's methods block."""
    with ExitStack() as opened:
        with _reading(path):
            bundle = Bundle(path, opened.enter_context(zipfile.ZipFile(path)))
        yield bundle


class Bundle:
    """No name inside the zip is ever used as a path. `notebook` is still to be verified."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        members = [member for member in archive.infolist() if member.filename != "files/"]
        names = [member.filename for member in members]
        for member in members:
            if member.filename != _NOTEBOOK and not _FILE.fullmatch(member.filename):
                raise ValueError(f"it holds {member.filename[:100]!r}, which no bundle has")
            # Only these two are read in bounded steps.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename} is neither stored nor deflated")
        if len(set(names)) < len(names):
            raise ValueError("it holds one name twice")
        if _NOTEBOOK not in names:
            raise ValueError(f"it has no {_NOTEBOOK}")
        packed = path.stat().st_size
        if archive.getinfo(_NOTEBOOK).file_size > max(packed, _LARGEST_INFLATED_NOTEBOOK):
            raise ValueError("its notebook would unpack to over 1 GiB")
        allowed = _ALWAYS_ALLOWED_BYTES + _MOST_INFLATION * packed
        if sum(member.file_size for member in members) > allowed:
            raise ValueError(f"it would unpack to over {_MOST_INFLATION} times its size")
        self.hashes = frozenset(found[1] for name in names if (found := _FILE.fullmatch(name)))
        notebook = io.BytesIO()  # b"".join would hold the notebook in memory twice
        notebook.writelines(self._chunks(_NOTEBOOK))
        self.notebook = notebook.getvalue()

    def extract(self, sha256: str, target: Path) -> Path:
        """Write a file to `target`, which is left as it was if the hash is wrong."""
        with disk.draft(target.parent, self._checked(sha256)) as written:
            written.replace(target)
        return target

    def check(self) -> None:
        """Raise unless every file has the hash that it is named by."""
        for sha256 in sorted(self.hashes):
            for _ in self._checked(sha256):
                pass

    def _checked(self, sha256: str) -> Iterator[bytes]:
        if sha256 not in self.hashes:
            raise NotFound("not_in_bundle", f"{self._path} has no file with the hash {sha256}.")
        found = hashlib.sha256()
        with _reading(self._path):
            for chunk in self._chunks(f"files/{sha256}"):
                found.update(chunk)
                yield chunk
            if found.hexdigest() != sha256:
                raise ValueError(f"files/{sha256} does not have that hash")

    def _chunks(self, name: str) -> Iterator[bytes]:
        with self._archive.open(name) as member:
            while chunk := member.read(_CHUNK_BYTES):
                yield chunk


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, *_MALFORMED) as error:
        raise Invalid("bad_bundle", f"Cannot read the bundle {path}: {error}.") from None
    except MemoryError:
        message = f"There is not enough memory to read the bundle {path}."
        raise Invalid("bad_bundle", message) from None
