"""Where settings come from: flags win over the environment, and the environment over the file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, SettingsError

from kernelgateway.errors import Invalid
from kernelgateway.settings.gateway import Settings
from kernelgateway.settings.section import Section

_PREFIX = "KERNELGATEWAY_"
# These share the prefix, and are no settings. Clients and the image cache read the first two.
# Kubernetes sets the others in every pod, for each service whose name begins with ours.
_OTHER_VARIABLE = re.compile(
    r"KERNELGATEWAY_(URL|CACHE_DIR)=.*"
    r"|\w+_(SERVICE_HOST|SERVICE_PORT\w*|PORT_\d+_(TCP|UDP|SCTP)\w*)=.*"
    r"|\w+_PORT=(tcp|udp|sctp)://.*",
    re.DOTALL,
)
_TABLES = {
    name
    for name, field in Settings.model_fields.items()
    for kind in (field.annotation, *get_args(field.annotation))
    if isinstance(kind, type) and issubclass(kind, Section)
}


def load_settings(
    file: Path | None = None,
    flags: Mapping[str, Any] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Settings:
    """A flag that is None was not given."""

    # Not `Settings` itself, which is also made in code and must then read nothing.
    class Loaded(BaseSettings, Settings):  # type: ignore[misc]
        @classmethod
        def settings_customise_sources(cls, *_: Any, **__: Any) -> tuple[Any, ...]:
            given = {name: value for name, value in (flags or {}).items() if value is not None}
            variables = EnvSettingsSource(cls, env_prefix=_PREFIX, env_nested_delimiter="__")
            variables.env_vars = _setting_variables(environment)
            return InitSettingsSource(cls, given), variables, InitSettingsSource(cls, _read(file))

    try:
        return Loaded()
    except SettingsError as error:
        raise _wrong(f"{error}. In a variable, write a list or a table as JSON") from None
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc']))}: "
            + ("no such setting" if problem["type"] == "extra_forbidden" else problem["msg"])
            for problem in error.errors()
        )
        raise _wrong("; ".join(problems)) from None


def _read(file: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise Invalid("bad_settings", f"Cannot read the settings in {file}: {error}") from None


def _setting_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """By their names in lower case. pydantic-settings would pass over a misspelt one."""
    found = {}
    for variable, value in environment.items():
        if not variable.startswith(_PREFIX) or _OTHER_VARIABLE.fullmatch(f"{variable}={value}"):
            continue
        name, is_nested, _ = variable.removeprefix(_PREFIX).lower().partition("__")
        if name not in Settings.model_fields:
            raise _wrong(f"{variable}: no such setting")
        if is_nested and name not in _TABLES:
            raise _wrong(f"{variable}: {name} is not a table")
        found[variable.lower()] = value
    return found


def _wrong(problem: str) -> Invalid:
    return Invalid("bad_settings", f"Wrong settings. {problem}")
