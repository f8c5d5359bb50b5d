"""What the review's own pages share: their templates, their policy and their guards."""

import json
from collections.abc import Awaitable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import jinja2
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.gateway.gateway_client import GatewayClient
from tornado import web

from kernelgateway.client.replies import Approval
from kernelgateway.errors import Forbidden, Refusal
from kernelgateway.wording.characters import spell_out
from kernelgateway.wording.markdown import count
from kernelgateway_review import refusals
from kernelgateway_review.copies import Copies
from kernelgateway_review.places import RECORD, folder_of
from kernelgateway_review.records import Records

_POLICY = "; ".join(
    [
        *(f"{what} 'none'" for what in ("default-src", "base-uri", "frame-ancestors")),
        *(f"{what} 'self'" for what in ("script-src", "style-src", "img-src", "connect-src")),
        "form-action 'self'",
        "require-trusted-types-for 'script'",
    ]
)


@dataclass
class Review:
    """`lists` and `approves` say what the token's roles allow. `person` has signed in."""

    records: Records
    copies: Copies
    token: str = field(default="", repr=False)
    lists: bool = False
    approves: bool = False
    person: str | None = None

    async def use(self, token: str) -> None:
        """From now on, every request to the gateway has this token."""
        self.token = GatewayClient.instance().auth_token = token
        await self.records.remote.authorize(token)
        self.lists = await _allowed(self.records.client.conversations(limit=1))
        self.approves = await _allowed(self.records.client.approvals())


async def _allowed(request: Awaitable[object]) -> bool:
    try:
        await request
    except Forbidden:
        return False
    return True


class OwnSiteHandler(JupyterHandler):
    """Cookies ignore ports, so a page on another port of this machine could know the token."""

    def check_xsrf_cookie(self) -> None:
        headers, host = self.request.headers, self.request.host
        origin = headers.get("Origin", f"//{host}")  # a proxy may hide the scheme
        site = headers.get("Sec-Fetch-Site", "same-origin")
        if origin.partition("//")[2] != host or site != "same-origin":
            raise web.HTTPError(403, "The request came from another site.")
        super().check_xsrf_cookie()


def _visible(value: object) -> object:
    """Applied to all that a template prints, before it is escaped."""
    return spell_out(value, keep="\t") if type(value) is str else value


def _age(moment: datetime) -> str:
    seconds = int(abs((datetime.now(UTC) - moment).total_seconds()))
    if seconds < 120:
        return f"{seconds} s"
    return f"{seconds // 60} min" if seconds < 7200 else f"{seconds // 3600} h"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("kernelgateway_review"),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    age=_age,
    counted=count,
    json=lambda value: json.dumps(value, ensure_ascii=False),
    json_in_ascii=json.dumps,
    record=lambda info: f"{folder_of(info)}/{RECORD}",
    utc=lambda moment: f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}",
)


class Page(OwnSiteHandler):
    """A page that runs no script but its own file, and that no other site can frame or post to."""

    def initialize(self, review: Review) -> None:
        self.review = review

    @property
    def content_security_policy(self) -> str:
        return _POLICY

    def query(self) -> dict[str, list[str]]:
        """As it was sent: tornado's own accessors strip and replace characters."""
        return {
            name: [value.decode(errors="replace") for value in values]
            for name, values in self.request.query_arguments.items()
        }

    async def waiting(self) -> list[Approval]:
        return await self.review.records.client.approvals() if self.review.approves else []

    def show(self, template: str, problem: Refusal | None = None, **values: Any) -> None:
        if problem:
            self.set_status(refusals.status_of(problem))
        self.set_header("Cache-Control", "no-store")
        page = _TEMPLATES.get_template(f"{template}.html")
        values |= {"root": self.base_url, "xsrf": self.xsrf_token.decode()}
        self.finish(page.render(review=self.review, here=template, problem=problem, **values))
