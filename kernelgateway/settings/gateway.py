"""The settings of one gateway."""

from pathlib import Path
from typing import Annotated, Literal, Self

import platformdirs
from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import NoDecode

from kernelgateway.settings.files import Scanner
from kernelgateway.settings.identity import Identity
from kernelgateway.settings.kubernetes import Kubernetes
from kernelgateway.settings.profile import Profile
from kernelgateway.settings.quotas import Quotas
from kernelgateway.settings.replicas import Replicas
from kernelgateway.settings.section import Section

_SHORT_IDLE_SECONDS = 900.0

ProfileName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]
Words = Annotated[
    tuple[str, ...], NoDecode, BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)
]


class Settings(Section):
    host: str = "127.0.0.1"
    """The address to listen on. An empty text means every address, of IPv4 and IPv6."""
    port: int = Field(8888, ge=0, le=65535)
    """0 takes a free one."""
    tls_certificate: FilePath | None = None
    """A PEM certificate chain. It turns TLS on, in version 1.2 or later."""
    tls_key: FilePath | None = None
    """The certificate's unencrypted key, unless the same file holds it."""
    allowed_hosts: Words = ()
    """Further names that clients may call the gateway by, without ports. `*` allows any."""
    allowed_origins: Words = ()
    """Web pages that may call, such as `https://app.example.com`. `*` allows any."""
    token: SecretStr | None = Field(None, min_length=1)
    """A token with every role: the caller `environment` of the application `default`."""
    max_connections: PositiveInt = 10_000
    """Open connections, below the limit on open files. A new one replaces the longest idle."""
    client_timeout_seconds: PositiveFloat = 75
    """How long a client may stall or idle. Keep it above a load balancer's idle timeout."""

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("kernelgateway"))
    """The data folder. By default the user's: `~/.local/share/kernelgateway` on Linux."""
    signing_key: FilePath | None = None
    """An Ed25519 private key, PEM. Unset, one is made in the data folder."""
    retention_days: PositiveFloat | None = None
    """Purge conversations this long after their end, and end those that are idle as long."""
    end_after_idle_days: PositiveFloat | None = None
    """End a conversation that has had no event for this long. Its record stays."""

    backend: Literal["auto", "local", "gvisor", "docker", "kubernetes"] = "auto"
    """`auto` takes Docker if an engine answers and can enforce limits, and otherwise `local`."""
    require_cgroup: bool = False
    """Refuse to start where `local` can make no cgroup."""
    runsc: str = "runsc"
    """gVisor's program, for the `gvisor` backend: a name on `PATH`, or a path."""
    max_sandboxes: PositiveInt = 600
    """Live sandboxes, warm ones included."""
    max_conversations: PositiveInt = 1000
    """Conversations of one tenant that are awake. The longest idle one sleeps for a new one."""
    max_queued_cells: PositiveInt = 16
    """Requests that wait in one conversation, behind the one that runs."""
    max_queued_checks: PositiveInt = 100
    """Cells of over 16 KiB, of one tenant, that wait for the policy's check."""
    max_pending_approvals: PositiveInt = 200
    """Cells of one tenant that wait for an approver."""
    shutdown_seconds: float = Field(70, ge=0)
    """How long running cells may take when the gateway stops."""

    identity: Identity | None = None
    quotas: Quotas = Quotas()
    scanner: Scanner | None = None
    replicas: Replicas | None = None
    kubernetes: Kubernetes = Kubernetes()
    profiles: dict[ProfileName, Profile] = Field(default_factory=dict, validate_default=True)

    @field_validator("replicas")
    @classmethod
    def _with_a_shared_key(cls, replicas: Replicas | None, info: ValidationInfo) -> Replicas | None:
        # A `signing_key` that is wrong is absent here, and has an error of its own.
        if replicas and info.data.get("signing_key", "wrong") is None:
            raise ValueError("set `signing_key` too, to the same key on every gateway")
        return replicas

    @field_validator("profiles")
    @classmethod
    def _with_a_default(cls, profiles: dict[str, Profile]) -> dict[str, Profile]:
        return {"default": Profile(), **profiles}

    @field_validator("profiles")
    @classmethod
    def _with_those_that_are_restricted(
        cls, profiles: dict[str, Profile], info: ValidationInfo
    ) -> dict[str, Profile]:
        """A misspelt name would leave the profile that was meant open to everyone."""
        identity = info.data.get("identity")
        if identity and (unknown := identity.profiles.keys() - profiles.keys()):
            raise ValueError(f"identity.profiles names {min(unknown)!r}, which is not among them")
        return profiles

    def with_short_idle_time(self) -> Self:
        """For sandboxes on other machines: they cost money, and their memory cannot be watched."""
        profiles = dict(self.profiles)
        for name, profile in self.profiles.items():
            if "idle_seconds" not in profile.limits.model_fields_set:
                limits = profile.limits.model_copy(update={"idle_seconds": _SHORT_IDLE_SECONDS})
                profiles[name] = profile.model_copy(update={"limits": limits})
        return self.model_copy(update={"profiles": profiles})
