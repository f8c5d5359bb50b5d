"""Which files may leave a sandbox, and how files are scanned."""

from pydantic import ByteSize, Field, PositiveFloat, field_validator

from kernelgateway.settings.section import Section

DEFAULT_ARTIFACT_TYPES: tuple[str, ...] = (
    "text/*",
    "image/*",
    "audio/*",
    "video/*",
    "application/json",
    "application/jsonl",
    "application/xml",
    "application/pdf",
    "application/vnd.openxmlformats-officedocument.*",
    "application/vnd.oasis.opendocument.*",
    "application/vnd.apache.parquet",
    "application/vnd.apache.arrow.file",
    "application/vnd.sqlite3",
    "application/x-hdf5",
    "application/x-npy",
    "application/vnd.apache.arrow.stream",
    "application/vnd.apache.orc",
    "application/avro",
    "application/vnd.duckdb",
    "application/x-netcdf",
    "application/x-matlab-data",
    "application/x-stata-dta",
    "application/x-spss-sav",
    "application/x-sas-xport",
    "application/zip",
    "application/gzip",
    "application/zstd",
    "application/x-bzip2",
    "application/x-tar",
    "application/x-xz",
)


class Scanner(Section):
    address: str
    """The absolute path of clamd's socket, or `host:port`."""
    timeout_seconds: PositiveFloat = 60
    """The time for one file."""
    max_bytes: ByteSize = Field(ByteSize(100 << 20), gt=0)
    """clamd's `MaxFileSize`. A larger file fails its scan, since clamd would pass it unread."""

    @field_validator("address")
    @classmethod
    def _a_path_or_a_port(cls, address: str) -> str:
        host, _, port = address.rpartition(":")
        if address.startswith("/") or (host and port.isdecimal() and 0 < int(port) < 65536):
            return address
        raise ValueError("give the absolute path of clamd's socket, or host:port")
