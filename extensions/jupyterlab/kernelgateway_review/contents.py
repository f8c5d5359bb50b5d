"""Jupyter's contents API on the tree of `places`. It serves no path of this machine."""

import asyncio
import contextlib
import io
import json
from datetime import UTC, datetime
from typing import Any, cast

from jupyter_server.services.contents.checkpoints import AsyncCheckpoints
from jupyter_server.services.contents.manager import AsyncContentsManager

from kernelgateway.client.replies import ConversationInfo
from kernelgateway.errors import Conflict, Forbidden, Invalid, NotFound, Unavailable
from kernelgateway.evidence.notebook import Json
from kernelgateway_review import origins, pages, refusals
from kernelgateway_review.copies import Copies, read_only
from kernelgateway_review.places import BUNDLE, INDEX, RECORD, Place, folder_of, missing
from kernelgateway_review.records import File, Record, Records, midnight
from kernelgateway_review.remote import Download

# The time of a copy that has not been saved yet.
_NEVER = datetime.fromtimestamp(0, UTC)


class NoCheckpoints(AsyncCheckpoints):
    """JupyterLab asks for one whenever it opens or saves a notebook."""

    async def create_checkpoint(self, contents_mgr: object, path: str) -> Json:
        return {"id": "none", "last_modified": datetime.now(UTC)}

    async def list_checkpoints(self, path: str) -> list[Json]:
        return []

    async def restore_checkpoint(self, contents_mgr: object, checkpoint_id: str, path: str) -> None:
        raise refusals.Refused(404, "No checkpoints are kept.")


