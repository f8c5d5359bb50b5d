"""The data of the two viewers that the plugin adds to JupyterLab: a record's, and a file's."""

import asyncio
import base64
import codecs
import contextlib
import json
from typing import cast

from jupyter_server.base.handlers import APIHandler
from tornado import web

from kernelgateway.errors import Conflict
from kernelgateway.evidence.notebook import Json
from kernelgateway.wording.characters import TYPOGRAPHY, spell_out
from kernelgateway.wording.markdown import size
from kernelgateway_review import origins, pages, refusals
from kernelgateway_review.contents import RecordContents
from kernelgateway_review.handlers import OwnSiteHandler
from kernelgateway_review.places import Place, missing
from kernelgateway_review.records import File, Record

_TEXT_TABLES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson")
_PARSED_IN_A_SANDBOX = (
    *_TEXT_TABLES,
    *(f"{ending}.gz" for ending in _TEXT_TABLES),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".pq", ".docx", ".pptx", ".pdf"),
)
_PICTURES = {"png": "png", "jpg": "jpeg", "jpeg": "jpeg", "gif": "gif", "webp": "webp"}
_LARGEST_FETCHED = 64 << 20
_SHOWN_CHARACTERS = 1_000_000


class _View(OwnSiteHandler, APIHandler):
    """A viewer sends the `version` that it shows, and gets 204 while that is still the newest."""

    @web.authenticated
    async def get(self, path: str) -> None:
        # Another site's page must not cause reads in the reviewer's name, nor start sandboxes.
        self.check_xsrf_cookie()
        self.contents = cast(RecordContents, self.contents_manager)
        with refusals.shown():
            if not (place := Place.of(path)).conversation:
                raise missing()
            view = await self.view(place, self.get_query_argument("version", None))
        self.set_header("Cache-Control", "no-store")
        self.set_status(200 if view else 204)
        self.finish(await asyncio.to_thread(json.dumps, view) if view else None)

    async def view(self, place: Place, shown: str | None) -> Json | None:
        raise NotImplementedError


class RecordView(_View):
    async def view(self, place: Place, shown: str | None) -> Json | None:
        info = await self.contents.info(place)
        copy = await asyncio.to_thread(self.contents.copies.unused_name, info.id)
        if shown == (version := f"{info.events} {copy}"):
            return None
        record = await self.contents.records.open(info, anew=shown is None)
        verdict, *cells = (await asyncio.to_thread(pages.with_verdict, record, copy))["cells"]
        words = self.get_query_argument("find", "") if cells else ""
        found = await asyncio.to_thread(list, origins.search(record, words))
        return {
            "version": version,
            "verdict": verdict["source"],
            "found": "\n\n".join(text for text, _ in found),
            "show": next((cell for _, cell in found if cell), None),
            "cells": cells,
        }


class FileView(_View):
    async def view(self, place: Place, shown: str | None) -> Json | None:
        record = await self.contents.record(place)
        if (file := record.file_at(place.rest)) is None:
            raise missing()
        if shown == file.sha256:
            return None
        return {
            "version": file.sha256,
            "name": spell_out(file.path),
            "size": size(file.size),
            "origin": await asyncio.to_thread(origins.of_file, record, file),
            "is_latest": file.is_latest,
            **await self._content(record, file),
        }

    async def _content(self, record: Record, file: File) -> Json:
        remote, name = self.contents.records.remote, file.path.lower()
        if name.endswith(_PARSED_IN_A_SANDBOX):
            sheet = self.get_query_argument("sheet", None, strip=False)
            try:
                table = await remote.preview(record.info.id, file.path, file.sha256, sheet)
            except Conflict as unreadable:
                return {"problem": spell_out(unreadable.message)}
            return {"table": await asyncio.to_thread(spelled_out, table)}
        if file.size > _LARGEST_FETCHED:
            return {"problem": "This file is too large to show."}
        async with remote.file(record.info.id, file.path, file.sha256) as fetched:
            data = await asyncio.to_thread(fetched.read)
        if kind := _PICTURES.get(name.rpartition(".")[2]):
            encoded = await asyncio.to_thread(base64.b64encode, data)
            return {"picture": f"data:image/{kind};base64,{encoded.decode()}"}
        return await asyncio.to_thread(as_text, data)


def as_text(data: bytes) -> Json:
    """The characters as they stand: JSON is not parsed, since a browser would round its numbers."""
    is_utf_16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ["UTF-16"] if is_utf_16 else ["UTF-8", "Windows-1252"]:
        with contextlib.suppress(UnicodeDecodeError):
            if "\0" not in (text := data.decode(encoding).removeprefix("\ufeff")):
                notes = [f"Read as {encoding}."]
                if encoding == "Windows-1252":
                    notes.append("That is a guess, since it is not UTF-8.")
                if len(text) > _SHOWN_CHARACTERS:
                    notes.append(f"The first {_SHOWN_CHARACTERS:,} of {len(text):,} characters.")
                shown = spell_out(
                    text[:_SHOWN_CHARACTERS].replace("\r\n", "\n"), f"\t\n{TYPOGRAPHY}"
                )
                return {"text": shown, "note": " ".join(notes)}
    return {"problem": "This kind of file has no preview."}


def spelled_out(table: Json) -> Json:
    """A preview with no hidden characters. The viewer asks by `sheets`, and shows `labels`."""
    keep = f"\t\r\n{TYPOGRAPHY}"
    return {
        **table,
        **{key: spell_out(table[key]) for key in ("format", "encoding", "doubt") if table[key]},
        "labels": [spell_out(sheet) for sheet in table["sheets"]],
        "names": [spell_out(name) for name in table["names"]],
        "formulas": [cell | {"text": spell_out(cell["text"])} for cell in table["formulas"]],
        "rows": [[spell_out(value, keep) for value in row] for row in table["rows"]],
    }
