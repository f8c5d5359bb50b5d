"""Decides whether a sandbox's HTTP request is one that the profile allows."""

from typing import Literal

from pydantic import BaseModel, Field

from kernelgateway.broker import urls
from kernelgateway.broker.fetch import Request
from kernelgateway.broker.reply import Denied
from kernelgateway.errors import Invalid
from kernelgateway.settings.broker import Allowed

# Some servers and proxies let these replace the method, host or path that a rule matched.
_OVERRIDES = frozenset(
    {"x-http-method", "x-http-method-override", "x-method-override", "x-original-url"}
    | {"x-rewrite-url", "x-forwarded-host", "x-forwarded-prefix", "x-host", "forwarded"}
)


class HttpCall(BaseModel, extra="forbid"):
    """What the kernel sends for an HTTP request. `timeout` is for each wait on the server."""

    kind: Literal["http"]
    method: str = Field(max_length=20)
    url: str
    headers: list[tuple[str, str]] = Field(default_factory=list, max_length=1000)
    timeout: float | None = Field(None, gt=0, le=1e9)


class Rules:
    def __init__(self, allowed: tuple[Allowed, ...]) -> None:
        self._rules = [(_prefix(rule, number), rule) for number, rule in enumerate(allowed, 1)]

    def lines(self) -> list[str]:
        return [f"{', '.join(rule.methods)} {prefix}" for prefix, rule in self._rules]

    def admit(self, call: HttpCall, body: bytes) -> Request:
        if not self._rules:
            raise Denied("Network access is off here. Ask for the data as an input file.")
        url = urls.parse(call.url)
        matching = [r for p, r in self._rules if url.is_under(p) and call.method in r.methods]
        if not matching:
            asked = f"{call.method} {url}"[:300]
            raise Denied(f"{asked} is not allowed. Allowed, by prefix: {'; '.join(self.lines())}")
        for name, _ in call.headers:
            if name.lower().replace("_", "-") in _OVERRIDES:
                raise Denied(f"The header {name} is not allowed: it could reroute the request.")
        named = [network for rule in matching for network in rule.addresses]
        return Request(call.method, url, call.headers, body, named, call.timeout)


def _prefix(rule: Allowed, number: int) -> urls.Url:
    try:
        if any(character in rule.url for character in "?#*"):
            raise Denied("A rule is an exact prefix, with no query, fragment or wildcard.")
        return urls.parse(rule.url)
    except Denied as error:
        raise Invalid("bad_settings", f"Egress rule {number}: {error}") from None
