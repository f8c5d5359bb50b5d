"""Listing files, and asking whether one exists. The record answers, so no sandbox is needed."""

import posixpath
import stat

from pydantic import BaseModel, Field

from kernelgateway.errors import Invalid, NotFound
from kernelgateway.server.e2b import paths
from kernelgateway.server.e2b.handler import E2BHandler, Json
from kernelgateway.server.parsing import parse_body


class _Request(BaseModel):
    path: str = ""
    depth: int = Field(1, ge=0)


class _Lookup(E2BHandler):
    async def look_up(self, asked: _Request) -> tuple[str, dict[str, int | None]]:
        conversation = await self.addressed()
        path = paths.absolute(asked.path)
        tree = paths.tree(conversation.inputs(), conversation.artifacts())
        if path not in tree:
            raise no_such_file(path)
        return path, tree


class Stat(_Lookup):
    async def post(self) -> None:
        path, tree = await self.look_up(parse_body(_Request, self.body))
        await self.reply_json({"entry": _entry(path, tree[path])})


class ListDir(_Lookup):
    async def post(self) -> None:
        asked: _Request = parse_body(_Request, self.body)
        folder, tree = await self.look_up(asked)
        if tree[folder] is not None:
            raise Invalid("not_a_folder", f"{folder[:200]!r} is a file, not a folder.")
        prefix = f"{folder.rstrip('/')}/"
        entries = [
            _entry(path, tree[path])
            for path in sorted(tree.keys() - {folder})
            if path.startswith(prefix) and path.count("/", len(prefix)) < max(asked.depth, 1)
        ]
        await self.reply_json({"entries": entries})


def no_such_file(path: str) -> NotFound:
    message = f"{path[:200]!r} does not exist."
    if paths.artifact_name(path) is None:
        message += " Of the files that code makes, only those in /home/user can be fetched."
    return NotFound("file_not_found", message)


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
