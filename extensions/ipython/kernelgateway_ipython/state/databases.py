"""Connections to SQLite and DuckDB. A database in memory is saved with its connection."""

import contextlib
import functools
import gc
import importlib
import sys
from collections.abc import Callable
from typing import Any

from kernelgateway_ipython.libraries.databases import sqlite_options
from kernelgateway_ipython.state import statements
from kernelgateway_ipython.state.native import AGAIN, CannotSaveError

_PRAGMAS = ("foreign_keys", "recursive_triggers", "query_only", "ignore_check_constraints")
_FUNCTIONS = "SELECT name FROM pragma_function_list UNION SELECT name FROM pragma_collation_list"
_CURSOR_RESULTS = ("description", "lastrowid", "rowcount")

# Each gives the statements that make one kind of thing in a DuckDB database.
_BEFORE_ROWS = (
    """SELECT format('CREATE SCHEMA IF NOT EXISTS "{}"', schema_name) FROM duckdb_schemas()
    WHERE NOT internal""",
    """SELECT format('CREATE TYPE "{}"."{}" AS ENUM ({})', schema_name, type_name, array_to_string(
    [format('''{}''', replace(label, '''', '''''')) FOR label IN labels], ', '))
    FROM duckdb_types() WHERE NOT internal AND logical_type = 'ENUM'""",
    "SELECT sql FROM duckdb_sequences()",
    "SELECT sql FROM duckdb_tables() ORDER BY table_oid",
)
_TABLES = """
SELECT format('"{}"."{}"."{}"', database_name, schema_name, table_name) FROM duckdb_tables()
ORDER BY table_oid"""
_VIEWS = "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal ORDER BY view_oid"
_OTHER_NAMES = """
SELECT function_name FROM duckdb_functions() UNION SELECT name FROM duckdb_variables()
UNION SELECT name FROM duckdb_prepared_statements()
UNION SELECT type_name FROM duckdb_types() WHERE NOT internal AND logical_type != 'ENUM'"""
_SETTINGS = "SELECT name, value FROM duckdb_settings()"


def _reduce_sqlite(connection: Any) -> Any:
    sqlite3 = sys.modules["sqlite3"]
    try:
        factories = connection.row_factory, connection.text_factory
        cursor = sqlite3.Cursor(connection)  # which has no row factory
        connection.text_factory = str
        files = {name: file for _, name, file in cursor.execute("PRAGMA database_list").fetchall()}
        pragmas = {name: cursor.execute(f"PRAGMA {name}").fetchone()[0] for name in _PRAGMAS}
        functions = {name for (name,) in cursor.execute(_FUNCTIONS)}
        temporary = cursor.execute("SELECT name FROM sqlite_temp_master").fetchall()
        (journal,) = cursor.execute("PRAGMA journal_mode").fetchone()
        (pages,) = cursor.execute("PRAGMA page_count").fetchone()
    except sqlite3.ProgrammingError as error:
        if "closed" not in str(error):
            raise
        return _closed, ("sqlite3",)
    finally:
        connection.text_factory = factories[1]
    path = files.pop("main")
    # Loading must not change /outputs, and a connection in WAL mode would.
    if path and (connection.in_transaction or (journal == "wal" and "/inputs/" not in path)):
        raise CannotSaveError(f"what was not committed is gone. Connect to {path} again")
    with contextlib.closing(sqlite3.connect(":memory:")) as new:
        functions -= {name for (name,) in new.execute(_FUNCTIONS)}
    others = sorted({*functions, *(name for (name,) in temporary), *files} - {"temp"})
    if others:
        statements.note(f"Make these again in the SQLite connection: {', '.join(others)}")
    if connection.in_transaction:
        statements.note("SQLite can no longer roll back the changes that were not committed")
    data = connection.serialize() if pages and not path else None
    options = sqlite_options.get(id(connection), ((), {}))
    session = pragmas, connection.isolation_level, connection.in_transaction
    return _sqlite, (path, options, data, session), factories, None, None, _set_factories


