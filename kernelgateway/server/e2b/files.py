"""Listing, reading and writing files, at the paths that the SDKs give.

    path                                    input            artifact
    a.csv, /home/user/a.csv                 home/user/a.csv  a.csv
    /outputs/a.csv, /mnt/data/a.csv         home/user/a.csv  a.csv
    /tmp/a.csv, ~/a.csv                     tmp/a.csv
    /inputs/a.csv                           a.csv

The kernel shows such inputs at their paths: see `kernelgateway_ipython.kernel.input_links`.
"""

import posixpath
import stat

from pydantic import BaseModel, Field

from kernelgateway.errors import Conflict, Invalid, TooLarge
from kernelgateway.files.names import HOME_INPUTS
from kernelgateway.server.e2b.call import E2BCall, Json
from kernelgateway.server.file_tree import FileTree, Sizes, below, check_no_folder
from kernelgateway.server.incoming import Receiver

_OUTPUTS = ("/home/user/", "/outputs/", "/mnt/data/")
_TREE = FileTree(
    _OUTPUTS,
    {**dict.fromkeys(_OUTPUTS, HOME_INPUTS), "/tmp/": "tmp/", "/inputs/": ""},
    "Of the files that code makes, only those in /home/user can be fetched.",
)


class _Lookup(BaseModel):
    path: str = ""
    depth: int = Field(1, ge=0)


class Contents(E2BCall, Receiver):
    """A write's body is one file's bytes, or a form. Nothing is added until all of it has come."""

    async def before_body(self) -> None:
        conversation = await self.addressed()
        self.given_path = self.get_query_argument("path", "", strip=False)
        if self.request.method != "POST":
            return
        self._sizes = _TREE.sizes(conversation)
        self.paths: list[str] = []
        if self.has_form():
            self.expect_form(conversation.profile.limits.inputs_bytes)
        else:
            await self.expect_file("")

    def input_name(self, given: str) -> str:
        path = parent = _absolute(self.given_path or given)
        check_no_folder(path, self._sizes)
        while (parent := posixpath.dirname(parent)) not in self._sizes:
            pass
        if self._sizes[parent] is not None:
            raise Conflict("name_conflict", f"{parent[:200]!r} is a file, not a folder.")
        if len(self.paths) >= (most := self.conversation.profile.limits.inputs):
            raise TooLarge("too_many_inputs", f"A conversation may have {most} inputs.")
        self.paths.append(path)
        return _TREE.input_name(path)


async def write(call: Contents) -> list[Json]:
    await call.add_files()
    return [{"name": posixpath.basename(p), "path": p, "type": "file"} for p in call.paths]


async def read(call: Contents) -> None:
    path = _absolute(call.given_path)
    await call.send_file(*await _TREE.download(call.conversation, call.caller, path))


async def describe(call: E2BCall, asked: _Lookup) -> Json:
    path, sizes = await _look_up(call, asked)
    return {"entry": _entry(path, sizes[path])}


async def list_folder(call: E2BCall, asked: _Lookup) -> Json:
    folder, sizes = await _look_up(call, asked)
    if sizes[folder] is not None:
        raise Invalid("not_a_folder", f"{folder[:200]!r} is a file, not a folder.")
    paths = below(folder, sizes, max(asked.depth, 1))
    return {"entries": [_entry(path, sizes[path]) for path in paths]}


async def _look_up(call: E2BCall, asked: _Lookup) -> tuple[str, Sizes]:
    path, sizes = _absolute(asked.path), _TREE.sizes(await call.addressed())
    if path not in sizes:
        raise _TREE.missing(path)
    return path, sizes


def _absolute(path: str) -> str:
    if path == "~" or path.startswith("~/"):
        path = "/tmp" + path[1:]  # which is what it means to code in a sandbox
    return _TREE.absolute(path)


def _entry(path: str, size: int | None) -> Json:
    mode = stat.S_IFDIR | 0o755 if size is None else stat.S_IFREG | 0o644
    return {
        "name": posixpath.basename(path),
        "path": path,
        "type": "FILE_TYPE_DIRECTORY" if size is None else "FILE_TYPE_FILE",
        "size": size or 0,
        "mode": stat.S_IMODE(mode),
        "permissions": stat.filemode(mode),
        "owner": "user",
        "group": "user",
    }
