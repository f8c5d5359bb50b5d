"""One request to a gateway: its address, its time limit and its reply."""

import asyncio
import functools
import json
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import httpx

from kernelgateway import __version__
from kernelgateway.client.errors import BadReply, Unreachable, refusal_from
from kernelgateway.client.replies import Model, parse
from kernelgateway.client.retries import Retries
from kernelgateway.errors import Conflict, Invalid, Refusal, Unauthenticated

T = TypeVar("T")

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 10
# Above any name that a gateway takes, and below what makes it drop the connection.
_TARGET_BYTES = 32 << 10
# A result is a few MiB under the default limits; this only stops a server that never ends.
_REPLY_BYTES = 256 << 20


class Wire:
    def __init__(self, url: str, token: str, timeout: float, retries: int) -> None:
        address = _checked(url)
        if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", token):
            message = "A token is printable ASCII. Pass `token`, or set KERNELGATEWAY_TOKEN."
            raise Unauthenticated("no_token", message)
        self.timeout = timeout
        self._retries = retries
        # Whether the last request got an answer. Only then does a request wait for a restart.
        self._known = False
        self._http = httpx.AsyncClient(
            base_url=address,
            headers={"User-Agent": f"kernelgateway/{__version__}"},
            # An interrupt must never wait for a connection that a running cell holds.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            verify=_authorities(address.scheme),
            # A proxy from the environment cannot reach this machine, and must not get the token.
            trust_env=address.host not in _THIS_MACHINE,
        )
        self.authorize(token)

    def authorize(self, token: str) -> None:
        self._http.headers["Authorization"] = f"Bearer {token}"

    async def close(self) -> None:
        await self._http.aclose()

    async def fetch(self, model: type[Model], method: str, path: str, **request: Any) -> Model:
        return parse(model, await self.send(method, path, body_of, **request))

    async def send(
        self,
        method: str,
        path: str,
        read: Callable[[httpx.Response], Awaitable[T]],
        *,
        fields: Mapping[str, Any] | None = None,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        content: Callable[[], AsyncIterator[bytes]] | None = None,
        once: bool = False,
        repeatable: bool = False,
        patience: float = 0,
    ) -> T:
        """`read` gets a successful response, and `content` makes the body, anew for each try.

        `repeatable` says that a POST does no harm if it arrives twice. `patience` is how much
        longer than usual the gateway may be silent.
        """
        seconds, target = self.timeout + patience, _target(path, query or {})
        headers = dict(headers or {})
        repeatable = repeatable or method != "POST" or "Idempotency-Key" in headers
        body = None
        if fields is not None:
            body, headers["Content-Type"] = json_of(_given(fields)), "application/json"
        retries = Retries(
            0 if once else self._retries, self.timeout, repeatable=repeatable, known=self._known
        )
        while True:
            if self._http.is_closed:
                raise closed()
            try:
                async with self._http.stream(
                    method,
                    target,
                    headers=headers,
                    content=content() if content else body,
                    timeout=httpx.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS)),
                ) as response:
                    if response.is_success:
                        self._known = True
                        return await read(response)
                    retry_after = response.headers.get("Retry-After", "")
                    error = refusal_from(response.status_code, await body_of(response), retry_after)
            except httpx.HTTPError as failure:
                error = self._unreachable(failure, seconds)
            except Refusal as refusal:
                error = refusal
            if (pause := retries.pause_after(error)) is None:
                self._known &= not isinstance(error, Unreachable)
                raise error
            await asyncio.sleep(pause)

    def _unreachable(self, failure: httpx.HTTPError, seconds: float) -> Unreachable:
        gateway, cause = f"the gateway at {self._http.base_url}", str(failure) or "no answer"
        if isinstance(failure, httpx.ConnectError | httpx.ConnectTimeout):
            return Unreachable("cannot_connect", f"Cannot connect to {gateway}: {cause}.")
        if isinstance(failure, httpx.TimeoutException):
            return Unreachable("timed_out", f"Nothing came from {gateway} for {seconds:g} s.")
        return Unreachable("connection_lost", f"The connection to {gateway} broke: {cause}")


def closed() -> Conflict:
    return Conflict("client_closed", "This client is closed.")


def segment(name: str) -> str:
    """`name` as one part of a path. Bare dots would lead to another route."""
    if not name:
        raise Invalid("invalid_name", "A name or an id cannot be empty.")
    quoted = quote(name, safe="", errors="surrogatepass")
    return quoted.replace(".", "%2E") if name in (".", "..") else quoted


async def body_of(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        _check_size(len(body))
    return bytes(body)


async def events_of(response: httpx.Response) -> AsyncIterator[tuple[bytes, bytes]]:
    """Server-sent events. httpx's own lines would also end at U+2028, which JSON may hold."""
    line, name, data, size = bytearray(), b"", list[bytes](), 0
    async for chunk in response.aiter_bytes():
        _check_size(size := size + len(chunk))
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            field, colon, value = bytes(line + end).removesuffix(b"\r").partition(b":")
            line.clear()
            if field == b"event":
                name = value.strip()
            elif field == b"data":
                data.append(value)
            elif not field and not colon and data:
                yield name, b"\n".join(data)
                name, data = b"", []
        line += rest


def _check_size(size: int) -> None:
    if size > _REPLY_BYTES:
        raise BadReply("reply_too_large", f"The answer has more than {_REPLY_BYTES} bytes.")


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _target(path: str, query: Mapping[str, Any]) -> str:
    if encoded := urlencode(_given(query), errors="surrogatepass"):
        path += f"?{encoded}"
    if len(path) > _TARGET_BYTES:
        raise Invalid("invalid_url", "A name, an id or a filter is too long for a URL.")
    return path


def json_of(fields: Mapping[str, Any]) -> bytes:
    try:
        return json.dumps(fields, allow_nan=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid("invalid_request", f"The request is not JSON data: {error}.") from None


def _checked(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL:
        address = httpx.URL()
    extras = address.userinfo or address.query or address.fragment
    usable = address.scheme in ("http", "https") and address.host and (address.port or 0) < 65536
    if extras or not usable:
        # The URL is not quoted: it may hold a token.
        message = "A gateway's URL is like http://127.0.0.1:8888, with no password and no query."
        raise Invalid("invalid_url", message)
    return address


@functools.cache
def _authorities(scheme: str) -> ssl.SSLContext:
    """Cached, since loading is slow. Plain HTTP gets a context that trusts nobody."""
    if scheme == "https":
        return httpx.create_ssl_context()
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