def _reduce_cursor(cursor: Any) -> Any:
    is_running = any(type(part).__name__ == "Statement" for part in gc.get_referents(cursor))
    if is_running and cursor.description:
        raise CannotSaveError("it has rows that were not fetched. Run its query again")
    results = {name: getattr(cursor, name) for name in _CURSOR_RESULTS}
    return _cursor, (cursor.connection, results, cursor.row_factory, cursor.arraysize)


def reduce_duckdb(connection: Any) -> Any:
    duckdb = sys.modules["duckdb"]
    try:
        sharers = connection.sql("FROM duckdb_connection_count()").fetchall()[0][0]
    except duckdb.ConnectionException:
        return _closed, ("duckdb",)
    except duckdb.ResourceInUseException:  # as after `fetchone`. Asking more would end its result
        statements.note(
            "A DuckDB connection had unfetched rows, so only its committed tables and views were"
            " saved: no registered frames, temporary tables or SET"
        )
        with connection.cursor() as other:
            sharers = other.sql("FROM duckdb_connection_count()").fetchall()[0][0] - 1
            return _duckdb, (connection is duckdb.default_connection(), *_contents(other, sharers))
    return _duckdb, (connection is duckdb.default_connection(), *_contents(connection, sharers))


def _contents(connection: Any, sharers: int) -> tuple[Any, ...]:
    def ask(query: str) -> list[Any]:
        return list(connection.sql(query).fetchall())

    def column(query: str) -> list[Any]:
        return [value for (value,) in ask(query)]

    (path, read_only), *attached = ask(
        "SELECT path, readonly FROM duckdb_databases() WHERE NOT internal"
    )
    if path and not (read_only and not attached):  # loading must not change /outputs
        raise CannotSaveError(f"it has {path} open. Connect to {path} again")
    if attached or (sharers > 1 and not path):
        raise CannotSaveError(f"its database has a second connection or an attached one. {AGAIN}")
    if ask("SELECT txid_current()") == ask("SELECT txid_current()"):
        raise CannotSaveError(f"it is in a transaction. {AGAIN}")
    usual_names, usual_settings = _new_duckdb()
    if others := sorted(set(column(_OTHER_NAMES)) - usual_names):
        statements.note(f"Make these again in the DuckDB connection: {', '.join(others)}")

    def made_here(statement: str) -> bool:
        return not path or " TEMP " in statement[:12]

    before = [each for query in _BEFORE_ROWS for each in column(query) if made_here(each)]
    tables = [name for name in column(_TABLES) if not path or name.startswith('"temp"')]
    rows = {
        name: (connection.sql(f"FROM {name}").to_arrow_table(), ask(_sum(name))) for name in tables
    }
    after, registered = column("SELECT sql FROM duckdb_indexes()"), {}
    for name, statement in ask(_VIEWS):
        if "__duckdb_source_" in statement or "_scan(0x" in statement:
            registered[name] = connection.sql(f'FROM temp."{name}"').to_arrow_table()
        else:
            after.append(statement)
    settings = sorted(set(ask(_SETTINGS)) - usual_settings)
    return path, before, rows, registered, list(filter(made_here, after)), settings


def _sum(table: str) -> str:
    return f"SELECT sum(hash(whole_row)) FROM {table} AS whole_row"


@functools.cache
def _new_duckdb() -> tuple[set[str], set[tuple[str, str]]]:
    with sys.modules["duckdb"].connect() as new:
        names = {name for (name,) in new.sql(_OTHER_NAMES).fetchall()}
        return names, set(new.sql(_SETTINGS).fetchall())


REDUCERS: dict[str, Callable[[Any], Any]] = {
    "sqlite3.Connection": _reduce_sqlite,
    "sqlite3.Cursor": _reduce_cursor,
    f"{__name__}.Cursor": _reduce_cursor,
    "sqlite3.Row": lambda row: (_row, (row.keys(), tuple(row))),
    "_duckdb.DuckDBPyConnection": reduce_duckdb,
    "_duckdb._sqltypes.DuckDBPyType": lambda kind: (type(kind), (str(kind),)),
}


