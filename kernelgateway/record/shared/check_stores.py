"""Checks the chains, signatures and files in the stores. Gateways may run meanwhile."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from kernelgateway.errors import NotFound, Refusal, Unavailable
from kernelgateway.evidence.keys import Keys, PublicKeys
from kernelgateway.files.blobs import DAMAGE, Blobs
from kernelgateway.files.bucket_blobs import BucketBlobs
from kernelgateway.record import changes
from kernelgateway.record.database import Connection
from kernelgateway.record.folder.check_folder import (
    Findings,
    all_files,
    check_chain,
    fault_of_a_used_file,
)
from kernelgateway.record.shared.objects import Names
from kernelgateway.record.shared.postgres import Postgres
from kernelgateway.record.shared.shared_store import open_postgres
from kernelgateway.settings.replicas import Replicas

# Also finds a conversation that is left in only one table. It jumps through the events' index from
# one conversation to the next, since a pass over all events could outlast a statement's time limit.
_CONVERSATIONS = """
WITH RECURSIVE with_events (id) AS (
    SELECT min(conversation) FROM events
    UNION ALL
    SELECT (SELECT min(conversation) FROM events WHERE conversation > id)
    FROM with_events WHERE id IS NOT NULL
)
SELECT id FROM with_events WHERE id IS NOT NULL
UNION SELECT id FROM conversations UNION SELECT conversation FROM heads
EXCEPT SELECT id FROM being_purged
"""
_IS_KNOWN = """
SELECT EXISTS (SELECT 1 FROM conversations WHERE id = ?1)
    OR EXISTS (SELECT 1 FROM events WHERE conversation = ?1)
        AND NOT EXISTS (SELECT 1 FROM being_purged WHERE id = ?1)
"""


def check_stores(signing_key: Path, settings: Replicas) -> Findings:
    """Blocks, and changes nothing. An outage is raised, and is no finding."""
    keys, found = Keys.shared(signing_key, settings.public_keys), Findings()
    with closing(open_postgres(settings, _refuse_an_unused_one)) as postgres:
        with postgres.connection() as database:
            conversations = [row[0] for row in database.execute(_CONVERSATIONS)]
        for conversation in conversations:
            try:
                _check_conversation(found, postgres, keys, conversation)
            except ValidationError as error:
                problem = f"The record of {conversation} cannot be read: {str(error)[:200]}."
                found.problems.append(problem)
            except Unavailable as refusal:
                if refusal.code != "record_altered":
                    raise
                found.problems.append(refusal.message)
        with postgres.connection() as database:
            hashes = all_files(database)
        found.files = len(hashes)
        with without_a_cache(settings, Names(postgres)) as blobs:
            problems = (_file_problem(postgres, blobs, sha256) for sha256 in hashes)
            found.problems += filter(None, problems)
    return found


@contextmanager
def without_a_cache(settings: Replicas, names: Names) -> Iterator[BucketBlobs]:
    """For a command, which must leave a running gateway's folder alone."""
    with (
        tempfile.TemporaryDirectory() as empty,
        closing(BucketBlobs(Path(empty), settings, names)) as blobs,
    ):
        blobs.bucket.check_readable()
        yield blobs


def _refuse_an_unused_one(database: Connection) -> None:
    """A mistyped name must not pass for a sound record that holds nothing."""
    if database.execute("SELECT to_regclass('schema_version') IS NULL").fetchone()[0]:
        raise NotFound("no_record", "No gateway has ever used this database.")


def _check_conversation(
    found: Findings, postgres: Postgres, keys: PublicKeys, conversation: str
) -> None:
    with postgres.snapshot() as database:
        try:
            hashes = check_chain(database, keys, conversation)
        except NotFound:
            if database.execute(_IS_KNOWN, (conversation,)).fetchone()[0]:
                raise changes.altered(conversation, "it has no signed head") from None
            return  # purged meanwhile
    found.conversations += 1
    found.events += len(hashes)


def _file_problem(postgres: Postgres, blobs: Blobs, sha256: str) -> str | None:
    try:
        blobs.check_stored(sha256)
    except Refusal as refusal:
        if refusal.code not in DAMAGE:
            raise
        fault = "is missing" if isinstance(refusal, NotFound) else "is damaged"
        with postgres.connection() as database:
            return fault_of_a_used_file(database, sha256, fault)
    return None
