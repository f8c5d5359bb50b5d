"""The tables in PostgreSQL: those of `record/schema.py`, the tokens, and what gateways share."""

from kernelgateway.errors import Conflict
from kernelgateway.record.database import Connection
from kernelgateway.record.schema import KEYS_BY_APPLICATION, TOKENS_BY_APPLICATION

_VERSION_1 = """
CREATE FUNCTION instr(whole text, part text) RETURNS boolean IMMUTABLE LANGUAGE sql
    AS 'SELECT position(part IN whole) > 0';
CREATE FUNCTION instr(whole bytea, part bytea) RETURNS boolean IMMUTABLE LANGUAGE sql
    AS 'SELECT position(part IN whole) > 0';
-- Text that sorts by its bytes, as in SQLite.
CREATE DOMAIN label AS text COLLATE "C";

CREATE TABLE conversations (
    id label PRIMARY KEY, tenant label NOT NULL, caller text NOT NULL, profile text NOT NULL,
    model text, created label NOT NULL, ended label, metadata bytea NOT NULL, chat_key label,
    claimed_user label, deadline label
);
CREATE INDEX conversations_by_time ON conversations (tenant, created, id);
CREATE INDEX conversations_open ON conversations (tenant) WHERE ended IS NULL;
CREATE INDEX conversations_by_end ON conversations (ended);
CREATE UNIQUE INDEX conversations_open_by_key
    ON conversations (tenant, chat_key, coalesce(claimed_user, ''))
    WHERE chat_key IS NOT NULL AND ended IS NULL;
CREATE INDEX conversations_by_key ON conversations (tenant, chat_key, created, id)
    WHERE chat_key IS NOT NULL;
CREATE INDEX conversations_by_user ON conversations (tenant, claimed_user, created, id)
    WHERE claimed_user IS NOT NULL;
CREATE INDEX conversations_by_deadline ON conversations (deadline) WHERE ended IS NULL;

CREATE TABLE heads (
    conversation label PRIMARY KEY, length bigint NOT NULL, hash text NOT NULL,
    ended boolean NOT NULL, key bytea NOT NULL, signature bytea NOT NULL, updated label NOT NULL,
    cells bigint NOT NULL, had_variables boolean NOT NULL, format bigint NOT NULL
);

CREATE TABLE events (
    conversation label NOT NULL, seq bigint NOT NULL, type label NOT NULL, cell label,
    body bytea NOT NULL, PRIMARY KEY (conversation, seq)
);
CREATE INDEX events_by_type ON events (conversation, type, seq);
CREATE INDEX events_by_cell ON events (conversation, cell, seq) WHERE cell IS NOT NULL;

CREATE TABLE open_cells (
    conversation label, cell label, seq bigint NOT NULL, waiting boolean NOT NULL, model text,
    PRIMARY KEY (conversation, cell)
);
CREATE TABLE idempotency_keys (
    conversation label, key label, cell text NOT NULL, PRIMARY KEY (conversation, key)
);
CREATE TABLE facets (
    conversation label, kind label, value label, PRIMARY KEY (conversation, kind, value)
);

CREATE TABLE files (
    conversation label NOT NULL, kind label NOT NULL, name label NOT NULL, sha256 label NOT NULL,
    current boolean NOT NULL, withheld boolean NOT NULL, description text,
    rowid bigint GENERATED ALWAYS AS IDENTITY, PRIMARY KEY (conversation, kind, name, sha256)
);
CREATE INDEX files_by_hash ON files (sha256);
CREATE INDEX files_current ON files (conversation, kind, name) WHERE current;

CREATE TABLE stale_notebooks (conversation label PRIMARY KEY);
CREATE TABLE reads (
    conversation label NOT NULL, time label NOT NULL, caller text NOT NULL, what text NOT NULL,
    rowid bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
);
CREATE INDEX reads_by_conversation ON reads (conversation);
CREATE INDEX reads_by_time ON reads (time);

CREATE TABLE files_to_delete (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sha256 label NOT NULL
);
CREATE TABLE being_purged (id label PRIMARY KEY);
CREATE TABLE half_made (conversation label PRIMARY KEY);
CREATE TABLE outlines (
    conversation label PRIMARY KEY, length bigint NOT NULL, key bytea NOT NULL,
    signature bytea NOT NULL, parts bytea NOT NULL
);

CREATE TABLE daily_usage (
    conversation label, tenant label, day label, model label, claimed_user label NOT NULL,
    cells bigint NOT NULL, cpu_microseconds bigint NOT NULL, kept_bytes bigint NOT NULL,
    state_bytes bigint NOT NULL, PRIMARY KEY (conversation, tenant, day, model)
);
CREATE INDEX daily_usage_by_tenant ON daily_usage (tenant, day);
CREATE TABLE totals (
    tenant label, claimed_user label, gateway label, stored_bytes bigint NOT NULL,
    day label NOT NULL, cpu_microseconds bigint NOT NULL,
    PRIMARY KEY (tenant, claimed_user, gateway)
);

CREATE TABLE tokens (
    name label PRIMARY KEY, tenant text NOT NULL, roles text NOT NULL, sha256 label NOT NULL UNIQUE,
    created text NOT NULL, revoked text, rowid bigint GENERATED ALWAYS AS IDENTITY
);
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

-- See objects.py.
CREATE TABLE objects (sha256 label PRIMARY KEY, name text NOT NULL);
CREATE TABLE objects_to_delete (name label PRIMARY KEY, sha256 label NOT NULL);
CREATE TABLE holds (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, sha256 label NOT NULL,
    owner label NOT NULL, until timestamptz NOT NULL
);
CREATE INDEX holds_by_hash ON holds (sha256)
"""

# A later step must leave the tables usable by the release before it, for a rolling upgrade.
STEPS = (_VERSION_1, f"{KEYS_BY_APPLICATION};{TOKENS_BY_APPLICATION}")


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
