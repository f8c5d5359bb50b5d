"""Checks the chains, signatures and files in the stores. Gateways may run meanwhile."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from kernelgateway.errors import NotFound
from kernelgateway.evidence.keys import Keys
from kernelgateway.record.checks import Findings, all_conversations
from kernelgateway.record.database import Connection
from kernelgateway.record.shared.postgres import Postgres, open_postgres
from kernelgateway.record.shared.shared_blobs import SharedBlobs
from kernelgateway.settings.replicas import Replicas


def check_stores(signing_key: Path, settings: Replicas) -> Findings:
    """Blocks, and changes nothing. An outage is raised, and is no finding."""
    keys, found = Keys.shared(signing_key, settings.public_keys), Findings()
    with closing(open_postgres(settings, _refuse_an_unused_one)) as postgres:
        with postgres.connection() as database:
            conversations = all_conversations(database)
        for conversation in conversations:
            with found.noting_failure(f"The record of {conversation}"), postgres.snapshot() as held:
                found.check_chain(held, keys, conversation)
        with without_a_cache(settings, postgres) as blobs, postgres.connection() as database:
            found.check_files(database, blobs.check_stored)
    return found


@contextmanager
def without_a_cache(settings: Replicas, postgres: Postgres) -> Iterator[SharedBlobs]:
    """For a command, which must leave a running gateway's folder alone."""
    with (
        tempfile.TemporaryDirectory() as empty,
        closing(SharedBlobs(Path(empty), settings, postgres)) as blobs,
    ):
        blobs.bucket.check_readable()
        yield blobs


def _refuse_an_unused_one(database: Connection) -> None:
    """A mistyped name must not pass for a sound record that holds nothing."""
    if database.execute("SELECT to_regclass('schema_version') IS NULL").fetchone()[0]:
        raise NotFound("no_record", "No gateway has ever used this database.")
