"""How each kind of database is opened, so that a query can only read. Runs in a worker."""

import contextlib
import importlib
import math
import sqlite3
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import pyarrow

Job = dict[str, Any]

_COLUMNS = """
SELECT CASE WHEN table_schema IN ('public', 'main') THEN '' ELSE table_schema || '.' END
    || table_name, column_name || ' ' || lower(data_type)
FROM information_schema.columns WHERE table_schema NOT IN ('pg_catalog', 'information_schema')
ORDER BY table_schema, table_name, ordinal_position LIMIT 20000
"""
# One SELECT can undo a read-only transaction or SET ROLE, so the grants themselves must not allow a
# write, for any role that the login can become. A sequence moves on even after a rollback.
_POSTGRESQL_POWERS = r"""
WITH roles AS (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')),
    schemas AS (SELECT * FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)')
SELECT 'has the powers of the role ' || rolname FROM roles
    WHERE rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication OR rolname IN (
        'pg_write_all_data', 'pg_read_server_files', 'pg_write_server_files',
        'pg_execute_server_program', 'pg_signal_backend', 'pg_create_subscription')
UNION ALL SELECT 'can change ' || c.oid::regclass
    FROM roles r, pg_class c JOIN schemas n ON n.oid = relnamespace WHERE CASE
        WHEN relkind = 'S' THEN has_sequence_privilege(r.oid, c.oid, 'USAGE, UPDATE')
        WHEN relkind IN ('r', 'p', 'v', 'm', 'f') THEN relowner = r.oid
            OR has_table_privilege(r.oid, c.oid, 'DELETE, TRUNCATE, TRIGGER')
            OR has_any_column_privilege(r.oid, c.oid, 'INSERT, UPDATE') END
UNION ALL SELECT 'can create in the schema ' || nspname FROM roles r, schemas n
    WHERE has_schema_privilege(r.oid, n.oid, 'CREATE')
UNION ALL SELECT 'can create schemas' FROM roles r
    WHERE has_database_privilege(r.oid, current_database(), 'CREATE')
UNION ALL SELECT 'can call ' || proname FROM roles r, pg_proc p
    WHERE proname IN ('dblink_connect', 'dblink_exec', 'lo_import', 'lo_export', 'pg_read_file',
        'pg_read_binary_file', 'pg_ls_dir') AND has_function_privilege(r.oid, p.oid, 'EXECUTE')
LIMIT 1
"""
# These end a query even if this process is killed before it can cancel. Version 13 lacks one.
_POSTGRESQL_DEADLINES = """
SELECT set_config(name, value, true) FROM pg_settings JOIN (VALUES
    ('statement_timeout', '{}s'), ('client_connection_check_interval', '500ms')
) AS wanted (name, value) USING (name)
"""
_SQLITE_BATCH_ROWS = 20_000


class Engine:
    """Any ADBC driver. Nothing but the login's own grants keeps its queries from writing."""

    columns_query: str | None = None

    def __init__(self, job: Job) -> None:
        self.job = job
        self.connection = self._connect()
        self.cursor = self.connection.cursor()

    def _connect(self) -> Any:
        url = self.job["url"].replace("{credential}", quote(self.job["password"] or "", safe=""))
        url = url.replace("{login}", quote(self.job["login"] or "", safe=""))
        return _dbapi(self.job["driver"]).connect(url)

    def check_cannot_write(self) -> None:
        """Raises `PermissionError`."""

    def execute(self, query: str, parameters: Any = None) -> Any:
        """Gives a reader of batches."""
        self.cursor.execute(query, parameters)
        return self.cursor.fetch_record_batch()

    def _file(self) -> Path:
        # As in SQLAlchemy: three slashes before a relative path, and four before an absolute one.
        given = self.job["url"].partition(":///")[2]
        if not Path(given).is_file():
            raise FileNotFoundError(f"There is no file {given!r}. An absolute path has 4 slashes.")
        return Path(given).absolute()


