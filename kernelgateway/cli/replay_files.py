"""Finds the files that a replay needs: in `--input`, in a bundle, or in the data folder."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from kernelgateway.audit.bundle import Bundle
from kernelgateway.audit.markdown import some
from kernelgateway.errors import Invalid, NotFound, TooLarge
from kernelgateway.files.names import check_input_name
from kernelgateway.replay.originals import reply_of
from kernelgateway.replay.steps import Step, cells_of, inputs_of
from kernelgateway.settings import Limits

_SHA256 = re.compile(r"[0-9a-f]{64}")
_NAMED = 10


class Files:
    """Every method blocks. The data folder is only read, so a gateway may be serving from it."""

    def __init__(
        self, steps: Sequence[Step], bundle: Bundle | None, data_dir: Path, scratch: Path
    ) -> None:
        # By an input's name, the hash of the new file that takes its place.
        self.replacements: dict[str, str] = {}
        self.given: dict[str, Path] = {}
        self._steps = steps
        self._bundle = bundle
        self._data_dir = data_dir
        self._scratch = scratch
        self._found: dict[str, Path] = {}
        self._versions: dict[str, set[str]] = {}
        for added in inputs_of(steps):
            check_input_name(added.name)
            self._versions.setdefault(added.name, set()).add(added.sha256)

    def locate(self, sha256: str) -> Path | None:
        """Only a file that has been seen to have this hash."""
        if sha256 not in self._found and _SHA256.fullmatch(sha256):
            # The SDK's embedded gateways keep their records in folders below the data folder.
            folders = (self._data_dir, *self._data_dir.glob("embedded/*"))
            places = [folder / "files" / sha256[:2] / sha256 for folder in folders]
            stored = next(filter(Path.is_file, places), places[0])
            if self._bundle and sha256 in self._bundle.hashes:
                self._found[sha256] = self._bundle.extract(sha256, self._scratch / sha256)
            elif stored.is_file() and _hash(stored) == sha256:
                self._found[sha256] = stored
        return self._found.get(sha256)

    def take(self, arguments: Sequence[str]) -> None:
        """Match each `--input`: by its name, else by its hash, else with the only input."""
        for argument in arguments:
            name, path = self._parse(argument)
            sha256 = _hash(path)
            self.given[sha256] = self._found[sha256] = path
            if name is None:
                if any(sha256 in versions for versions in self._versions.values()):
                    continue
                if len(self._versions) != 1 or len(arguments) != 1:
                    raise Invalid("unknown_input", self._unknown(path))
                (name,) = self._versions
            is_new = sha256 not in self._versions[name]
            if is_new and self.replacements.setdefault(name, sha256) != sha256:
                raise Invalid("same_name", f"Two files were given for the input {name!r}.")

    def check(self, limits: Limits) -> None:
        """Raise for whatever would otherwise stop the replay part of the way."""
        sizes, missing = {}, {}
        for added in inputs_of(self._steps):
            if path := self.locate(self.replacements.get(added.name, added.sha256)):
                sizes[added.name] = path.stat().st_size
                _check_room(added.name, sizes, limits)
            else:
                missing[f"{added.name!r} (SHA-256 {added.sha256[:64]!r})"] = True
        places = f"{'the bundle or ' * bool(self._bundle)}the data folder {self._data_dir}"
        if missing:
            raise NotFound(
                "input_missing",
                f"Nothing ran. These inputs are not in {places}: {some([*missing], _NAMED)}. "
                "Give each with --input, name the gateway's --data-dir, or replay a bundle.",
            )
        for cell in cells_of(self._steps):
            calls = (call for _, call in cell.calls if cell.repeatable)
            if any(reply_of(call, self.locate) is None for call in calls):
                raise NotFound(
                    "reply_missing",
                    f"Nothing ran. A broker's reply to cell {cell.number} is malformed, or is not "
                    f"in {places}. Name the gateway's --data-dir, or replay a bundle.",
                )

    def _parse(self, argument: str) -> tuple[str | None, Path]:
        """FILE or NAME=FILE, where either may hold an equals sign."""
        path, name = Path(argument), None
        if path.exists():
            name = path.name if path.name in self._versions else None
        elif names := [name for name in self._versions if argument.startswith(f"{name}=")]:
            name = max(names, key=len)
            path = Path(argument[len(name) + 1 :]).expanduser()
        elif "=" in argument:
            message = f"{argument} is not a file, nor NAME=FILE with an input's name. "
            raise Invalid("unknown_input", message + self._names())
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise Invalid("bad_input", f"The --input {path} {problem}.")
        return name, path

    def _unknown(self, path: Path) -> str:
        message = f"The record has no input named {path.name!r}. {self._names()}"
        advice = f" Say which one this file replaces: --input NAME={path}"
        return message + advice * bool(self._versions)

    def _names(self) -> str:
        names = some([repr(name) for name in self._versions], _NAMED)
        return f"The recorded inputs are: {names}." if names else "No input was recorded."


def _check_room(name: str, sizes: dict[str, int], limits: Limits) -> None:
    for limit, used in (
        ("input_bytes", sizes[name]),
        ("inputs_bytes", sum(sizes.values())),
        ("inputs", len(sizes)),
    ):
        if used > (allowed := int(getattr(limits, limit))):
            message = f"Nothing ran. The input {name!r} needs limits.{limit} of {used}"
            raise TooLarge("input_too_large", f"{message}, and the profile has {allowed}.")


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
