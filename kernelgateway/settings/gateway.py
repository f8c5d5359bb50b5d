"""The settings of one gateway, and where they come from."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from kernelgateway.errors import Invalid
from kernelgateway.settings.files import Scanner
from kernelgateway.settings.kubernetes import Kubernetes
from kernelgateway.settings.profile import Profile
from kernelgateway.settings.quotas import Quotas
from kernelgateway.settings.replicas import Replicas
from kernelgateway.settings.section import Section

_PREFIX = "KERNELGATEWAY_"
# These share the prefix, but are read by clients and by the image cache.
_OTHER_VARIABLES = {"KERNELGATEWAY_URL", "KERNELGATEWAY_CACHE_DIR"}

ProfileName = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]
Words = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v)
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


def load_settings(
    file: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Settings:
    """Flags win over the environment, and the environment over the file."""
    values = _read(file) if file else {}
    for variable, value in environment.items():
        if variable.startswith(_PREFIX) and variable not in _OTHER_VARIABLES:
            _set(values, variable, value)
    values.update({name: value for name, value in (flags or {}).items() if value is not None})
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc']))}: "
            + ("no such setting" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        ]
        raise Invalid("bad_settings", "Wrong settings. " + "; ".join(problems)) from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise Invalid("bad_settings", f"Cannot read the settings in {file}: {error}") from None


def _set(values: dict[str, Any], variable: str, value: str) -> None:
    *tables, name = variable.removeprefix(_PREFIX).lower().split("__")
    if (tables or [name])[0] not in Settings.model_fields:
        raise Invalid("bad_settings", f"Wrong settings. {variable}: no such setting")
    for table in tables:
        values = values.setdefault(table, {})
        if not isinstance(values, dict):
            raise Invalid("bad_settings", f"Wrong settings. {variable}: {table} is not a table")
    values[name] = value
