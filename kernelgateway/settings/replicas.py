"""The two stores that several gateways share, and how one gateway reaches another."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, ByteSize, Field, FilePath, SecretStr, field_validator

from kernelgateway.settings.profile import Size
from kernelgateway.settings.section import Section


def _origin(url: str) -> str:
    # The chart puts a pod's address in brackets, since it cannot know the address's family.
    url = re.sub(r"//\[([\d.]+)]", r"//\1", url)
    parts = urlsplit(url)
    extras = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or extras:
        raise ValueError("give http:// or https://, a host and perhaps a port, and nothing more")
    return url.rstrip("/")


Origin = Annotated[str, AfterValidator(_origin)]


class Replicas(Section):
    database: SecretStr
    """A `postgresql://` URL. The password may come from `PGPASSWORD` or `PGPASSFILE`."""
    bucket: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{1,254}$")
    """A bucket that exists."""
    prefix: str = Field("", max_length=512)
    """A folder in the bucket. Give each database its own."""
    s3_url: Origin | None = None
    """The store's endpoint. Unset, it is Amazon S3."""
    region: str = Field("us-east-1", pattern=r"^[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?$")
    """The bucket's region."""
    instance_credentials: bool = False
    """Ask a cloud's metadata service for keys, if AWS's variables and files give none."""
    s3_timeout_seconds: float = Field(10, gt=0, le=600)
    """How long the store may be silent."""
    cache_bytes: Size = ByteSize(4 << 30)
    """Copies of stored files in `data_dir`. Files in use stay, even above it."""
    public_keys: tuple[FilePath, ...] = ()
    """PEM files with the public halves of other signing keys, which are trusted too."""
    address: Origin | None = None
    """The URL at which the other gateways reach this one, if the one that it logs is wrong."""
    lease_seconds: float = Field(8, ge=1, le=600)
    """How long a silent gateway keeps its conversations."""

    @field_validator("database")
    @classmethod
    def _a_postgresql_url(cls, database: SecretStr) -> SecretStr:
        if not database.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError("give a URL such as postgresql://USER@HOST/DATABASE")
        return database

    @field_validator("prefix")
    @classmethod
    def _a_plain_path(cls, prefix: str) -> str:
        """Gives it without a slash at either end."""
        prefix = prefix.strip("/")
        if prefix and {"", ".", ".."} & set(prefix.split("/")):
            raise ValueError("no part between slashes may be empty, . or ..")
        return prefix
