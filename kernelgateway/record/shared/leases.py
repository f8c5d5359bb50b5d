"""Which gateway holds which conversation. Only the holder can append to its record.

Each gateway has a row in `gateways`, which it renews. When a row runs out, another gateway deletes
it, and all its leases go with it. An append locks its lease, so it commits before that or not at
all. Only the database's clock counts.
"""

import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelgateway.errors import OutcomeUnknown, Unavailable
from kernelgateway.events import ArtifactDownloaded, ConversationEnded, Event
from kernelgateway.files.blobs import in_thread
from kernelgateway.record.database import Connection, execute
from kernelgateway.record.shared.slots import SlotTable

if TYPE_CHECKING:
    from kernelgateway.record.shared.postgres import Postgres

_PEERS = "SELECT g.id, address, certificate, leaving FROM gateways g"
_JOIN = "INSERT INTO gateways VALUES (?, ?, ?, ?, FALSE, now() + make_interval(secs => ?), now())"
_RENEW = """
UPDATE gateways SET leaving = ?2, expires = now() + make_interval(secs => ?3), steady_since = CASE
    WHEN expires < now() + make_interval(secs => ?3 / 2) THEN now() ELSE steady_since
END WHERE id = ?1
"""
# When the database has been away, every row has run out. So a gateway judges the others only after
# it has itself renewed without a gap for as long as a lease lasts.
_DELETE_THE_DEAD = """
DELETE FROM gateways WHERE id IN (
    SELECT dead.id FROM gateways dead, gateways judge
    WHERE judge.id = ?1 AND judge.steady_since < now() - make_interval(secs => ?2)
        AND dead.expires < now()
    FOR UPDATE OF dead SKIP LOCKED
)
"""
_TAKE = """
INSERT INTO leases SELECT ?1, id, ?3 FROM gateways WHERE id = ?2 FOR KEY SHARE
ON CONFLICT (conversation) DO UPDATE SET token = excluded.token WHERE leases.gateway = ?2
"""
_RELEASE = "DELETE FROM leases WHERE token = ANY(?)"
_ORPHANS = """
SELECT conversation FROM open_cells WHERE NOT waiting UNION SELECT conversation FROM half_made
EXCEPT SELECT conversation FROM leases
"""


@dataclass(frozen=True)
class Peer:
    """A gateway. With TLS, `certificate` is the one that it serves, in DER."""

    id: str
    address: str
    certificate: bytes | None
    # It is handing over its conversations, and takes no others.
    leaving: bool


class Leases:
    """This gateway's leases. `gateway` is new each time that it joins."""

    def __init__(self, postgres: "Postgres", owner: str, seconds: float) -> None:
        self.gateway = ""
        self._postgres, self._owner, self._seconds = postgres, owner, float(seconds)
        # A thread of its own, so that a renewal never waits behind requests.
        self._renewing = ThreadPoolExecutor(1, "record-renewal")
        self._threads = ThreadPoolExecutor(4, "record-leases")
        self.slots = SlotTable(postgres, lambda: self.gateway)

    @property
    def are_out_of_reach(self) -> bool:
        return self._postgres.failure is not None

    def close(self) -> None:
        self._renewing.shutdown()
        self._threads.shutdown()
        self.slots.close()

    async def own_address(self) -> str:
        return await in_thread(self._threads, self._postgres.own_address)

    async def join(self, address: str, certificate: bytes | None) -> None:
        self._address, self._certificate = address, certificate
        await self.join_again()

    async def join_again(self) -> None:
        """We hold the data folder's lock, so an earlier gateway on that folder is dead."""
        id = secrets.token_hex(16)

        def change(database: Connection) -> None:
            database.execute("DELETE FROM gateways WHERE owner = ?", (self._owner,))
            values = (id, self._owner, self._address, self._certificate, self._seconds)
            database.execute(_JOIN, values)

        await in_thread(self._renewing, self._postgres.write, change)
        self.gateway = id

    async def renew(self, leaving: bool, unused: Sequence[str]) -> list[Peer] | None:
        """Gives the other gateways, or None if they have ended this one's leases.

        `unused` are the tokens of leases to give up.
        """

        def change(database: Connection) -> list[Peer] | None:
            if not database.execute(_RENEW, (self.gateway, leaving, self._seconds)).rowcount:
                return None
            database.execute(_DELETE_THE_DEAD, (self.gateway, self._seconds))
            database.execute(_RELEASE, (list(unused),))
            rows = database.execute(f"{_PEERS} WHERE id != ?", (self.gateway,))
            return [Peer(*row) for row in rows]

        return await in_thread(self._renewing, self._postgres.write, change)

    async def leave(self) -> None:
        statement = "DELETE FROM gateways WHERE id = ?"
        await in_thread(self._renewing, self._postgres.write, execute, statement, self.gateway)

    async def holder(self, conversation: str) -> Peer | None:
        """Another gateway that holds it."""
        query = f"{_PEERS} JOIN leases ON gateway = g.id WHERE conversation = ? AND g.id != ?"
        rows = await in_thread(
            self._threads, self._postgres.rows, query, conversation, self.gateway
        )
        return Peer(*rows[0]) if rows else None

    async def take(self, conversation: str) -> str | None:
        """Gives the new lease's token, or None if another gateway was quicker.

        An earlier lease of this gateway is replaced, so nothing that has its token can write.
        """
        token, gateway = secrets.token_hex(16), self.gateway

        def change(database: Connection) -> str | None:
            if database.execute(_TAKE, (conversation, gateway, token)).rowcount:
                return token
            if database.execute("SELECT 1 FROM gateways WHERE id = ?", (gateway,)).fetchone():
                return None
            raise Unavailable("lease_expired", "This gateway's lease ran out. Try again soon.")

        return await in_thread(self._threads, self._postgres.write, change)

    async def release(self, token: str) -> None:
        await in_thread(self._threads, self._postgres.write, execute, _RELEASE, [token])

    async def orphans(self) -> list[str]:
        """Conversations that a gateway left in the middle of a cell or a fork."""
        return [row[0] for row in await in_thread(self._threads, self._postgres.rows, _ORPHANS)]


def check(
    database: Connection, conversation: str, events: Sequence[Event], token: str | None
) -> None:
    """Refuse an append under any lease but the present one. Locks the chain until the commit.

    An ended conversation needs no lease: only downloads are added to it, by any gateway.
    """
    query = "SELECT token FROM leases WHERE conversation = ? FOR SHARE"
    lease = database.execute(query, (conversation,)).fetchone()
    query = "SELECT ended FROM heads WHERE conversation = ? FOR UPDATE"
    head = database.execute(query, (conversation,)).fetchone()
    if head and head["ended"] and all(isinstance(each, ArtifactDownloaded) for each in events):
        return
    if token != (lease["token"] if lease else None):
        raise OutcomeUnknown("This gateway lost the conversation to another one.")
    if any(isinstance(event, ConversationEnded) for event in events):
        database.execute("DELETE FROM leases WHERE conversation = ?", (conversation,))
