"""Which names a server answers to, and which web pages may call it."""

import ipaddress
import re
from functools import lru_cache

from kernelgateway.errors import Forbidden
from kernelgateway.settings import Settings

_PORT = re.compile(r":[0-9]*\Z")


class Hosts:
    def __init__(self, settings: Settings) -> None:
        self._names = {
            _bare(name) for name in ("localhost", settings.host, *settings.allowed_hosts)
        }
        self._on_loopback = is_loopback(settings.host)
        self._origins = {origin.strip().rstrip("/").lower() for origin in settings.allowed_origins}

    def check(self, host: str, origin: str | None = None) -> None:
        """Takes the Host and Origin headers."""
        self._check_name(_bare(_PORT.sub("", host)))
        if origin is not None:
            self._check_origin(origin.lower(), host.lower())

    def _check_name(self, name: str) -> None:
        """A page that rebinds its own name to this machine still sends that name."""
        if name in self._names or "*" in self._names:
            return
        if (address := _address(name)) and (address.is_loopback or not self._on_loopback):
            return
        message = f"This gateway does not answer to {name[:255]!r}. Add it to allowed_hosts."
        raise Forbidden("host_not_allowed", message)

    def _check_origin(self, origin: str, host: str) -> None:
        if self._origins.isdisjoint((origin, "*")) and origin.partition("://")[2] != host:
            message = f"Pages from {origin[:255]!r} may not call. Add it to allowed_origins."
            raise Forbidden("origin_not_allowed", message)


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _bare(host: str) -> str:
    return host.strip().strip("[]").removesuffix(".").lower()


@lru_cache(64)
def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