# Loading


def _closed(library: str) -> Any:
    connection = importlib.import_module(library).connect(":memory:")
    connection.close()
    return connection


def _sqlite(path: str, options: Any, data: bytes | None, session: Any) -> Any:
    sqlite3 = importlib.import_module("sqlite3")
    arguments, keywords = options
    uri = arguments and keywords.get("uri") and "?" in str(arguments[0])
    database = f"file:{path}?{arguments[0].partition('?')[2]}" if path and uri else path
    connection = sqlite3.connect(database or ":memory:", *arguments[1:], **keywords)
    if data:
        with contextlib.closing(sqlite3.connect(":memory:")) as source:
            source.deserialize(data)
            source.backup(connection)
    pragmas, connection.isolation_level, in_transaction = session
    for name, value in pragmas.items():
        connection.execute(f"PRAGMA {name} = {value}")
    if in_transaction:
        connection.execute("BEGIN")
    return connection


def _set_factories(connection: Any, factories: Any) -> None:
    connection.row_factory, connection.text_factory = factories


def _cursor(connection: Any, results: dict[str, Any], row_factory: Any, arraysize: int) -> Any:
    sqlite3 = sys.modules["sqlite3"]
    try:
        cursor = _cursor_class()(connection)
    except sqlite3.ProgrammingError:  # its connection is closed
        with contextlib.closing(sqlite3.connect(":memory:")) as other:
            cursor = _cursor_class()(other)
    cursor.earlier, cursor.row_factory, cursor.arraysize = results, row_factory, arraysize
    return cursor


@functools.cache
def _cursor_class() -> Any:
    """A cursor's results cannot be set. This one gives the saved ones until it runs a statement."""

    def look_up(self: Any, name: str) -> Any:
        earlier = object.__getattribute__(self, "earlier")
        if name.startswith("execute"):
            earlier.clear()
        return earlier[name] if name in earlier else object.__getattribute__(self, name)

    members = {"__getattribute__": look_up, "__module__": __name__}
    return type("Cursor", (sys.modules["sqlite3"].Cursor,), members)


def _row(names: list[str], values: tuple[Any, ...]) -> Any:
    return importlib.import_module("sqlite3").Row(_cursor_with(tuple(names)), values)


@functools.lru_cache(16)
def _cursor_with(names: tuple[str, ...]) -> Any:
    columns = ", ".join('0 AS "' + name.replace('"', '""') + '"' for name in names)
    with contextlib.closing(sys.modules["sqlite3"].connect(":memory:")) as connection:
        return connection.execute(f"SELECT {columns} WHERE 0")


def _duckdb(is_default: bool, path: str | None, before: Any, rows: Any, *rest: Any) -> Any:
    duckdb = importlib.import_module("duckdb")
    registered, after, settings = rest
    connection = duckdb.connect(path or ":memory:", read_only=bool(path))
    for statement in before:
        connection.execute(statement)
    for name, (table, checksum) in rows.items():
        connection.register("saved rows", table)
        connection.execute(f'INSERT INTO {name} FROM "saved rows"')
        connection.unregister("saved rows")
        if connection.sql(_sum(name)).fetchall() != checksum:
            raise CannotSaveError(f"the table {name} has a type that cannot be saved. {AGAIN}")
    for name, table in registered.items():
        connection.register(name, table)
    for statement in after:
        connection.execute(statement)
    for name, value in settings:
        # One that is fixed at the start, or that follows from another, needs no change.
        if (name, value) not in connection.sql(_SETTINGS).fetchall() and name != "access_mode":
            connection.execute(f"SET {name} = ?", [value])
    connection.sql("SELECT 1").fetchall()
    if is_default:
        duckdb.set_default_connection(connection)
    return connection
