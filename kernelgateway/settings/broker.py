"""The ways out of a sandbox that a profile opens."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    IPvAnyNetwork,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from kernelgateway.settings.section import Section

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def _or_just(key: str) -> BeforeValidator:
    """Lets a table that needs only `key` be written as that one string."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Allowed(Section):
    """`url` gives the scheme, host, port and path prefix; `addresses` allows private ones."""

    url: str = Field(repr=False)
    methods: tuple[Method, ...] = Field(("GET", "HEAD"), min_length=1)
    addresses: tuple[IPvAnyNetwork, ...] = ()


class Egress(Section):
    """The limits hold for tools too."""

    allow: tuple[Annotated[Allowed, _or_just("url")], ...] = ()
    calls: PositiveInt = 50
    seconds: PositiveFloat = 20
    request_bytes: ByteSize = Field(ByteSize(1 << 20), ge=1 << 10, le=64 << 20)
    response_bytes: ByteSize = Field(ByteSize(10 << 20), ge=1, le=256 << 20)
    ca_file: Path | None = None


class Credential(Section):
    """Where a secret is found. The settings never hold the secret itself."""

    env: str | None = None
    file: Path | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either env or file")
        return self


class Argument(Section):
    """An argument is required unless it has a default."""

    type: Literal["string", "integer", "number", "boolean", "array", "object"]
    default: Any = None
    choices: tuple[str | int, ...] = ()
    pattern: str | None = None
    minimum: int | float | None = None
    maximum: int | float | None = None

    @model_validator(mode="after")
    def _limits_fit_the_type(self) -> Self:
        if self.pattern is not None and self.type != "string":
            raise ValueError("pattern is for strings")
        if (self.minimum, self.maximum) != (None, None) and self.type not in ("integer", "number"):
            raise ValueError("minimum and maximum are for integers and numbers")
        return self


class Tool(Section):
    description: str = ""
    arguments: dict[str, Annotated[Argument, _or_just("type")]] = Field(default_factory=dict)
    credential: Credential | None = None

    entry_point: str | None = Field(None, pattern=r"^[\w.]+:[\w.]+$")

    url: str | None = Field(None, repr=False)
    method: Method = "GET"
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    addresses: tuple[IPvAnyNetwork, ...] = ()

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.url is None) == (self.entry_point is None):
            raise ValueError("give either url or entry_point")
        if self.entry_point and (self.headers or self.addresses or self.method != "GET"):
            raise ValueError("method, headers and addresses need url")
        return self


class Login(Section):
    """A database's login for these users and groups. "*" among `users` stands for everyone."""

    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    name: str
    credential: Credential | None = None


class Source(Section):
    url: str = Field(repr=False)
    credential: Credential | None = None
    description: str = ""
    logins: tuple[Login, ...] = ()
    driver: str | None = Field(None, pattern=r"^\w+$")
    seconds: PositiveFloat = 60
    result_bytes: ByteSize = Field(ByteSize(200 << 20), ge=1 << 10, le=1 << 50)
    memory_bytes: ByteSize = Field(ByteSize(1 << 30), ge=256 << 20, le=1 << 50)

    @model_validator(mode="after")
    def _logins_can_be_used(self) -> Self:
        if self.logins and self.credential:
            raise ValueError("with logins, give each its own credential")
        if (self.logins or self.credential) and self.url.startswith(("sqlite:", "duckdb:")):
            raise ValueError("a database in a file has no login and no credential")
        return self


# For a replay with recorded replies: cells have `sources`, and no database is reached.
RECORDED_SOURCE = Source(url="")
