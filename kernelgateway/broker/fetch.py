"""Makes one HTTP request to a checked address, within a size limit.

It uses httpx's transport and not its client, so it has no cookies, redirects, proxies or netrc.
"""

import asyncio
import contextlib
import re
import socket
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import httpx

from kernelgateway.broker import addresses
from kernelgateway.broker.addresses import Network, Resolver
from kernelgateway.broker.reply import CallError, Denied, TimedOut
from kernelgateway.broker.urls import Url
from kernelgateway.errors import Invalid
from kernelgateway.settings.broker import Egress

Headers = list[tuple[str, str]]

# These describe one connection or one encoding of the body, so each side writes its own.
_FRAMING = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "expect"}
    | {"host", "content-length", "accept-encoding", "proxy-authorization", "proxy-connection"}
)
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e\xa0-\xff]*")
_MAX_HEADERS = 90  # http.client, which reads the reply in the sandbox, takes 100.
_MAX_HEADER_BYTES = 32 << 10
_MAX_CONNECTIONS = 32
_INFLATE_STEP = 256 << 10


@dataclass(frozen=True)
class Request:
    method: str
    url: Url
    headers: Headers
    body: bytes
    named: Sequence[Network]
    patience: float | None = None


@dataclass(frozen=True)
class Response:
    """`body` is decompressed, and `headers` describe it as it now is."""

    status: int
    reason: str
    headers: Headers
    body: bytes

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers if key.lower() == name), "")


def check_headers(headers: Headers) -> None:
    if _are_too_large(headers):
        raise Denied(f"A request may have {_MAX_HEADERS} headers and {_MAX_HEADER_BYTES} bytes.")
    for name, value in headers:
        if not _HEADER_NAME.fullmatch(name) or not _HEADER_VALUE.fullmatch(value):
            raise Denied(f"The header {name[:100]!r} holds a character that a header cannot.")


class Fetcher:
    def __init__(self, settings: Egress, resolve: Resolver | None) -> None:
        self._settings = settings
        self._resolve = resolve or self._look_up
        # A look-up cannot be cancelled, so a slow name server must not hold the loop's threads.
        self._look_ups = ThreadPoolExecutor(4, "broker-dns")
        context = httpx.create_ssl_context(trust_env=False)
        try:
            if settings.ca_file:
                context.load_verify_locations(settings.ca_file)
        except OSError as error:
            message = f"Cannot read the certificates in {settings.ca_file}: {error}"
            raise Invalid("bad_settings", message) from None
        # The pool tells connections apart by address. One that was kept open could serve a
        # second name, for which its certificate was never checked.
        limits = httpx.Limits(max_connections=_MAX_CONNECTIONS, max_keepalive_connections=0)
        self._transport = httpx.AsyncHTTPTransport(context, trust_env=False, limits=limits)

    async def fetch(self, request: Request, detail: dict[str, Any]) -> Response:
        """Notes in `detail` how far the request got, also when it fails."""
        check_headers(request.headers)
        host = request.url.host
        try:
            async with contextlib.aclosing(await self._send(request, detail)) as response:
                detail["status"] = response.status_code
                return await self._read(response, request.method, detail)
        except httpx.TimeoutException:
            raise TimedOut(f"{host} did not answer in time.") from None
        except (httpx.TransportError, OSError) as error:
            reason = str(error) or type(error).__name__
            raise CallError(f"The request to {host} failed: {reason}") from None
        except zlib.error:
            raise CallError(f"The compressed response from {host} is damaged.") from None

    async def close(self) -> None:
        self._look_ups.shutdown(wait=False, cancel_futures=True)
        await self._transport.aclose()

    async def _look_up(self, host: str) -> list[str]:
        found = await asyncio.get_running_loop().run_in_executor(
            self._look_ups, socket.getaddrinfo, host, None, 0, socket.SOCK_STREAM
        )
        return [str(address[0]) for *_, address in found]

    async def _send(self, request: Request, detail: dict[str, Any]) -> httpx.Response:
        url, patience = request.url, request.patience
        headers = [("Host", url.authority), ("Accept-Encoding", "gzip"), ("Connection", "close")]
        headers += [(k, v.strip(" \t")) for k, v in request.headers if k.lower() not in _FRAMING]
        *others, last = await addresses.checked(url.host, request.named, self._resolve)

        async def send_to(address: addresses.Address, connect: float | None) -> httpx.Response:
            detail["address"] = str(address)
            return await self._transport.handle_async_request(
                httpx.Request(
                    request.method,
                    httpx.URL(scheme=url.scheme, host=str(address), port=url.port),
                    headers=[(k.encode(), v.encode("latin-1")) for k, v in headers],
                    content=request.body,
                    extensions={
                        "target": url.target.encode(),
                        "sni_hostname": url.host,
                        "timeout": {"connect": connect, "read": patience, "write": patience},
                    },
                )
            )

        for address in others:
            try:
                return await send_to(address, patience or self._settings.seconds / 4)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                continue  # Nothing was sent, so the next address may be tried.
        return await send_to(last, patience)

    async def _read(
        self, response: httpx.Response, method: str, detail: dict[str, Any]
    ) -> Response:
        raw = response.headers.raw
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in raw]
        if _are_too_large(headers):
            raise CallError("The response has too many headers, or too long ones.")
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            detail["response_bytes"] = len(body)
            self._check_size(len(body))
        content = bytes(body)
        encoding = response.headers.get("content-encoding", "").lower()
        if content and encoding not in ("", "identity"):
            if encoding not in ("gzip", "x-gzip", "deflate"):
                raise CallError(f"The response has the unknown encoding {encoding!r}.")
            content = await asyncio.to_thread(self._inflate, content)
        detail["response_bytes"] = len(content)
        dropped = _FRAMING | {"content-encoding"}
        if method == "HEAD":
            dropped -= {"content-length"}
        kept = [(name, value) for name, value in headers if name.lower() not in dropped]
        return Response(response.status_code, response.reason_phrase, kept, content)

    def _inflate(self, data: bytes) -> bytes:
        inflated = bytearray()
        inflater = None
        # Small slices keep the copying of what is left over linear, however many members follow.
        for start in range(0, len(data), 4096):
            rest = data[start : start + 4096]
            while rest:
                if inflater is None or inflater.eof:
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # gzip or zlib
                inflated += inflater.decompress(rest, _INFLATE_STEP)
                self._check_size(len(inflated))
                rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
        if inflater is None or not inflater.eof:
            raise zlib.error
        return bytes(inflated)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._settings.response_bytes):
            raise Denied(f"The response is larger than the limit of {limit} bytes. Ask for less.")


def _are_too_large(headers: Headers) -> bool:
    size = sum(len(name) + len(value) for name, value in headers)
    return len(headers) > _MAX_HEADERS or size > _MAX_HEADER_BYTES
