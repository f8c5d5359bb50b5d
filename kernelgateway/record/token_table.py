"""Where tokens are stored: in the data folder, or in PostgreSQL. `access/` gives them meaning."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernelgateway.errors import Unavailable
from kernelgateway.files import data_folder
from kernelgateway.record.database import Connection, insert
from kernelgateway.record.folder import reserve
from kernelgateway.record.folder.sqlite import connect, open_database
from kernelgateway.record.schema import TOKEN_STEPS
from kernelgateway.settings.replicas import Replicas

if TYPE_CHECKING:
    from kernelgateway.record.shared.postgres import Postgres

# A token's columns, by name.
TokenRow = dict[str, Any]


class TokenTable:
    """Every method but `unrevoked` blocks."""

    def __init__(self, data_dir: Path, replicas: Replicas | None) -> None:
        self._store: _InFolder | Postgres
        if replicas:
            from kernelgateway.record.shared.postgres import open_postgres

            self._store = open_postgres(replicas)
        else:
            self._store = _InFolder(data_dir)

    def close(self) -> None:
        self._store.close()

    def add(self, row: TokenRow) -> bool:
        """False if there is or was a token of that name."""
        with self._store.connection() as database:
            return insert(database, "tokens", row)

    def rows(self) -> list[TokenRow]:
        """Oldest first."""
        with self._store.connection() as database:
            return [dict(row) for row in database.execute("SELECT * FROM tokens ORDER BY rowid")]

    def revoke(self, name: str, time: str) -> bool:
        """False if there is no such token."""
        change = "UPDATE tokens SET revoked = coalesce(revoked, ?) WHERE lower(name) = lower(?)"
        with self._store.connection() as database:
            return database.execute(change, (time, name)).rowcount > 0

    async def unrevoked(self, sha256: str) -> TokenRow | None:
        query = "SELECT * FROM tokens WHERE sha256 = ? AND revoked IS NULL"
        if isinstance(self._store, _InFolder):
            rows = self._store.reader.execute(query, (sha256,)).fetchall()
        else:
            rows = await asyncio.to_thread(self._store.rows, query, sha256)
        return dict(rows[0]) if rows else None


class _InFolder:
    """tokens.db. Any number of processes may use it at once."""

    def __init__(self, data_dir: Path) -> None:
        data_folder.take(data_dir)
        self._path = data_dir / "tokens.db"
        with self.connection():
            # In WAL mode a reader never waits for a writer, so the event loop may use it.
            self.reader = connect(self._path)

    def close(self) -> None:
        self.reader.close()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            reserve.make_a_little_room(self._path.parent)
            with closing(open_database(self._path, *TOKEN_STEPS)) as database:
                yield database
        except (OSError, sqlite3.Error) as error:
            cause = "the disk is full" if reserve.is_full(self._path.parent) else error
            raise Unavailable("tokens_unavailable", f"Cannot use {self._path}: {cause}") from error
