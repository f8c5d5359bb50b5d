"""Sends what `urllib` and `requests` ask for to the gateway, which decides and connects.

Only the step that would open a socket is replaced. Redirects, cookies and errors for a status
stay with the library, so they behave as they always do.
"""

import functools
import hashlib
import http.client
import io
import re
import urllib.error
import urllib.request
from collections.abc import Iterable
from types import ModuleType, SimpleNamespace
from typing import Any

from kernelgateway_ipython.kernel import calls
from kernelgateway_ipython.libraries.replacing import replaces

_RANDOM_BOUNDARY = re.compile(r"multipart/form-data; boundary=([0-9a-f]{32})")


class EgressError(urllib.error.URLError):
    """The gateway could not make a request."""

    def __str__(self) -> str:
        return str(self.reason)


class EgressDenied(EgressError):
    """The profile does not allow a request."""


class EgressTimeout(EgressError, TimeoutError):
    """A request took too long."""


_ERRORS = {"denied": EgressDenied, "timeout": EgressTimeout}


def route_urllib(request: Any) -> None:
    request.AbstractHTTPHandler.do_open = _open


@functools.wraps(urllib.request.AbstractHTTPHandler.do_open)
def _open(
    handler: object, http_class: object, req: urllib.request.Request, **_: object
) -> http.client.HTTPResponse:
    response = _ask(req.get_method(), req.full_url, req.header_items(), req.data, req.timeout)
    response.url = req.full_url
    response.msg = response.reason  # type: ignore[assignment]  # as urllib itself does
    return response


def route_requests(adapters: ModuleType) -> None:
    import urllib3
    from requests import exceptions

    class EgressDenied(exceptions.ConnectionError):
        """The profile does not allow a request."""

    errors = {"EgressDenied": EgressDenied, "EgressTimeout": exceptions.ReadTimeout}

    @replaces(adapters.HTTPAdapter, "send")
    def send(
        adapter: Any, request: Any, stream: bool = False, timeout: Any = None, *_: Any, **__: Any
    ) -> Any:
        wait = timeout[-1] if isinstance(timeout, tuple) else timeout
        try:
            response = _ask(
                request.method, request.url, request.headers.items(), request.body, wait
            )
        except EgressError as error:
            kind = errors.get(type(error).__name__, exceptions.ConnectionError)
            raise kind(str(error), request=request) from None
        raw = urllib3.HTTPResponse(
            body=response,
            headers=urllib3.HTTPHeaderDict(response.getheaders()),
            status=response.status,
            version=response.version,
            reason=response.reason,
            preload_content=False,
            original_response=response,
            request_method=request.method,
        )
        return adapter.build_response(request, raw)


def _ask(
    method: str, url: str, given: Iterable[tuple[Any, Any]], data: object, timeout: object
) -> http.client.HTTPResponse:
    headers, body = _repeatable(
        [[_text(name), _text(value)] for name, value in given], _bytes(data)
    )
    request = {"kind": "http", "method": method, "url": url.partition("#")[0], "headers": headers}
    wait = {"timeout": timeout} if isinstance(timeout, int | float) and 0 < timeout < 1e9 else {}
    try:
        reply, content = calls.call(request | wait, body)
    except OSError as error:
        raise EgressError(f"The gateway could not be asked: {error}") from None
    if "error" in reply:
        raise _ERRORS.get(reply["error"], EgressError)(reply["message"])
    lines = [f"HTTP/1.1 {reply['status']} {reply['reason']}"]
    lines += [f"{name}: {value}" for name, value in reply["headers"]]
    if method != "HEAD":
        lines.append(f"Content-Length: {len(content)}")
    stream = io.BufferedReader(
        io.BytesIO("\r\n".join([*lines, "", ""]).encode("latin-1") + content)
    )
    socket: Any = SimpleNamespace(makefile=lambda mode: stream)
    response = http.client.HTTPResponse(socket, method=method)
    response.begin()
    return response


def _repeatable(headers: list[list[str]], body: bytes) -> tuple[list[list[str]], bytes]:
    """A replay finds a reply by its request's hash, so an upload's random boundary must go."""
    for header in headers:
        if header[0].lower() == "content-type" and (found := _RANDOM_BOUNDARY.fullmatch(header[1])):
            parts = body.split(found[1].encode())
            boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:32]
            header[1] = header[1].replace(found[1], boundary)
            body = boundary.encode().join(parts)
    return headers, body


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _bytes(data: Any) -> bytes:
    if hasattr(data, "read"):
        data = data.read()
    if isinstance(data, str):
        return data.encode()
    try:
        return b"" if data is None else bytes(memoryview(data))
    except TypeError:
        return b"".join(map(_bytes, data))
