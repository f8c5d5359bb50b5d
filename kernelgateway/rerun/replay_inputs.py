"""Finds the files that a replay needs: in `--input`, in a bundle, or in the data folder."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from kernelgateway.conversation.rerun.originals import reply_of
from kernelgateway.conversation.rerun.steps import Step, cells_of, inputs_of
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.evidence.bundle import Bundle
from kernelgateway.files import data_folder
from kernelgateway.files.blobs import is_sha256, path_in
from kernelgateway.files.folders import files_in
from kernelgateway.files.names import check_input_name
from kernelgateway.files.room import room_for
from kernelgateway.rerun.out_folder import sha256_of
from kernelgateway.settings import Limits
from kernelgateway.wording.markdown import some


class RecordedFiles:
    """Every method blocks. The data folder is only read, so a gateway may be serving from it."""

    def __init__(
        self, steps: Sequence[Step], bundle: Bundle | None, data_dir: Path, scratch: Path
    ) -> None:
        # By an input's name, the hash of the new file that takes its place.
        self.replacements: dict[str, str] = {}
        self.given: dict[str, Path] = {}
        self._bundle = bundle
        self._data_dir = data_dir
        self._scratch = scratch
        self._found: dict[str, Path] = {}
        self._versions: dict[str, set[str]] = {}
        for added in inputs_of(steps):
            check_input_name(added.name)
            self._versions.setdefault(added.name, set()).add(added.sha256)

    def locate(self, sha256: str) -> Path | None:
        """The path of a file that was checked to have this hash, or None."""
        if sha256 not in self._found and is_sha256(sha256):
            folders = (self._data_dir, *data_folder.others(self._data_dir))
            places = [path_in(folder / "files", sha256) for folder in folders]
            stored = next(filter(Path.is_file, places), places[0])
            if self._bundle and sha256 in self._bundle.hashes:
                self._found[sha256] = self._bundle.extract(sha256, self._scratch / sha256)
            elif stored.is_file() and sha256_of(stored) == sha256:
                self._found[sha256] = stored
        return self._found.get(sha256)

    def take(self, arguments: Sequence[str]) -> None:
        """Match each `--input`: by its name, else by its hash, else with the only input."""
        given = [pair for argument in arguments for pair in self._files_of(argument)]
        for name, path in given:
            sha256 = sha256_of(path)
            self.given[sha256] = self._found[sha256] = path
            if name is None:
                if any(sha256 in versions for versions in self._versions.values()):
                    continue
                if len(self._versions) != 1 or len(given) != 1:
                    raise Invalid("unknown_input", self._unknown(path))
                (name,) = self._versions
            is_new = sha256 not in self._versions[name]
            if is_new and self.replacements.setdefault(name, sha256) != sha256:
                raise Invalid("same_name", f"Two files were given for the input {name!r}.")

    def check(self, limits: Limits, steps: Sequence[Step], *, is_live: bool = False) -> None:
        """Raise for whatever would otherwise stop these steps part of the way."""
        sizes: dict[str, int] = {}
        missing = {}
        for added in inputs_of(steps):
            if path := self.locate(self.replacements.get(added.name, added.sha256)):
                size = path.stat().st_size
                room_for(added.name, sizes, dict(limits)).check(size)
                sizes[added.name] = size
            else:
                missing[f"{added.name!r} (SHA-256 {added.sha256[:64]!r})"] = True
        places = f"the data folder {self._data_dir}"
        if self._bundle:
            places = f"the bundle or {places}"
        if missing:
            raise NotFound(
                "input_missing",
                f"Nothing ran. These inputs are not in {places}: {some([*missing])}. "
                "Give each with --input, name the gateway's --data-dir, or replay a bundle.",
            )
        for cell in cells_of(steps):
            calls = (call for _, call in cell.calls if cell.repeatable and not is_live)
            if any(reply_of(call, self.locate) is None for call in calls):
                raise NotFound(
                    "reply_missing",
                    f"Nothing ran. A broker's reply to cell {cell.number} is malformed, or is not "
                    f"in {places}. Name the gateway's --data-dir, or replay a bundle.",
                )

    def _files_of(self, argument: str) -> Sequence[tuple[str | None, Path]]:
        """PATH or NAME=PATH, where either may hold an equals sign."""
        folders = {str(up) for name in self._versions for up in PurePosixPath(name).parents}
        known = [*self._versions, *folders]
        path, name = Path(argument), None
        if not path.exists() and "=" in argument:
            if not (names := [name for name in known if argument.startswith(f"{name}=")]):
                message = f"{argument} is not a file, nor NAME=FILE with an input's name. "
                raise Invalid("unknown_input", message + self._names())
            name = max(names, key=len)
            path = Path(argument[len(name) + 1 :]).expanduser()
        if path.is_dir() and name not in self._versions:
            return self._folder(name or _name_for(path, folders) or ".", path)
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise Invalid("bad_input", f"The --input {path} {problem}.")
        if name in folders:
            raise Invalid("bad_input", f"{name!r} is a folder of inputs, and {path} is a file.")
        return [(name or _name_for(path, self._versions), path)]

    def _folder(self, name: str, path: Path) -> list[tuple[str, Path]]:
        """It must have the recorded folder's files, or the replay would mix old and new ones."""
        files = files_in(path, "" if name == "." else name).files
        recorded = {each for each in self._versions if PurePosixPath(each).is_relative_to(name)}
        for names, problem in (
            (files.keys() - recorded, "has files that the record does not"),
            (recorded - files.keys(), "lacks recorded inputs"),
        ):
            if names:
                listed = some([repr(each) for each in sorted(names)])
                advice = "Give it as NAME=FOLDER, or its files one by one."
                message = f"The folder {path} {problem}: {listed}. {advice} {self._names()}"
                raise Invalid("unknown_input", message)
        return list(files.items())

    def _unknown(self, path: Path) -> str:
        message = f"The record has no input named {path.name!r}. {self._names()}"
        advice = f" Say which one this file replaces: --input NAME={path}"
        return message + advice if self._versions else message

    def _names(self) -> str:
        names = some([repr(name) for name in self._versions])
        return f"The recorded inputs are: {names}." if names else "No input was recorded."


def _name_for(path: Path, names: Collection[str]) -> str | None:
    """The longest of `names` with which `path` ends, or else the only one with its last part."""
    parts = Path(os.path.abspath(path)).parts
    endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
    alike = [name for name in names if PurePosixPath(name).name == parts[-1]]
    return next((end for end in endings if end in names), alike[0] if len(alike) == 1 else None)
