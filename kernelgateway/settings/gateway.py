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
    port: int = Field(8888, ge=0, le=65535)
    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    allowed_hosts: Words = ()
    allowed_origins: Words = ()
    token: SecretStr | None = Field(None, min_length=1)
    max_connections: PositiveInt = 10_000
    client_timeout_seconds: PositiveFloat = 75

    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("kernelgateway"))
    signing_key: FilePath | None = None
    retention_days: PositiveFloat | None = None
    end_after_idle_days: PositiveFloat | None = None

    backend: Literal["auto", "local", "gvisor", "docker", "kubernetes"] = "auto"
    require_cgroup: bool = False
    runsc: str = "runsc"
    max_sandboxes: PositiveInt = 600
    max_conversations: PositiveInt = 1000
    max_queued_cells: PositiveInt = 16
    max_queued_checks: PositiveInt = 100
    max_pending_approvals: PositiveInt = 200
    shutdown_seconds: float = Field(70, ge=0)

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
