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
    """A URL that cells may call. A string stands for its `url`."""

    url: str = Field(repr=False)
    """The scheme, host, port and path prefix."""
    methods: tuple[Method, ...] = Field(("GET", "HEAD"), min_length=1)
    """The methods that are allowed."""
    addresses: tuple[IPvAnyNetwork, ...] = ()
    """Private addresses or networks that the host may resolve to."""


class Egress(Section):
    """The limits hold for tools too."""

    allow: tuple[Annotated[Allowed, _or_just("url")], ...] = ()
    calls: PositiveInt = 50
    """Calls in one cell. Queries count too."""
    seconds: PositiveFloat = 20
    """The time for one call."""
    request_bytes: ByteSize = Field(ByteSize(1 << 20), ge=1 << 10, le=64 << 20)
    """One request."""
    response_bytes: ByteSize = Field(ByteSize(10 << 20), ge=1, le=256 << 20)
    """One reply, before and after decompression. A larger one is refused, never cut."""
    ca_file: Path | None = None
    """Certificate authorities to trust beside certifi's, PEM."""


class Credential(Section):
    """Where a secret is found. The settings never hold the secret itself."""

    env: str | None = None
    """The variable that holds the secret. Its name must not start with `KERNELGATEWAY_`."""
    file: Path | None = None
    """The file that holds the secret."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either env or file")
        return self


class Argument(Section):
    """An argument is required unless it has a default."""

    type: Literal["string", "integer", "number", "boolean", "array", "object"]
    """The argument's JSON type."""
    default: Any = None
    """Its value when a cell gives none."""
    choices: tuple[str | int, ...] = ()
    """The only values that are allowed."""
    pattern: str | None = None
    """What a string must match, whole. It cannot look ahead or behind."""
    minimum: int | float | None = None
    """The least number."""
    maximum: int | float | None = None
    """The greatest number."""

    @model_validator(mode="after")
    def _limits_fit_the_type(self) -> Self:
        if self.pattern is not None and self.type != "string":
            raise ValueError("pattern is for strings")
        if (self.minimum, self.maximum) != (None, None) and self.type not in ("integer", "number"):
            raise ValueError("minimum and maximum are for integers and numbers")
        return self


class Tool(Section):
    description: str = ""
    """What a model is told."""
    arguments: dict[str, Annotated[Argument, _or_just("type")]] = Field(default_factory=dict)
    credential: Credential | None = None

    entry_point: str | None = Field(None, pattern=r"^[\w.]+:[\w.]+$")
    """A `module:function` to run in the gateway, in place of a `url`."""

    url: str | None = Field(None, repr=False)
    """A template for the request."""
    method: Method = "GET"
    """The request's method."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Templates for the request's headers."""
    addresses: tuple[IPvAnyNetwork, ...] = ()
    """Private addresses or networks that the host may resolve to."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.url is None) == (self.entry_point is None):
            raise ValueError("give either url or entry_point")
        if self.entry_point and (self.headers or self.addresses or self.method != "GET"):
            raise ValueError("method, headers and addresses need url")
        return self


class Login(Section):
    """A query uses the first login that matches its user."""

    users: tuple[str, ...] = ()
    """The users who get this login. `*` stands for everyone."""
    groups: tuple[str, ...] = ()
    """The groups, of those who have signed in, that get it."""
    name: str
    """The login's name in the database."""
    credential: Credential | None = None


class Source(Section):
    url: str = Field(repr=False)
    """`postgresql://…`, `sqlite:///PATH` or `duckdb:///PATH`."""
    credential: Credential | None = None
    description: str = ""
    """What a model is told, beside the tables."""
    logins: tuple[Login, ...] = ()
    driver: str | None = Field(None, pattern=r"^\w+$")
    """The module of another ADBC driver. The URL may then hold `{login}` and `{credential}`."""
    seconds: PositiveFloat = 60
    """The time for one query."""
    result_bytes: ByteSize = Field(ByteSize(200 << 20), ge=1 << 10, le=1 << 50)
    """One result, as Parquet. A larger one is refused, never cut."""
    memory_bytes: ByteSize = Field(ByteSize(1 << 30), ge=256 << 20, le=1 << 50)
    """The memory of the process that runs one query."""

    @model_validator(mode="after")
    def _logins_can_be_used(self) -> Self:
        if self.logins and self.credential:
            raise ValueError("with logins, give each its own credential")
        if (self.logins or self.credential) and self.url.startswith(("sqlite:", "duckdb:")):
            raise ValueError("a database in a file has no login and no credential")
        return self


# For a replay with recorded replies: cells have `sources`, and no database is reached.
RECORDED_SOURCE = Source(url="")
