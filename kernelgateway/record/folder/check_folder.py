"""Checks a data folder: its databases, chains, signatures, files and notebook copies."""

import sqlite3
from contextlib import closing
from pathlib import Path

from kernelgateway.errors import NotFound
from kernelgateway.evidence.keys import PublicKeys
from kernelgateway.evidence.verify import VerificationError, read_notebook, verify
from kernelgateway.files.blobs import check_file, path_in
from kernelgateway.record.checks import Findings, all_conversations
from kernelgateway.record.folder import inventory, sqlite
from kernelgateway.record.notebook_files import notebook_path


def check(folder: Path) -> Findings:
    """Blocks."""
    found = Findings()
    with found.noting_failure(inventory.DATABASE), inventory.reading(folder) as database:
        if not sqlite.version(database):
            if (folder / inventory.DATABASE).exists():
                found.problems.append(f"{inventory.DATABASE} is empty.")
            else:
                found.remarks.append(f"There is no {inventory.DATABASE}.")
        found.problems += _damage(database, inventory.DATABASE)
        losses = inventory.losses(folder, database)
        if losses.is_harmless:
            found.remarks += [f"{line} The next start sets them aside." for line in losses.lines()]
        else:
            found.problems += losses.lines()
        keys = PublicKeys(folder)
        for conversation in all_conversations(database):
            with found.noting_failure(f"The record of {conversation}"):
                # The copy is read first, so that it cannot be newer than the chain.
                copied = _last_entry_of_the_copy(found, folder, database, keys, conversation)
                with sqlite.snapshot(database):
                    hashes = found.check_chain(database, keys, conversation)
                if copied and hashes and copied not in hashes:
                    problem = f"The notebook of {conversation} has events that its record lacks."
                    found.problems.append(problem)
        found.check_files(database, lambda sha256: check_file(path_in(folder / "files", sha256)))
    if (tokens := folder / "tokens.db").exists():
        with found.noting_failure(tokens.name), closing(sqlite.connect_to_read(tokens)) as database:
            found.problems += _damage(database, tokens.name)
    return found


def _damage(database: sqlite3.Connection, name: str) -> list[str]:
    said = [row[0] for row in database.execute("PRAGMA integrity_check(5)")]
    return [] if said == ["ok"] else [f"{name} is damaged: {each}." for each in said]


def _last_entry_of_the_copy(
    found: Findings, folder: Path, database: sqlite3.Connection, keys: PublicKeys, conversation: str
) -> str | None:
    """The hash of that entry. A copy may lag behind the record, or not exist yet."""
    try:
        path = notebook_path(database, folder, conversation)
        verified = verify(read_notebook(path), keys=[])
    except (NotFound, FileNotFoundError):
        return None
    except VerificationError as error:
        found.problems.append(f"The notebook {path} does not verify. {error}")
        return None
    if verified.key_fingerprint not in keys.fingerprints:
        found.problems.append(f"The notebook {path} is signed by no key of this folder.")
    return verified.entries[-1].hash
