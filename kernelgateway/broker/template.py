"""Fills in a tool's HTTP request. An argument stays data: it never adds a segment or a header."""

import json
import re
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from kernelgateway.broker import urls
from kernelgateway.broker.fetch import Request, check_headers
from kernelgateway.broker.reply import Asker, Denied
from kernelgateway.settings.broker import Tool

# A tool may ask for these. The gateway gives them, so a cell cannot choose them.
ABOUT_ASKER = {"user", "conversation"}
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_WITH_BODY = ("POST", "PUT", "PATCH")


class Template:
    def __init__(self, url: str, tool: Tool, credential: str | None) -> None:
        """Raises `ValueError` for a template that cannot work."""
        self._tool = tool
        self._parts = urlsplit(url)
        self._secret = {} if credential is None else {"credential": credential}
        self._placed = set(_PLACEHOLDER.findall(" ".join([url, *tool.headers.values()])))
        if unknown := self._placed - tool.arguments.keys() - self._secret.keys() - ABOUT_ASKER:
            raise ValueError(f"{{{min(unknown)}}} is not declared")
        if self._secret.keys() - self._placed:
            raise ValueError("the credential is not used: put {credential} in a header or the URL")
        if _PLACEHOLDER.search(self._parts.netloc + self._parts.fragment):
            raise ValueError("a placeholder can only be in the URL's path or query")
        try:
            sample = self.fill(dict.fromkeys(tool.arguments, "x"), Asker("x", "x"))
            check_headers(sample.headers)
        except Denied as error:
            raise ValueError(str(error)) from None

    def fill(self, arguments: dict[str, Any], asker: Asker) -> Request:
        """Arguments with no placeholder go in a JSON body, or in the query if there is none."""
        values = {name: _as_text(value) for name, value in arguments.items()} | self._secret
        for name in ABOUT_ASKER & self._placed - values.keys():
            if (value := getattr(asker, name)) is None:
                raise Denied("This tool needs a conversation that has a user.")
            values[name] = value

        def in_url(template: str) -> str:
            return _PLACEHOLDER.sub(lambda match: quote(values[match[1]], safe=""), template)

        segments = [(segment, in_url(segment)) for segment in self._parts.path.split("/")]
        if any(filled != segment and filled in ("", ".", "..") for segment, filled in segments):
            raise Denied("An argument that goes in the URL's path cannot be empty, '.' or '..'.")
        headers = [
            (name, _PLACEHOLDER.sub(lambda match: values[match[1]], value))
            for name, value in self._tool.headers.items()
        ]
        query, body = in_url(self._parts.query), b""
        rest = {name: value for name, value in arguments.items() if name not in self._placed}
        if rest and self._tool.method in _WITH_BODY:
            body = json.dumps(rest).encode()
            if not any(name.lower() == "content-type" for name, _ in headers):
                headers.append(("Content-Type", "application/json"))
        elif rest:
            more = urlencode({name: values[name] for name in rest}, quote_via=quote)
            query = f"{query}&{more}" if query else more
        path = "/".join(filled for _, filled in segments)
        url = urls.parse(self._parts._replace(path=path, query=query).geturl())
        return Request(self._tool.method, url, headers, body, self._tool.addresses)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
