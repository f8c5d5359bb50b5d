"""/files/: always an attachment of no known type, so that no browser runs or renders it."""

import asyncio
from typing import cast
from urllib.parse import quote

from tornado import web

from kernelgateway_review import refusals
from kernelgateway_review.contents import RecordContents
from kernelgateway_review.handlers import OwnSiteHandler
from kernelgateway_review.places import Place

_CHUNK_BYTES = 1 << 20


class Downloads(OwnSiteHandler):
    @property
    def content_security_policy(self) -> str:
        return "default-src 'none'; sandbox"

    @web.authenticated
    async def get(self, path: str) -> None:
        # Another site's page must not make the browser fetch, and so record, a download.
        self.check_xsrf_cookie()
        with refusals.shown():
            download = await cast(RecordContents, self.contents_manager).download(Place.of(path))
            async with download as file:
                name = quote(path.rpartition("/")[2], safe="")
                self.set_header("Content-Type", "application/octet-stream")
                self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{name}")
                self.set_header("Cache-Control", "no-store")
                while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                    self.write(chunk)
                    await self.flush()
