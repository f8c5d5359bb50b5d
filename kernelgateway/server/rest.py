"""What a row of the table of routes says, and the handler that enforces it."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel
from tornado.web import HTTPError

from kernelgateway.conversation.conversation import Conversation
from kernelgateway.server.access import Rights
from kernelgateway.server.handler import BaseHandler
from kernelgateway.server.models import Query
from kernelgateway.server.parsing import parse_body, parse_query
from kernelgateway.settings import Settings

# JSON may spend six bytes on one byte of code.
ESCAPE_BYTES = 6


def code_body_bytes(settings: Settings) -> int:
    """The most that a cell's code can take in a request's body."""
    return ESCAPE_BYTES * max(each.limits.code_bytes for each in settings.profiles.values())


class Call(BaseHandler):
    """One request to a REST route. `conversation` is set where the path has an {id}."""

    conversation: Conversation

    def initialize(self, routes: Mapping[str, "Route"]) -> None:
        self._routes = routes
        self.route_name = next(iter(routes.values())).path

    def allowed_methods(self) -> list[str]:
        return list(self._routes)

    def choose_route(self) -> None:
        if (route := self._routes.get(self.request.method or "")) is None:
            raise HTTPError(405)
        self._route = route
        self.rights = route.rights
        if route.runs_cell:
            self.body_limit += code_body_bytes(self.state.settings)

    async def get(self, **path: str) -> None:
        route, asked = self._route, []
        if "id" in path:
            self.conversation = await self.find(path.pop("id"))
        if route.query:
            asked.append(parse_query(route.query, self.request.query_arguments))
        elif route.rights and self.request.query:
            parse_query(Query, self.request.query_arguments)
        if route.body:
            asked.append(parse_body(route.body, self.body))
            if not route.may_find:  # that one may yet be forwarded
                self.body.clear()
        self.set_status(route.status)
        if isinstance(route.gives, str):
            self.set_header("Content-Type", route.gives)
        given = await route.endpoint(self, *asked, **path)
        if isinstance(given, BaseModel):
            await self.reply(given)
        elif given is not None:
            await self.reply_bytes(given)

    head = post = put = delete = get


@dataclass(frozen=True)
class Route:
    """`endpoint` gets the call, the query's or the body's model, and the rest of the path.

    It returns a model or bytes, as `gives` says, or None if it has sent the reply itself.
    """

    method: str
    path: str
    rights: Rights | None
    endpoint: Callable[..., Awaitable[BaseModel | bytes | None]]
    gives: type[BaseModel] | str | None
    status: int = 200
    body: Any = None
    query: type[Query] | None = None
    # It takes code, an Idempotency-Key, and `Accept: text/event-stream`.
    runs_cell: bool = False
    handler: type[Call] = Call
    # It answers 200 in place of `status` when what it would make exists already.
    may_find: bool = False

    @property
    def pattern(self) -> str:
        """A {name} matches slashes too, so that a bad one is refused for what it is."""
        pattern = self.path.replace(".", r"\.").replace("{name}", "(?P<name>.*)")
        return re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern)
