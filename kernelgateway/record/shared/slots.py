"""The live sandboxes of all gateways, so that a quota on them holds across gateways.

A gateway adds its row, commits, and only then counts the others' rows. Of two that race for the
last slot, at least one sees the other. That needs no lock, which a paused gateway could keep. The
table has the name `seats`.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from kernelgateway.files.blobs import in_thread
from kernelgateway.record.database import Connection, execute

if TYPE_CHECKING:
    from kernelgateway.record.shared.postgres import Postgres

_ADD = """
INSERT INTO seats SELECT ?1, id, ?3, ?4, NULL FROM gateways WHERE id = ?2 FOR KEY SHARE
ON CONFLICT DO NOTHING
"""
_COUNT = """
SELECT count(*), count(*) FILTER (WHERE claimed_user = ?3) FROM seats
WHERE gateway != ?1 AND tenant = ?2
"""
_DELETE = "DELETE FROM seats WHERE id = ANY(?)"
_WANT = """
UPDATE seats SET wanted_for = ?3 WHERE id IN (
    SELECT id FROM seats WHERE gateway != ?1 AND tenant = ?2 AND ?3 IN ('', claimed_user)
    FOR UPDATE SKIP LOCKED
)
"""


class SlotTable:
    """One thread does all, in the order of asking. So a row is never deleted before it is added."""

    def __init__(self, postgres: "Postgres", gateway: Callable[[], str]) -> None:
        self._postgres, self._gateway = postgres, gateway
        self._thread = ThreadPoolExecutor(1, "record-slots")
        # The rows that this gateway should have: the tenant and the user for each id.
        self._own: dict[str, tuple[str, str]] = {}

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def add(self, id: str, tenant: str, user: str | None) -> tuple[int, int]:
        """Gives the tenant's slots on other gateways, and the user's. Call `remove` in any case."""
        whose = self._own[id] = tenant, user or ""

        def add_and_count() -> tuple[int, int]:
            gateway = self._gateway()
            self._postgres.write(execute, _ADD, id, gateway, *whose)
            [(of_tenant, of_user)] = self._postgres.rows(_COUNT, gateway, *whose)
            return of_tenant, of_user

        return await in_thread(self._thread, add_and_count)

    def remove(self, id: str) -> None:
        """It does not wait. If it fails, `mend` deletes the row."""
        if self._own.pop(id, None):
            self._thread.submit(self._postgres.write, execute, _DELETE, [id])

    async def want(self, tenant: str, user: str | None) -> None:
        """Ask each other gateway to give up a slot of this user, or of any user of the tenant."""
        values = (self._gateway(), tenant, user or "")
        await in_thread(self._thread, self._postgres.write, execute, _WANT, *values)

    async def mend(self) -> list[set[str]]:
        """Make this gateway's rows right again. Gives groups of ids: one of each is wanted."""
        own, gateway = dict(self._own), self._gateway()

        def change(database: Connection) -> list[set[str]]:
            query = "SELECT id, wanted_for FROM seats WHERE gateway = ?"
            found: dict[str, str | None] = dict(database.execute(query, (gateway,)).fetchall())
            database.execute(_DELETE, ([*found.keys() - own.keys()],))
            for id in own.keys() - found.keys():
                database.execute(_ADD, (id, gateway, *own[id]))
            wanted: dict[tuple[str, str], set[str]] = {}
            for id, user in found.items():
                if user is not None and id in own:
                    wanted.setdefault((own[id][0], user), set()).add(id)
            for ids in wanted.values():
                database.execute("UPDATE seats SET wanted_for = NULL WHERE id = ANY(?)", ([*ids],))
            return list(wanted.values())

        return await in_thread(self._thread, self._postgres.write, change)
