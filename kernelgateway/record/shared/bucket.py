"""The S3 store: objects by name. Every method blocks, and a failure is `Unavailable`.

Once the store has not answered, calls first ask it one cheap question, one call at a time. So an
outage holds one thread for a timeout, and the other callers learn of it within a second.
"""

import base64
import logging
import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import boto3
import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from kernelgateway.errors import Invalid, Unavailable
from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.settings.replicas import Replicas

log = logging.getLogger(__name__)

CONNECTIONS = 16
_WAIT_FOR_A_PROBE_SECONDS = 1


class NoSuchObject(Exception):
    pass


class Bucket:
    """Making one sends no request to the store. `problem` is the last failure, until `probe`."""

    def __init__(self, settings: Replicas) -> None:
        self._client = _client(settings)
        self._bucket = settings.bucket
        self._prefix = f"{settings.prefix}/files/".lstrip("/")
        self._probe_key = f"{settings.prefix}/probe-{secrets.token_hex(8)}".lstrip("/")
        self._asking = threading.Lock()
        self._is_silent = False
        self.problem: Unavailable | None = None

    def close(self) -> None:
        self._client.close()

    def check_readable(self) -> None:
        """Raise unless the store answers, has the bucket and accepts the credentials."""
        with self._noting_failure():
            self._client.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix, MaxKeys=1)
        self._is_silent = False

    def probe(self) -> None:
        """Raise unless the credentials can do all that a gateway needs."""
        self.check_readable()
        probe = {"Bucket": self._bucket, "Key": self._probe_key}
        with self._noting_failure():
            self._client.put_object(**probe, Body=b"probe")
            self._client.get_object(**probe)["Body"].read()
            self._client.delete_object(**probe)
        if self.problem:
            log.info("The S3 store works again.")
            self.problem = None

    def put(self, name: str, source: Path, sha256: str) -> None:
        """The object is durable on return. Some stores also check it against `sha256`."""
        checksum = base64.b64encode(bytes.fromhex(sha256)).decode()
        with source.open("rb") as file, self._request():
            self._client.put_object(**self._object(name), Body=file, ChecksumSHA256=checksum)

    def get(self, name: str) -> Iterator[bytes]:
        """Raises `NoSuchObject`."""
        with (
            self._request(),
            closing(self._client.get_object(**self._object(name))["Body"]) as body,
        ):
            yield from body.iter_chunks(CHUNK_BYTES)

    def has(self, name: str) -> bool:
        key = self._prefix + name
        with self._request():
            listed = self._client.list_objects_v2(Bucket=self._bucket, Prefix=key, MaxKeys=1)
        return any(found["Key"] == key for found in listed.get("Contents", ()))

    def delete(self, name: str) -> None:
        """It is no fault if there is no such object, though Google's store answers 404 then."""
        with suppress(NoSuchObject), self._request():
            self._client.delete_object(**self._object(name))

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _request(self) -> Iterator[None]:
        if self._is_silent and (problem := self.problem):
            if not self._asking.acquire(timeout=_WAIT_FOR_A_PROBE_SECONDS):
                raise Unavailable(problem.code, problem.message)
            try:
                if self._is_silent:
                    self.check_readable()
            finally:
                self._asking.release()
        with self._noting_failure():
            yield

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, HTTPError) as error:
            # The message goes to clients, so only the log names the endpoint.
            message = "The S3 store, which holds the files, does not answer. Try again soon."
            if isinstance(error, ClientError):
                code = error.response.get("Error", {}).get("Code")
                if code == "NoSuchKey":
                    raise NoSuchObject from None
                refused = f"{error.operation_name} with {code!s:.60}"
                message = f"The S3 store, which holds the files, refused {refused}."
            self._is_silent = not isinstance(error, ClientError)
            if not self.problem:
                log.error("The S3 store fails: %s", error)
            self.problem = Unavailable("store_unavailable", message)
            raise Unavailable("store_unavailable", message) from error


def _client(settings: Replicas) -> Any:
    config = Config(
        connect_timeout=settings.s3_timeout_seconds,
        read_timeout=settings.s3_timeout_seconds,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=CONNECTIONS,
        defaults_mode="standard",  # `auto`, from the environment, would ask a metadata service
        # We send and check SHA-256s, and not every store knows the checksums that boto3 would add.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    try:
        core = botocore.session.get_session()
        session = boto3.Session(botocore_session=core, region_name=settings.region)
        if not settings.instance_credentials:
            for provider in ("iam-role", "container-role"):
                core.get_component("credential_provider").remove(provider)
        if session.get_credentials() is None:
            raise Invalid(
                "no_s3_credentials",
                "There are no credentials for the S3 store. Set AWS_ACCESS_KEY_ID and"
                " AWS_SECRET_ACCESS_KEY, or see `instance_credentials` in [replicas].",
            )
        return session.client("s3", endpoint_url=settings.s3_url, config=config)
    except (BotoCoreError, ValueError) as error:
        raise Invalid("bad_settings", f"Wrong settings for the S3 store. {error}") from None