class PostgreSQL(Engine):
    columns_query = _COLUMNS

    def _connect(self) -> Any:
        job, url = self.job, urlsplit(self.job["url"])
        self._who = quote(f"{job.get('conversation', '')} {job.get('user') or ''}", safe=" @")
        given = {"user": job["login"], "password": job["password"]}
        options = {name: value for name, value in given.items() if value}
        options["application_name"] = f"kernelgateway {self._who}".strip()
        query = "&".join(filter(None, [url.query, urlencode(options, quote_via=quote)]))
        return _dbapi("adbc_driver_postgresql").connect(f"{job['url'].partition('?')[0]}?{query}")

    def check_cannot_write(self) -> None:
        self.cursor.execute("SET TRANSACTION READ ONLY")
        self.cursor.execute(_POSTGRESQL_DEADLINES.format(math.ceil(self.job["seconds"]) + 1))
        self.cursor.fetchall()
        self.cursor.execute(_POSTGRESQL_POWERS)
        if powers := self.cursor.fetchall():
            raise PermissionError(f"The login {powers[0][0]}. Use one with only SELECT grants.")

    def execute(self, query: str, parameters: Any = None) -> Any:
        statement = self.cursor.adbc_statement
        statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(1 << 20)})
        # On the query's last line, so that an error's line numbers are the model's own.
        named = f"{query.rstrip().rstrip(';')}\n/* kernelgateway {self._who} */"
        try:
            return super().execute(named, parameters)
        except self.connection.ProgrammingError as error:
            if "could not begin COPY" not in str(error) or error.sqlstate not in ("42601", "0A000"):
                raise
        # The driver streams through COPY, which takes no EXPLAIN or SHOW.
        self.connection.rollback()
        self.check_cannot_write()
        statement.set_options(**{"adbc.postgresql.use_copy": "false"})
        return super().execute(named, parameters)


class SQLite(Engine):
    """Each value has its own type here. ADBC's driver goes by the first rows, and rounds others."""

    columns_query = """
        SELECT t.name, trim(c.name || ' ' || lower(c.type))
        FROM sqlite_master t, pragma_table_info(t.name) c
        WHERE t.type IN ('table', 'view') AND t.name NOT GLOB 'sqlite_*' ORDER BY t.name, c.cid"""

    def _connect(self) -> Any:
        connection = sqlite3.connect(f"{self._file().as_uri()}?mode=ro", uri=True)
        # ATTACH and VACUUM INTO would reach other files.
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_authorizer(_no_settings)
        return connection

    def execute(self, query: str, parameters: Any = None) -> Any:
        given = parameters or []
        named = given if isinstance(given, dict) else dict(enumerate(given, 1))
        bound = {str(name): _for_sqlite(value) for name, value in named.items()}
        try:
            # From a list, SQLite would give the first value to $2 if that came before $1.
            self.cursor.execute(query, bound)
        except sqlite3.ProgrammingError as error:
            if "has no name" not in str(error):  # as a question mark has none
                raise
            self.cursor.execute(query, list(bound.values()))
        names = [column[0] for column in self.cursor.description or ()]
        parts: list[list[Any]] = [[] for _ in names]
        while rows := self.cursor.fetchmany(_SQLITE_BATCH_ROWS):
            for name, arrays, column in zip(names, parts, zip(*rows, strict=True), strict=True):
                with _of_one_type(name):
                    arrays.append(pyarrow.array(column))
        return pyarrow.table(list(map(_whole_column, names, parts)), names).to_reader()


def _no_settings(action: int, name: str | None, *_: object) -> int:
    is_setting = action == sqlite3.SQLITE_PRAGMA and name != "table_info"
    return sqlite3.SQLITE_DENY if is_setting else sqlite3.SQLITE_OK


def _for_sqlite(value: object) -> object:
    """SQLite keeps amounts as floats, and dates as text."""
    if isinstance(value, Decimal):
        return float(value)
    return str(value) if isinstance(value, date | time) else value


def _whole_column(name: str, arrays: list[Any]) -> Any:
    kinds = {array.type for array in arrays} - {pyarrow.null()} or {pyarrow.string()}
    if kinds == {pyarrow.int64(), pyarrow.float64()}:
        kinds.remove(pyarrow.int64())
    with _of_one_type(name):
        [kind] = kinds
        return pyarrow.chunked_array([array.cast(kind) for array in arrays], kind)


@contextlib.contextmanager
def _of_one_type(name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError):
        raise ValueError(
            f"The column {name!r} mixes values that no one type holds, such as text and numbers. "
            "Cast it in the query."
        ) from None


class DuckDB(Engine):
    columns_query = _COLUMNS

    def _connect(self) -> Any:
        connection = _dbapi("adbc_driver_manager").connect(
            driver=importlib.import_module("adbc_driver_duckdb").driver_path(),
            entrypoint="duckdb_adbc_init",
            db_kwargs={"path": str(self._file()), "access_mode": "read_only", "threads": "2"},
            autocommit=True,
        )
        connection.cursor().execute(
            f"""SET memory_limit = '{self.job["memory_bytes"] // 2}B'; SET temp_directory = '';
            SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;
            SET enable_external_access = false; SET lock_configuration = true"""
        )
        return connection


def connect(job: Job) -> Engine:
    by_scheme = {"sqlite": SQLite, "duckdb": DuckDB}
    kind = Engine if job["driver"] else by_scheme.get(urlsplit(job["url"]).scheme, PostgreSQL)
    return kind(job)


def _dbapi(driver: str) -> Any:
    return importlib.import_module(f"{driver}.dbapi")
