"""What `check` asks of any store: whole chains, trusted signatures and undamaged files.

It changes nothing, and may run beside gateways. So before something counts as missing, the
database is asked again whether a purge has taken it meanwhile. An outage is no finding.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from pydantic import ValidationError

from kernelgateway.errors import NotFound, Refusal, Unavailable
from kernelgateway.evidence.chain import parse_event
from kernelgateway.evidence.keys import PublicKeys
from kernelgateway.evidence.recorded_files import EXPORTED, described, files_of
from kernelgateway.files.blobs import DAMAGE
from kernelgateway.record import changes, queries
from kernelgateway.record.database import Connection, column
from kernelgateway.record.export import without_bulk
from kernelgateway.wording.markdown import some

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


@dataclass
class Findings:
    """The store is sound if there are no `problems`. `remarks` need no action."""

    conversations: int = 0
    events: int = 0
    files: int = 0
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @contextmanager
    def noting_failure(self, what: str) -> Iterator[None]:
        try:
            yield
        except Unavailable as refusal:
            if refusal.code != "record_altered":
                raise
            self.problems.append(refusal.message)
        except (OSError, sqlite3.Error, ValidationError) as error:
            self.problems.append(f"{what} cannot be read: {str(error)[:200]}.")

    def check_chain(self, database: Connection, keys: PublicKeys, conversation: str) -> set[str]:
        """Needs a snapshot. Gives the hashes of its entries, or none if it has been purged."""
        try:
            seal = queries.seal(database, conversation, keys)
        except NotFound:
            if conversation in all_conversations(database):
                raise changes.altered(conversation, "it has no signed head") from None
            return set()
        if not queries.exists(database, conversation):
            raise changes.altered(conversation, "it is missing from the list of conversations")
        listed, hashes = queries.files_listed(database, conversation), set()
        for link in queries.links(database, seal):
            hashes.add(link["hash"])
            for file in files_of(parse_event(without_bulk(link)["event"])):
                if file.kind in EXPORTED and file.sha256 not in listed:
                    what = described(file.kind, file.name)
                    raise changes.altered(conversation, f"its list of files lacks {what}")
        self.conversations += 1
        self.events += len(hashes)
        return hashes

    def check_files(self, database: Connection, check: Callable[[str], None]) -> None:
        """`check` gets the hash of each file that the record uses, and raises as `check_file`."""
        query = "SELECT conversation, kind, name FROM files WHERE sha256 = ?"
        for sha256 in all_files(database):
            self.files += 1
            fault = _fault(check, sha256)
            if fault and (uses := database.execute(query, (sha256,)).fetchall()):
                conversation, kind, name = uses[0]
                first = f"{described(kind, name)} of {conversation}"
                users = some([first], 1, " ", total=len(uses))
                self.problems.append(f"The file {sha256} {fault}: {users}.")


def _fault(check: Callable[[str], None], sha256: str) -> str | None:
    try:
        check(sha256)
    except Refusal as refusal:
        if refusal.code not in DAMAGE:
            raise
        return "is missing" if isinstance(refusal, NotFound) else "is damaged"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    return None


def all_conversations(database: Connection) -> list[str]:
    return column(database, _CONVERSATIONS)


def all_files(database: Connection) -> list[str]:
    return column(database, "SELECT DISTINCT sha256 FROM files")
