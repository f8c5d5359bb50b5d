"""The tables in PostgreSQL: those of `record/schema.py`, the tokens, and what gateways share."""

import re

from kernelgateway.errors import Conflict
from kernelgateway.record import schema
from kernelgateway.record.database import Connection

# From SQLite's definition of a table to PostgreSQL's, in this order.
_CHANGES = (
    (r"(?m)^(CREATE TABLE|INSERT INTO|ALTER TABLE) folder .*", ""),
    (r" WITHOUT ROWID| COLLATE NOCASE", ""),
    (r"UNIQUE \(conversation,", "PRIMARY KEY (conversation,"),
    (r"\b(ended|had_variables|waiting|current|withheld) INTEGER", r"\1 boolean"),
    (r"AUTOINCREMENT", "GENERATED ALWAYS AS IDENTITY"),
    (r"INTEGER", "bigint"),
    (r"BLOB", "bytea"),
    (r"TEXT", "label"),
)
_AS_IN_SQLITE = """
CREATE FUNCTION instr(whole text, part text) RETURNS boolean IMMUTABLE LANGUAGE sql
    AS 'SELECT position(part IN whole) > 0';
CREATE FUNCTION instr(whole bytea, part bytea) RETURNS boolean IMMUTABLE LANGUAGE sql
    AS 'SELECT position(part IN whole) > 0';
-- Text that sorts by its bytes, as in SQLite.
CREATE DOMAIN label AS text COLLATE "C";
"""
_ONLY_HERE = """
ALTER TABLE files ADD COLUMN rowid bigint GENERATED ALWAYS AS IDENTITY;
ALTER TABLE reads ADD COLUMN rowid bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY;
ALTER TABLE tokens ADD COLUMN rowid bigint GENERATED ALWAYS AS IDENTITY;
CREATE UNIQUE INDEX tokens_by_name ON tokens (lower(name));

-- See leases.py.
CREATE TABLE gateways (
    id label PRIMARY KEY, owner label NOT NULL, address text NOT NULL, certificate bytea,
    leaving boolean NOT NULL, expires timestamptz NOT NULL, steady_since timestamptz NOT NULL
);
CREATE TABLE leases (
    conversation label PRIMARY KEY, gateway label NOT NULL REFERENCES gateways ON DELETE CASCADE,
    token label NOT NULL UNIQUE
);
CREATE INDEX leases_by_gateway ON leases (gateway);

-- See move.py.
CREATE TABLE moved (mark label PRIMARY KEY);

-- See slots.py. `wanted_for` is the user whose quota is in the way, or '' for the tenant's.
CREATE TABLE seats (
    id label PRIMARY KEY, gateway label NOT NULL REFERENCES gateways ON DELETE CASCADE,
    tenant label NOT NULL, claimed_user label NOT NULL, wanted_for label
);
CREATE INDEX seats_by_gateway ON seats (gateway);
CREATE INDEX seats_by_tenant ON seats (tenant);

-- See shared_blobs.py.
CREATE TABLE objects (sha256 label PRIMARY KEY, name text NOT NULL);
CREATE TABLE objects_to_delete (name label PRIMARY KEY, sha256 label NOT NULL);
CREATE TABLE holds (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sha256 label NOT NULL,
    owner label NOT NULL, until timestamptz NOT NULL
);
CREATE INDEX holds_by_hash ON holds (sha256)
"""


def _version_1() -> str:
    tables = ";".join(schema.BEFORE_POSTGRESQL)
    for pattern, replacement in _CHANGES:
        tables = re.sub(pattern, replacement, tables)
    return f"{_AS_IN_SQLITE}{tables};{_ONLY_HERE}"


# A later step must leave the tables usable by the release before it, for a rolling upgrade.
STEPS = (_version_1(), f"{schema.KEYS_BY_APPLICATION};{schema.TOKENS_BY_APPLICATION}")


def migrate(database: Connection) -> None:
    """Run it in a transaction. Of gateways that start together, one does the work."""
    database.execute("SELECT pg_advisory_xact_lock(hashtext('kernelgateway schema'))")
    found = 0
    if database.execute("SELECT to_regclass('schema_version') IS NULL").fetchone()[0]:
        database.execute("CREATE TABLE schema_version AS SELECT 0 AS version")
    else:
        found = database.execute("SELECT version FROM schema_version").fetchone()[0]
    if found > len(STEPS):
        raise Conflict(
            "newer_database",
            f"The database has schema version {found}, and this release knows versions up to "
            f"{len(STEPS)}. Use a newer kernelgateway.",
        )
    for version, step in enumerate(STEPS[found:], found + 1):
        database.execute(step)
        database.execute("UPDATE schema_version SET version = ?", (version,))
