"""The start page, which finds conversations, and the page that lists the reviewer's copies."""

import asyncio
import contextlib
from typing import Any

from tornado import web

from kernelgateway.errors import Refusal
from kernelgateway.wording.statuses import ENDINGS
from kernelgateway_review.handlers import Page
from kernelgateway_review.search import STATUSES, Search

_RUNNING_SHOWN = 8


class Conversations(Page):
    @web.authenticated
    async def get(self) -> None:
        query = self.query()
        search = Search.of(query)
        if not self.review.lists:
            return self.redirect(f"{self.base_url}review/approvals")
        if "token" in query:  # it is in a cookie now, and should not stay in the history
            return self.redirect(f"{self.request.path}{search.changed()}".rstrip("?"))
        remote, problem = self.review.records.remote, None
        found: dict[str, Any] = {"page": None, "running": None, "waiting": [], "loose": None}
        try:
            found["waiting"] = await self.waiting()
            found["running"] = await remote.page(status="running", limit=_RUNNING_SHOWN)
            found["page"] = page = await remote.page(**search.filters())
            if not page.conversations and (loose := search.loosened()):
                found |= {"page": await remote.page(**loose.filters()), "loose": loose}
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
