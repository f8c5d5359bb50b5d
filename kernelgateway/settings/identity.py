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
    """The provider's URL, exactly as in its tokens. HTTPS, except on loopback."""
    audience: str = Field(min_length=1)
    """What a token's `aud` must hold."""
    user_claim: str = "sub"
    """The claim with the person's name. Dots in a claim's name lead into a nested claim."""
    roles_claim: str = "roles"
    """The claim with the provider's roles."""
    groups_claim: str = "groups"
    """The claim with the person's groups."""
    tenant: str = "default"
    """Everyone's tenant, without a `tenant_claim`."""
    tenant_claim: str | None = None
    """The claim with the person's tenant."""
    roles: dict[RoleName, tuple[str, ...]] = Field(default_factory=dict)
    """For each of the gateway's roles, the groups and the provider's roles that have it."""
    profiles: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """For each restricted profile, the groups and the provider's roles that see it."""
