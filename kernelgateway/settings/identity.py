"""The OpenID Connect provider whose access tokens a gateway accepts, and how to read them."""

from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from kernelgateway.settings.section import Section

RoleName = Literal["agent", "reviewer", "approver", "admin", "operator"]


def secure_url(url: str) -> str:
    """Whoever could change the provider's keys on their way could sign in as anyone."""
    parts = urlsplit(url)
    on_loopback = parts.hostname in ("localhost", "127.0.0.1", "::1")
    if parts.hostname and (parts.scheme == "https" or (parts.scheme == "http" and on_loopback)):
        return url
    raise ValueError("give an https:// URL, or an http:// one on loopback")


class Identity(Section):
    issuer: Annotated[str, AfterValidator(secure_url)]
    audience: str = Field(min_length=1)
    user_claim: str = "sub"
    roles_claim: str = "roles"
    groups_claim: str = "groups"
    tenant: str = "default"
    tenant_claim: str | None = None
    # For each, the groups and the provider's own roles that have it.
    roles: dict[RoleName, tuple[str, ...]] = Field(default_factory=dict)
    profiles: dict[str, tuple[str, ...]] = Field(default_factory=dict)
