"""Brings a URL to the one form that is both matched against the rules and sent."""

import contextlib
import ipaddress
import re
import socket
import string
import unicodedata
from dataclasses import dataclass
from urllib.parse import quote, unquote, urlsplit

from kernelgateway.broker.reply import Denied

MAX_URL = 8192
_PORTS = {"http": 80, "https": 443}
_UNRESERVED = string.ascii_letters + string.digits + "-._~"
_HOST_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_AUTHORITY = re.compile(r"(?:\[[0-9A-Fa-f:.]+\]|[^][:%\\]+)(?::[0-9]*)?")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})?")
# What some server reads as "..", once it has decoded the path or cut a parameter off.
_HIDDEN_PARENT = re.compile(r"[/\\]\.\.[. ]*(?:[/\\;?#\x00-\x1f]|$)")
_OBSOLETE_ESCAPE = re.compile(r"%c[01]%|%e0%[89]|%u[0-9a-f]{4}", re.IGNORECASE)
_MAX_DECODINGS = 4


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int
    path: str
    query: str

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"

    def is_under(self, prefix: "Url") -> bool:
        """A prefix ends at a segment's end: `/v1` covers `/v1/rates`, and not `/v10`."""
        if (self.scheme, self.host, self.port) != (prefix.scheme, prefix.host, prefix.port):
            return False
        return self.path == prefix.path or self.path.startswith(prefix.path.removesuffix("/") + "/")


def parse(text: str) -> Url:
    """Raises `Denied` for a URL that is malformed, or that servers could read in two ways."""
    if len(text) > MAX_URL:
        raise Denied(f"The URL is longer than {MAX_URL} characters.")
    if re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", text):
        raise Denied("The URL holds a control character or invalid text.")
    try:
        parts = urlsplit(text)
        port = parts.port
    except ValueError:
        raise Denied("The URL's host or port is not valid.") from None
    if parts.scheme not in _PORTS:
        raise Denied("The URL must start with http:// or https://.")
    if "@" in parts.netloc:
        raise Denied("The URL must not hold a user name or password. Use a header instead.")
    if not parts.hostname or port == 0 or not _AUTHORITY.fullmatch(parts.netloc):
        raise Denied("The URL's host or port is not valid.")
    query = quote(parts.query, safe=string.punctuation)
    host = _host(parts.hostname)
    return Url(parts.scheme, host, port or _PORTS[parts.scheme], _path(parts.path), query)


def _host(host: str) -> str:
    try:
        if ":" in host:
            return str(ipaddress.IPv6Address(host))
        host = host.encode("idna").decode().removesuffix(".")
    except ValueError:
        raise Denied("The URL's host is not valid.") from None
    if not _HOST_NAME.fullmatch(host):
        raise Denied("The URL's host is not valid.")
    # Resolvers take 2130706433, 0x7f.1 and 0177.0.0.1 as addresses. This call only parses.
    with contextlib.suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))
    return host


def _path(path: str) -> str:
    path = _ESCAPE.sub(_plain_escape, quote(path, safe="/%:@!$&'()*+,;="))
    given = path.split("/")[1:]
    segments: list[str] = []
    for segment in given:
        if segment == "..":
            del segments[-1:]
        elif segment != ".":
            segments.append(segment)
    if given and given[-1] in (".", ".."):
        segments.append("")
    path = "/" + "/".join(segments)
    if _is_ambiguous(path):
        raise Denied("The URL's path holds an encoded '..', or an encoding that could hide one.")
    return path


def _plain_escape(match: re.Match[str]) -> str:
    digits = match[1] or "25"
    character = chr(int(digits, 16))
    return character if character in _UNRESERVED else f"%{digits.upper()}"


def _is_ambiguous(path: str) -> bool:
    for _ in range(_MAX_DECODINGS):
        if _HIDDEN_PARENT.search(path) or _OBSOLETE_ESCAPE.search(path):
            return True
        decoded = unicodedata.normalize("NFKC", unquote(path))
        if decoded == path:
            return False
        path = decoded
    return True
