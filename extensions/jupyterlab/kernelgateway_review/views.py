"""The data of the two viewers that the plugin adds to JupyterLab: a record's, and a file's."""

import asyncio
import json
from datetime import UTC
from typing import cast

from jupyter_server.base.handlers import APIHandler
from tornado import web

from kernelgateway.errors import Conflict
from kernelgateway.evidence.verify import VerificationError
from kernelgateway.wording.characters import TYPOGRAPHY, excerpt, spell_out
from kernelgateway.wording.markdown import size
from kernelgateway_review import pages, refusals
from kernelgateway_review.contents import RecordContents
from kernelgateway_review.pages import Json
from kernelgateway_review.places import Place, missing


class _View(APIHandler):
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
        if shown == str(info.events):
            return None
        record = await self.contents.records.open(info, anew=shown is None)
        verdict, *cells = (await asyncio.to_thread(pages.with_verdict, record))["cells"]
        who = excerpt(info.model or info.caller, 32)
        return {
            "version": str(info.events),
            "title": f"{info.created.astimezone(UTC):%H:%M:%S} {who}",
            "verdict": verdict["source"],
            "cells": cells,
        }


class FileView(_View):
    async def view(self, place: Place, shown: str | None) -> Json | None:
        records = self.contents.records
        record = await records.open(await self.contents.info(place))
        if isinstance(record.verdict, VerificationError):
            raise Conflict("not_verified", f"The record does not verify. {record.verdict}")
        if (file := record.files.get(place.rest)) is None:
            raise missing()
        if shown == file.sha256:
            return None
        view: Json = {
            "version": file.sha256,
            "name": spell_out(place.rest),
            "size": size(file.size),
        }
        if self.get_query_argument("table", None):
            sheet = self.get_query_argument("sheet", None, strip=False)
            try:
                table = await records.remote.preview(record.info.id, place.rest, file.sha256, sheet)
                view["table"] = await asyncio.to_thread(spelled_out, table)
            except Conflict as unreadable:
                view["problem"] = spell_out(unreadable.message)
        return view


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