class RecordContents(AsyncContentsManager):
    records: Records
    copies: Copies

    # Without `require_hash`, Jupyter tells changes by their time.
    async def get(  # type: ignore[override]
        self, path: str, content: bool = True, type: str | None = None, format: str | None = None
    ) -> Json:
        with refusals.shown():
            place = Place.of(path)
            model = await self._describe(place)
            if type and (type == "directory") != (model["type"] == "directory"):
                raise Invalid("wrong_type", f"This is not a {type}.")
            if not content:
                return model
            if model["type"] == "directory":
                return model | {"format": "json", "content": await self._listing(place)}
            if model["type"] == "notebook" and type != "file":
                return model | {"format": "json", "content": await self._notebook(place)}
            # JupyterLab's own viewers would render it, or could take it for a record.
            raise Forbidden("not_a_notebook", "A file opens only in the review's own viewer.")

    async def download(self, place: Place) -> Download:
        """A file's bytes. The record's are as they were signed, without the verdict."""
        if place.conversation and place.rest == BUNDLE:
            return self.records.remote.export((await self.info(place)).id, "bundle")
        if (await self._describe(place))["type"] == "directory":
            raise Invalid("wrong_type", "This is a folder.")
        if not place.conversation or place.is_own:
            notebook = json.dumps(await self._notebook(place)).encode()
            return contextlib.nullcontext(io.BytesIO(notebook))
        record = await self.record(place)
        if place.rest == RECORD:
            if not record.notebook:
                raise Conflict("not_verified", str(record.verdict))
            return contextlib.nullcontext(io.BytesIO(record.notebook))
        if (file := record.files.get(place.rest)) is None:
            raise missing()
        return self.records.remote.file(record.info.id, file.path, file.sha256)

    async def save(self, model: Json, path: str) -> Json:
        with refusals.shown():
            place = Place.of(path)
            if not place.is_own or model.get("type") != "notebook" or model.get("chunk"):
                raise read_only()
            notebook = model.get("content")
            if pages.is_record(notebook):  # Duplicate, or Save As
                notebook = await self._fresh_copy(place)
            await asyncio.to_thread(self.copies.save, place, cast(Json, notebook))
            return await self._describe(place)

    async def delete_file(self, path: str) -> None:
        with refusals.shown():
            await asyncio.to_thread(self.copies.delete, Place.of(path))

    async def rename_file(self, old_path: str, new_path: str) -> None:
        with refusals.shown():
            await asyncio.to_thread(self.copies.rename, Place.of(old_path), Place.of(new_path))

    async def trust_notebook(self, path: str) -> None:
        raise refusals.Refused(403, "No notebook is trusted here: their scripts never run.")

    async def is_hidden(self, path: str) -> bool:
        return False

    async def dir_exists(self, path: str) -> bool:
        return await self._type(path) == "directory"

    async def file_exists(self, path: str) -> bool:
        return await self._type(path) in ("file", "notebook")

    async def _type(self, path: str) -> str | None:
        with refusals.shown(), contextlib.suppress(NotFound):
            return str((await self._describe(Place.of(path)))["type"])
        return None

    async def info(self, place: Place) -> ConversationInfo:
        """A made-up day or model in a path must not come to label a record."""
        assert place.conversation
        info = await self.records.info(place.conversation)
        if place.folder != folder_of(info):
            raise missing()
        return info

    async def record(self, place: Place, *, anew: bool = False) -> Record:
        return await self.records.open(await self.info(place), anew=anew)

    async def _info_unless_only_copies(self, place: Place) -> ConversationInfo | None:
        """None if the gateway is down or has purged it, and the folder has copies to show."""
        assert place.conversation
        try:
            return await self.info(place)
        except (NotFound, Unavailable):
            if place.folder != await asyncio.to_thread(self.copies.folder, place.conversation):
                raise
            return None

    async def _describe(self, place: Place) -> Json:
        if not place.conversation:
            if place.rest not in ("", INDEX):
                raise missing()
            return _model(place.path, "notebook" if place.rest else "directory", datetime.now(UTC))
        if not place.rest:
            info = await self._info_unless_only_copies(place)
            return _model(place.path, "directory", info.created if info else _NEVER)
        if place.rest == RECORD:
            return _model(place.path, "notebook", _last_change(await self.info(place)))
        parent = Place.of(place.path.rpartition("/")[0])
        for model in await (self._own(parent) if place.is_own else self._listing(parent)):
            if model["path"] == place.path:
                return model
        if await self._file_of_job(place):
            return _model(place.path, "notebook", _NEVER) | {"writable": True}
        raise missing()

    async def _file_of_job(self, place: Place) -> File | None:
        if not (place.is_own and place.rest.startswith("job-")):
            return None
        files = (await self.record(place)).files.values()
        return next((f for f in files if f.cell and origins.job_of(f) == place.rest), None)

    async def _listing(self, place: Place) -> list[Json]:
        if not place.conversation:
            return await self._folders(place)
        if place.rest:
            return await self._files(place)
        if (info := await self._info_unless_only_copies(place)) is None:
            return [model for model in await self._own(place) if model["created"] != _NEVER]
        time, folders = _last_change(info), ("inputs", "outputs", "earlier")
        return [
            _model(place.below(RECORD), "notebook", time),
            *(_model(place.below(name), "directory", time) for name in folders),
            *await self._own(place),
        ]

    async def _folders(self, place: Place) -> list[Json]:
        """The days, or a day's conversations, including those that have only copies left."""
        copied = await asyncio.to_thread(self.copies.folders)
        if place.day:
            infos = await self.records.on(place.day)
            times = {folder_of(info): info.created for info in infos}
            for id in copied.keys() - {info.id for info in infos}:
                if Place.of(copied[id]).day == place.day:
                    times[copied[id]] = midnight(place.day)
        else:
            days = [*await self.records.days(), *(Place.of(f).day for f in copied.values())]
            times = {str(day): midnight(day) for day in days if day}
        index = _model(place.below(INDEX), "notebook", datetime.now(UTC))
        return [index, *(_model(path, "directory", time) for path, time in times.items())]

    async def _own(self, folder: Place) -> list[Json]:
        assert folder.conversation
        saved = await asyncio.to_thread(self.copies.listed, folder.conversation)
        saved[await asyncio.to_thread(self.copies.unused_name, folder.conversation)] = _NEVER
        return [
            _model(folder.below(name), "notebook", time) | {"writable": True}
            for name, time in saved.items()
        ]

    async def _files(self, folder: Place) -> list[Json]:
        models = {}
        for path, file in (await self.record(folder)).files.items():
            if path.startswith(f"{folder.rest}/"):
                name, deeper, _ = path.removeprefix(f"{folder.rest}/").partition("/")
                kind, size = ("directory", None) if deeper else ("file", file.size)
                models[name] = _model(folder.below(name), kind, file.recorded) | {"size": size}
        return list(models.values())

    async def _notebook(self, place: Place) -> Json:
        if not place.conversation:
            if place.day:
                infos = await self.records.on(place.day)
                return pages.index(f"Conversations of {place.day}", infos, "../")
            newest = await self.records.newest()
            return pages.index(f"The newest {len(newest)} conversations", newest, "")
        if place.rest == RECORD:
            record = await self.record(place, anew=True)
            return pages.distrusted(await asyncio.to_thread(pages.with_verdict, record))
        if saved := await asyncio.to_thread(self.copies.read, place):
            return pages.distrusted(await asyncio.to_thread(json.loads, saved))
        return await self._fresh_copy(place)

    async def _fresh_copy(self, place: Place) -> Json:
        record = await self.record(place)
        if file := await self._file_of_job(place):
            return await asyncio.to_thread(pages.job, record, file)
        return await asyncio.to_thread(pages.fresh_copy, record)


def _last_change(info: ConversationInfo) -> datetime:
    return info.updated or info.created


def _model(path: str, type: str, time: datetime) -> dict[str, Any]:
    return {
        "name": path.rpartition("/")[2],
        "path": path,
        "type": type,
        "writable": False,
        "created": time,
        "last_modified": time,
        **dict.fromkeys(("size", "mimetype", "format", "content")),
    }
