"""DuckDB within the sandbox's limits, and SQLite on uploads, whose folder cannot be written."""

import functools
import os
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from kernelgateway_ipython.libraries import machine

# In an SQLite file's header, the versions for writing and reading are 2 in WAL mode.
_WAL_MODE = slice(18, 20), b"\x02\x02"

# By a connection's id, the arguments that it was made with. It does not tell them, and a saved
# state needs them.
sqlite_options: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}


def limit_duckdb(duckdb: Any) -> None:
    connect = duckdb.connect
    defaults: dict[str, object] = {
        # The other half is for Python, and for the frames that a query gives.
        "memory_limit": f"{machine.memory_bytes() // 2}B",
        # Threads would not survive the fork that makes a rollback possible.
        "threads": 1,
        # Files in /tmp are memory too, so there is nowhere to spill to.
        "temp_directory": "",
        "autoinstall_known_extensions": False,
    }
    if int(duckdb.__version__.partition(".")[0]) >= 2:
        defaults["async_threads"] = 0

    @functools.wraps(connect)
    def connect_within_limits(
        database: Any = ":memory:", read_only: bool = False, config: Any = None
    ) -> Any:
        if database == ":default:":
            return connect(database)
        is_upload = _is_input(os.fspath(database))
        return connect(database, read_only or is_upload, defaults | (config or {}))

    duckdb.connect = connect_within_limits
    duckdb.set_default_connection(connect_within_limits())


def read_uploads_in_wal_mode(sqlite3: Any) -> None:
    connect = sqlite3.connect

    @functools.wraps(connect)
    def connect_to_uploads_too(database: Any, *arguments: Any, **options: Any) -> Any:
        path = os.fsdecode(database)
        if options.get("uri") and path.startswith("file:"):
            path = unquote(urlsplit(path).path)
        if not (_is_input(path) and _in_wal_mode(path)):
            connection = connect(database, *arguments, **options)
            sqlite_options[id(connection)] = (os.fsdecode(database), *arguments), options
            return connection
        # WAL mode keeps an index in a shared file beside the database. A connection that has the
        # database to itself keeps it in memory, and still reads a log that was uploaded too.
        has_log = os.path.exists(f"{os.path.realpath(path)}-wal")
        uri = f"file:{quote(path)}?{'mode=ro&vfs=unix-none' if has_log else 'immutable=1'}"
        connection = connect(uri, *arguments, **{**options, "uri": True})
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        sqlite_options[id(connection)] = (path, *arguments), {**options, "uri": False}
        return connection

    sqlite3.connect = sqlite3.dbapi2.connect = connect_to_uploads_too


def _is_input(path: str) -> bool:
    return os.path.isfile(path) and os.path.realpath(path).startswith("/inputs/")


def _in_wal_mode(path: str) -> bool:
    place, versions = _WAL_MODE
    with open(path, "rb") as file:
        return file.read(place.stop)[place] == versions
