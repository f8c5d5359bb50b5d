"""A row of a table of routes, and the handler that enforces it. All four front ends use both."""

import json
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel
from tornado.routing import URLSpec
from tornado.web import HTTPError

from kernelgateway.errors import NotFound, Refusal
from kernelgateway.server.access import Rights
from kernelgateway.server.handler import BaseHandler
from kernelgateway.server.parsing import Query, parse_body, parse_query

# JSON may spend six bytes on one byte of code.
ESCAPE_BYTES = 6


@dataclass(frozen=True)
class Route:
    """The annotations of `endpoint` say the rest.

    That of `call` is the handler's class. That of `asked` is the model of the query, if it is a
    `Query`, and else of the body. Parts of the path other than {id} come as keywords. The endpoint
    returns a model, bytes, other data for JSON, or None if there is no more to send.
    """

    method: str
    path: str
    # None lets in a request without a token.
    rights: Rights | None
    endpoint: Callable[..., Awaitable[object]]
    status: int = 200
    media_type: str | None = None
    # Its body has room for a cell's code.
    runs_cell: bool = False
    # It answers 200 in place of `status` when what it would make exists already.
    may_find: bool = False

    @cached_property
    def query(self) -> type[Query] | None:
        asked = self.endpoint.__annotations__.get("asked")
        return asked if isinstance(asked, type) and issubclass(asked, Query) else None

    @cached_property
    def body(self) -> Any:
        return None if self.query else self.endpoint.__annotations__.get("asked")

    @property
    def gives(self) -> type[BaseModel] | str | None:
        """The reply's model, or else its media type."""
        returned = self.endpoint.__annotations__["return"]
        first, *_ = get_args(returned) or [returned]
        return first if first and issubclass(first, BaseModel) else self.media_type


class Call(BaseHandler):
    """One request to a REST route. Each other front end has a subclass."""

    refuses_unknown_parameters = True

    def initialize(self, routes: Mapping[str, Route] | None = None) -> None:
        """`routes` are those of one path, by method. Without them, the path is unknown."""
        self._routes = routes or {}
        self.route_name = next((route.path for route in self._routes.values()), "other")

    def allowed_methods(self) -> list[str]:
        return list(self._routes)

    def no_such_route(self) -> Refusal:
        return NotFound("route_not_found", "There is no such route. /openapi.json lists them.")

    def choose_route(self) -> None:
        if (route := self._routes.get(self.request.method or "")) is None:
            raise HTTPError(405) if self._routes else self.no_such_route()
        self._route, self.rights = route, route.rights
        if route.runs_cell:
            profiles = self.state.settings.profiles.values()
            self.body_limit += ESCAPE_BYTES * max(each.limits.code_bytes for each in profiles)

    async def get(self, **path: str) -> None:
        route, asked = self._route, []
        if "id" in path:
            await self.find(path.pop("id"))
        if route.query:
            asked.append(parse_query(route.query, self.request.query_arguments))
        elif route.rights and self.request.query and self.refuses_unknown_parameters:
            parse_query(Query, self.request.query_arguments)
        if route.body:
            asked.append(parse_body(route.body, self.body))
            if self.conversation_id:  # otherwise the request may yet be forwarded
                self.body.clear()
        self.set_status(route.status)
        if route.media_type:
            self.set_header("Content-Type", route.media_type)
        given = await route.endpoint(self, *asked, **path)
        if isinstance(given, BaseModel):
            await self.reply(given.__pydantic_serializer__.to_json(given))
        elif given is not None:
            await self.reply(given if isinstance(given, bytes) else json.dumps(given).encode())

    head = post = put = delete = get


def rules(routes: Iterable[Route], around: str = "{}") -> list[URLSpec]:
    """One rule for each path, whose pattern takes the place of the braces in `around`."""
    paths: dict[str, dict[str, Route]] = defaultdict(dict)
    # tornado tries rules in turn, so those that run cells come first.
    for route in sorted(routes, key=lambda route: not route.runs_cell):
        paths[route.path][route.method] = route
        if route.rights is None:  # load balancers probe with HEAD
            paths[route.path]["HEAD"] = route
    found = []
    for path, by_method in paths.items():
        # A {name} matches slashes too, so that a bad one is refused for what it is.
        pattern = path.replace(".", r"\.").replace("{name}", "(?P<name>.*)")
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", pattern)
        handler = next(iter(by_method.values())).endpoint.__annotations__["call"]
        found.append(URLSpec(around.format(pattern), handler, {"routes": by_method}))
    return found
