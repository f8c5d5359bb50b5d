"""Answers the calls of one profile's sandboxes.

A request is hostile until it is validated, and every reply is masked before it leaves. Redirects
are never followed here: a sandbox's HTTP library asks for the next URL in a call of its own, so
each hop is checked, counted and recorded like any other.
"""

import asyncio
import json
import logging
import re
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from kernelgateway.broker.addresses import Resolver
from kernelgateway.broker.egress import HttpCall, Rules
from kernelgateway.broker.fetch import Fetcher, Request, Response
from kernelgateway.broker.masking import Mask
from kernelgateway.broker.reply import Asker, CallError, Denied, Reply, TimedOut
from kernelgateway.broker.sources.source import (
    QUERY_CHARACTERS,
    ReadySource,
    SqlCall,
    Workers,
    Write,
)
from kernelgateway.broker.template import Template
from kernelgateway.broker.tools import Function, ReadyTool, ToolCall
from kernelgateway.broker.urls import MAX_URL
from kernelgateway.errors import Invalid, Refusal
from kernelgateway.settings.broker import RECORDED_SOURCE
from kernelgateway.settings.profile import Profile

_CALL: TypeAdapter[HttpCall | ToolCall | SqlCall] = TypeAdapter(
    Annotated[HttpCall | ToolCall | SqlCall, Field(discriminator="kind")]
)
_USER_AND_PASSWORD = re.compile(r"//[^/?#]*@")
_TYPED_VALUE = re.compile(r'\{"\\u0000kind": "(\w+)", "value": ("[^"]*")\}')
_MESSAGE_CHARACTERS = 4000
_NOBODY = Asker()

_log = logging.getLogger(__name__)


