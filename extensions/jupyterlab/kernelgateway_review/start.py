"""The start page, which finds conversations, and the page that lists the reviewer's copies."""

import asyncio
import contextlib
from typing import Any

from tornado import web

from kernelgateway.errors import Refusal
from kernelgateway.wording.statuses import ENDINGS
from kernelgateway_review.handlers import Page
from kernelgateway_review.places import START
from kernelgateway_review.search import STATUSES, Search

_RUNNING_SHOWN = 8


class Conversations(Page):
    @web.authenticated
    async def get(self) -> None:
        query = self.query()
        search = Search.of(query)
        if not self.review.lists:
            return self.redirect(f"{START}/approvals")
        if "token" in query:  # it is in a cookie now, and should not stay in the history
            return self.redirect(search.changed())
        remote, problem = self.review.records.remote, None
        found: dict[str, Any] = {"page": None, "running": None, "waiting": []}
        try:
            found["waiting"] = await self.waiting()
            found["running"] = await remote.page(status="running", limit=_RUNNING_SHOWN)
            found["page"] = await remote.page(**search.filters())
        except Refusal as refusal:
            problem = refusal
        words = {"statuses": STATUSES, "endings": ENDINGS}
        return self.show("conversations", problem, search=search, **found, **words)


class SavedCopies(Page):
    @web.authenticated
    async def get(self) -> None:
        waiting = []
        with contextlib.suppress(Refusal):  # copies do not need the gateway
            waiting = await self.waiting()
        copies = await asyncio.to_thread(self.review.copies.all)
        self.show("copies", copies=copies, waiting=waiting)
