"""Checks a data folder: its databases, chains, signatures, files and notebook copies.

It changes nothing, and may run beside a gateway. So before something counts as missing, the
database is asked again whether a purge has taken it meanwhile.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.evidence.chain import Entry
from kernelgateway.evidence.keys import PublicKeys
from kernelgateway.evidence.recorded_files import EXPORTED, described, files_of
from kernelgateway.evidence.verify import VerificationError, read_notebook, verify
from kernelgateway.files.blobs import check_file, path_in
from kernelgateway.record import changes, queries
from kernelgateway.record.database import Connection, Row
from kernelgateway.record.export import without_bulk
from kernelgateway.record.folder import inventory, sqlite
from kernelgateway.record.notebook_files import notebook_path
from kernelgateway.wording.markdown import some


@dataclass
class Findings:
    """The folder is sound if there are no `problems`. `remarks` need no action."""

    conversations: int = 0
    events: int = 0
    files: int = 0
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def check(folder: Path) -> Findings:
    """Blocks."""
    found = Findings()
    with _noting_failure(found, inventory.DATABASE), inventory.reading(folder) as database:
        if not sqlite.version(database):
            if (folder / inventory.DATABASE).exists():
                found.problems.append(f"{inventory.DATABASE} is empty.")
            else:
                found.remarks.append(f"There is no {inventory.DATABASE}.")
        found.problems += _damage(database, inventory.DATABASE)
        losses = inventory.losses(folder, database)
        if inventory.left_by_format_1(database, losses):
            found.remarks += [f"{line} The next start sets them aside." for line in losses.lines()]
        else:
            found.problems += losses.lines()
        keys = PublicKeys(folder)
        for conversation in all_conversations(database):
            with _noting_failure(found, f"The record of {conversation}"):
                _check_conversation(found, folder, database, keys, conversation)
        for sha256 in all_files(database):
            found.files += 1
            if problem := file_problem(path_in(folder / "files", sha256), database):
                found.problems.append(problem)
    if (tokens := folder / "tokens.db").exists():
        with (
            _noting_failure(found, tokens.name),
            closing(sqlite.connect_to_read(tokens)) as database,
        ):
            found.problems += _damage(database, tokens.name)
    return found


def file_problem(path: Path, database: sqlite3.Connection) -> str | None:
    """None if the stored file has its hash, or is no longer used."""
    try:
        check_file(path)
    except NotFound:
        fault = "is missing"
    except Unavailable:
        fault = "is damaged"
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    else:
        return None
    return fault_of_a_used_file(database, path.name, fault)


def fault_of_a_used_file(database: Connection, sha256: str, fault: str) -> str | None:
    if not (uses := _uses_of_file(database, sha256)):
        return None
    conversation, kind, name = uses[0]
    users = some([f"{described(kind, name)} of {conversation}"], 1, " ", total=len(uses))
    return f"The file {sha256} {fault}: {users}."


@contextmanager
def _noting_failure(found: Findings, what: str) -> Iterator[None]:
    try:
        yield
    except Unavailable as refusal:
        found.problems.append(refusal.message)
    except (OSError, sqlite3.Error, ValidationError) as error:
        found.problems.append(f"{what} cannot be read: {str(error)[:200]}.")


def _damage(database: sqlite3.Connection, name: str) -> list[str]:
    said = [row[0] for row in database.execute("PRAGMA integrity_check(5)")]
    return [] if said == ["ok"] else [f"{name} is damaged: {each}." for each in said]


def _check_conversation(
    found: Findings, folder: Path, database: sqlite3.Connection, keys: PublicKeys, conversation: str
) -> None:
    # The copy is read first, so that it cannot be newer than the chain.
    copied = _last_entry_of_the_copy(found, folder, database, keys, conversation)
    with sqlite.snapshot(database):
        try:
            hashes = check_chain(database, keys, conversation)
        except NotFound:
            if conversation in all_conversations(database):
                raise changes.altered(conversation, "it has no signed head") from None
            return
    found.conversations += 1
    found.events += len(hashes)
    if copied and copied not in hashes:
        found.problems.append(f"The notebook of {conversation} has events that its record lacks.")


def check_chain(database: Connection, keys: PublicKeys, conversation: str) -> set[str]:
    """Gives the hashes of its entries. Needs a snapshot. Raises NotFound if there is no head."""
    seal = queries.seal(database, conversation, keys)
    if not queries.exists(database, conversation):
        raise changes.altered(conversation, "it is missing from the list of conversations")
    listed, hashes = queries.files_listed(database, conversation), set()
    for link in queries.links(database, seal):
        hashes.add(link["hash"])
        for file in files_of(Entry.of(without_bulk(link)).event):
            if file.kind in EXPORTED and file.sha256 not in listed:
                what = described(file.kind, file.name)
                raise changes.altered(conversation, f"its list of files lacks {what}")
    return hashes


def _last_entry_of_the_copy(
    found: Findings, folder: Path, database: sqlite3.Connection, keys: PublicKeys, conversation: str
) -> str | None:
    """The hash of that entry. A copy may lag behind the record, or not exist yet."""
    try:
        path = notebook_path(folder, database, conversation)
        verified = verify(read_notebook(path), keys=[])
    except (NotFound, FileNotFoundError):
        return None
    except VerificationError as error:
        found.problems.append(f"The notebook {path} does not verify. {error}")
        return None
    if verified.key_fingerprint not in keys.fingerprints:
        found.problems.append(f"The notebook {path} is signed by no key of this folder.")
    return verified.entries[-1].hash


def all_conversations(database: sqlite3.Connection) -> list[str]:
    """Every id, even of a conversation that a damaged database has in only some tables."""
    query = (
        "SELECT id FROM conversations UNION SELECT conversation FROM heads"
        " UNION SELECT conversation FROM events"
    )
    if sqlite.version(database) > 1:
        query += " EXCEPT SELECT id FROM being_purged"
    return [row[0] for row in database.execute(query)]


def all_files(database: Connection) -> list[str]:
    return [row[0] for row in database.execute("SELECT DISTINCT sha256 FROM files")]


def _uses_of_file(database: Connection, sha256: str) -> list[Row]:
    query = "SELECT conversation, kind, name FROM files WHERE sha256 = ?"
    return database.execute(query, (sha256,)).fetchall()