class Broker:
    def __init__(self, profile: Profile, resolve: Resolver | None = None) -> None:
        """Raises `Invalid` for a rule, template, credential or entry point that cannot work."""
        self._settings = profile.egress
        self._rules = Rules(profile.egress.allow)
        self._tools = {name: ReadyTool(name, tool) for name, tool in profile.tools.items()}
        self._workers = Workers()
        self._sources = {
            name: ReadySource(name, source, self._workers)
            for name, source in profile.sources.items()
            if source is not RECORDED_SOURCE
        }
        secrets = [tool.credential for tool in self._tools.values() if tool.credential]
        secrets += (secret for source in self._sources.values() for secret in source.secrets)
        self.secrets = tuple(dict.fromkeys(secrets))
        self.max_request_bytes: int = profile.egress.request_bytes
        self.max_calls: int = profile.egress.calls
        self._mask = Mask(self.secrets)
        # Loading the certificates takes time that a profile with no way out need not spend.
        needed = profile.egress.allow or any(tool.url for tool in profile.tools.values())
        self._fetcher = Fetcher(profile.egress, resolve) if needed else None

    async def check_sources(self) -> None:
        """Raises `Invalid` for a database that cannot be reached, or a login that could write."""
        for name, source in self._sources.items():
            try:
                await source.check()
            except CallError as error:
                message = self._mask.text(str(error), _MESSAGE_CHARACTERS)
                raise Invalid("bad_settings", f"Source {name}: {message}") from None

    def signatures(self) -> list[str]:
        """What code may call, one line for each, to tell a model."""
        urls = [f"{line} (and below; use urllib or requests)" for line in self._rules.lines()]
        return [
            *(s.line for s in self._sources.values()),
            *(t.line for t in self._tools.values()),
            *urls,
        ]

    def describe(self, request: object) -> tuple[str, str]:
        """The kind and target of a request, for the record, before anything is done."""
        match request:
            case {"kind": "http", "method": str(method), "url": str(url)}:
                url = _USER_AND_PASSWORD.sub("//", url[: 2 * MAX_URL], count=1)
                return "http", self._mask.text(f"{method[:20]} {url}")
            case {"kind": "tool", "name": str(name)}:
                return "tool", self._mask.text(name, 100)
            case {"kind": "sql", "source": str(name)}:
                return "sql", self._mask.text(name, 100)
        return "invalid", ""

    def query_of(self, request: object) -> str | None:
        """A query's text with its parameters, for the record."""
        match request:
            case {"kind": "sql", "query": str(query), "parameters": parameters}:
                given = json.dumps(parameters, ensure_ascii=False)
                given = _TYPED_VALUE.sub(r"\1 \2", given[:QUERY_CHARACTERS])
                text = query[:QUERY_CHARACTERS] + (f"\n-- with {given}" if parameters else "")
                return self._mask.data(text.encode(errors="backslashreplace")).decode(
                    errors="replace"
                )
        return None

    def refusal(self, message: str) -> Reply:
        return self._error(Denied(message), {})

    async def handle(
        self, request: object, body: bytes, asker: Asker = _NOBODY, write: Write | None = None
    ) -> Reply:
        """`write` gets a query's result. Raises only its refusals, and `CancelledError`."""
        detail: dict[str, Any] = {}
        try:
            try:
                call = _CALL.validate_python(request)
            except ValidationError:
                raise Denied("The request is not a valid HTTP or tool call.") from None
            self._check_request(len(body))
            if isinstance(call, SqlCall):
                return await self._sql(call, asker, write, detail)
            async with asyncio.timeout(self._settings.seconds):
                if isinstance(call, HttpCall):
                    return await self._http(call, body, detail)
                return await self._tool(call, asker, detail)
        except TimeoutError:
            message = f"The call took longer than the limit of {self._settings.seconds:g} s."
            return self._error(TimedOut(message), detail)
        except CallError as error:
            return self._error(error, detail)
        except Refusal:
            raise
        except Exception as error:
            _log.error("A brokered call failed: %s", self._mask.text(repr(error)))
            return self._error(CallError("The gateway failed to make the call."), detail)

    async def close(self) -> None:
        for tool in self._tools.values():
            if isinstance(tool.action, Function):
                tool.action.close()
        await self._workers.close()
        if self._fetcher:
            await self._fetcher.close()

    async def _sql(
        self, call: SqlCall, asker: Asker, write: Write | None, detail: dict[str, Any]
    ) -> Reply:
        if not (write and (source := self._sources.get(call.source))):
            known = ", ".join(self._sources) or "none"
            raise Denied(f"There is no source {call.source!r}. The sources are: {known}.")
        return Reply("ok", await source.query(call, asker, write, detail), b"", detail)

    async def _http(self, call: HttpCall, body: bytes, detail: dict[str, Any]) -> Reply:
        request = self._rules.admit(call, body)
        detail["destination"] = self._mask.text(f"{request.method} {request.url}")
        response = await self._fetch(request, detail)
        header = {"status": response.status, "reason": response.reason, "headers": response.headers}
        return Reply("ok", header, response.body, detail)

    async def _tool(self, call: ToolCall, asker: Asker, detail: dict[str, Any]) -> Reply:
        if not (tool := self._tools.get(call.name)):
            known = "; ".join(tool.signature.text for tool in self._tools.values()) or "none"
            raise Denied(f"There is no tool {call.name!r}. The tools are: {known}.")
        arguments = tool.signature.bind(call.arguments)
        shown = json.dumps(arguments, ensure_ascii=False)
        self._check_request(len(shown.encode()))
        detail["arguments"] = self._mask.text(shown, 1000)
        if isinstance(tool.action, Template):
            return await self._http_tool(tool.action.fill(arguments, asker), detail)
        result = await tool.action.call(arguments, asker)
        detail["response_bytes"] = len(result)
        if len(result) > (limit := self._settings.response_bytes):
            raise Denied(f"The result is larger than the limit of {limit} bytes. Ask for less.")
        return Reply("ok", {"content_type": "application/json"}, await self._masked(result), detail)

    async def _http_tool(self, request: Request, detail: dict[str, Any]) -> Reply:
        without_query = str(request.url).partition("?")[0]
        detail["destination"] = self._mask.text(f"{request.method} {without_query}")
        response = await self._fetch(request, detail)
        if 300 <= response.status < 400:
            raise CallError(f"The tool's server redirects ({response.status}); tools never follow.")
        if not 200 <= response.status < 300:
            excerpt = response.body[:500].decode(errors="replace")
            raise CallError(f"The tool's server answered {response.status}: {excerpt}")
        return Reply("ok", {"content_type": response.header("content-type")}, response.body, detail)

    async def _fetch(self, request: Request, detail: dict[str, Any]) -> Response:
        assert self._fetcher, "only a rule or a template makes a request"
        detail["request_bytes"] = len(request.body)
        response = await self._fetcher.fetch(request, detail)
        if 300 <= response.status < 400 and (location := response.header("location")):
            detail["redirect"] = self._mask.text(_USER_AND_PASSWORD.sub("//", location, count=1))

        def masked(text: str) -> str:
            return self._mask.data(text.encode("latin-1")).decode("latin-1")

        headers = [(masked(name), masked(value)) for name, value in response.headers]
        body = await self._masked(response.body)
        return Response(response.status, masked(response.reason), headers, body)

    async def _masked(self, body: bytes) -> bytes:
        return await asyncio.to_thread(self._mask.data, body) if self.secrets else body

    def _check_request(self, size: int) -> None:
        if size > self.max_request_bytes:
            raise Denied(f"The request is larger than the limit of {self.max_request_bytes} bytes.")

    def _error(self, error: CallError, detail: dict[str, Any]) -> Reply:
        message = self._mask.text(str(error), _MESSAGE_CHARACTERS)
        header = {"error": error.kind, "message": message}
        detail = {**detail, "reason": message}
        return Reply("denied" if isinstance(error, Denied) else "failed", header, b"", detail)
