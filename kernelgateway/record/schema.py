"""The tables of record.db and tokens.db. A new database and an old one go through the same steps.

`events` and each conversation's signed head are the record. The indexes beside them are kept in
the same transaction, so that no question needs a pass over a conversation.
"""

# As released. It never changes.
_VERSION_1 = """
CREATE TABLE folder (owner TEXT NOT NULL);
INSERT INTO folder VALUES (lower(hex(randomblob(16))));

CREATE TABLE conversations (
    id TEXT PRIMARY KEY, tenant TEXT NOT NULL, caller TEXT NOT NULL, profile TEXT NOT NULL,
    model TEXT, created TEXT NOT NULL, ended TEXT, metadata BLOB NOT NULL
);
CREATE INDEX conversations_by_time ON conversations (tenant, created, id);
CREATE INDEX conversations_open ON conversations (tenant) WHERE ended IS NULL;
CREATE INDEX conversations_by_end ON conversations (ended);

-- Rewritten by each append, so it is small and has no other index.
CREATE TABLE heads (
    conversation TEXT PRIMARY KEY, length INTEGER NOT NULL, hash TEXT NOT NULL,
    ended INTEGER NOT NULL, key BLOB NOT NULL, signature BLOB NOT NULL, updated TEXT NOT NULL,
    cells INTEGER NOT NULL, had_variables INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE events (
    conversation TEXT NOT NULL, seq INTEGER NOT NULL, type TEXT NOT NULL, cell TEXT,
    body BLOB NOT NULL, UNIQUE (conversation, seq)
);
CREATE INDEX events_by_type ON events (conversation, type, seq);
CREATE INDEX events_by_cell ON events (conversation, cell, seq) WHERE cell IS NOT NULL;

CREATE TABLE open_cells (
    conversation TEXT, cell TEXT, seq INTEGER NOT NULL, waiting INTEGER NOT NULL,
    PRIMARY KEY (conversation, cell)
) WITHOUT ROWID;

CREATE TABLE idempotency_keys (
    conversation TEXT, key TEXT, cell TEXT NOT NULL, PRIMARY KEY (conversation, key)
) WITHOUT ROWID;

-- What a listing can filter by: a model, or a cell's status.
CREATE TABLE facets (
    conversation TEXT, kind TEXT, value TEXT, PRIMARY KEY (conversation, kind, value)
) WITHOUT ROWID;

-- Every version of every input, artifact and broker reply.
CREATE TABLE files (
    conversation TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, sha256 TEXT NOT NULL,
    current INTEGER NOT NULL, withheld INTEGER NOT NULL, description TEXT,
    UNIQUE (conversation, kind, name, sha256)
);
CREATE INDEX files_by_hash ON files (sha256);
CREATE INDEX files_current ON files (conversation, kind, name) WHERE current;

-- Conversations whose notebook file lags behind their events.
CREATE TABLE stale_notebooks (conversation TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE reads (
    conversation TEXT NOT NULL, time TEXT NOT NULL, caller TEXT NOT NULL, what TEXT NOT NULL
);
CREATE INDEX reads_by_conversation ON reads (conversation)
"""

_VERSION_2 = """
-- The format of the signed statement. It becomes 2 with a conversation's next event.
ALTER TABLE heads ADD COLUMN format INTEGER NOT NULL DEFAULT 1;

-- Also kept in a file beside the database, which shows when the database has lost some.
ALTER TABLE folder ADD COLUMN commits INTEGER NOT NULL DEFAULT 0;

-- What is left to delete: files, unless something uses them again, and purged chains' events.
CREATE TABLE files_to_delete (id INTEGER PRIMARY KEY AUTOINCREMENT, sha256 TEXT NOT NULL);
CREATE TABLE being_purged (id TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE INDEX reads_by_time ON reads (time);

-- Forks and replays that are still being filled from their parents.
CREATE TABLE half_made (conversation TEXT PRIMARY KEY) WITHOUT ROWID;

-- The sheet and notes as they were last saved and signed, when the chain had `length` entries.
CREATE TABLE outlines (
    conversation TEXT PRIMARY KEY, length INTEGER NOT NULL, key BLOB NOT NULL,
    signature BLOB NOT NULL, parts BLOB NOT NULL
);

-- The `key` and `user` that a conversation was started with. Neither is ever empty.
ALTER TABLE conversations ADD COLUMN chat_key TEXT;
ALTER TABLE conversations ADD COLUMN claimed_user TEXT;
CREATE UNIQUE INDEX conversations_open_by_key
    ON conversations (tenant, chat_key, coalesce(claimed_user, ''))
    WHERE chat_key IS NOT NULL AND ended IS NULL;
CREATE INDEX conversations_by_key ON conversations (tenant, chat_key, created, id)
    WHERE chat_key IS NOT NULL;
CREATE INDEX conversations_by_user ON conversations (tenant, claimed_user, created, id)
    WHERE claimed_user IS NOT NULL;

ALTER TABLE conversations ADD COLUMN deadline TEXT;
CREATE INDEX conversations_by_deadline ON conversations (deadline) WHERE ended IS NULL;

-- See accounts.py. What purged conversations used is summed up under the conversation ''.
ALTER TABLE open_cells ADD COLUMN model TEXT;
CREATE TABLE daily_usage (
    conversation TEXT, tenant TEXT, day TEXT, model TEXT, claimed_user TEXT NOT NULL,
    cells INTEGER NOT NULL, cpu_microseconds INTEGER NOT NULL, kept_bytes INTEGER NOT NULL,
    state_bytes INTEGER NOT NULL, PRIMARY KEY (conversation, tenant, day, model)
) WITHOUT ROWID;
CREATE INDEX daily_usage_by_tenant ON daily_usage (tenant, day);

-- The user '' is the whole tenant. The processor time is that of `day` alone.
CREATE TABLE totals (
    tenant TEXT, claimed_user TEXT, gateway TEXT, stored_bytes INTEGER NOT NULL, day TEXT NOT NULL,
    cpu_microseconds INTEGER NOT NULL, PRIMARY KEY (tenant, claimed_user, gateway)
) WITHOUT ROWID;
"""

# Fills the two tables above from what version 1 holds, which has no users and no saved states.
# A damaged event counts for nothing, so that the other conversations still open.
_USAGE_OF_VERSION_1 = """
CREATE TEMP VIEW readable AS SELECT
    conversation, seq, type, cell, length(body) AS size, CAST(body AS TEXT) AS json
FROM events WHERE json_valid(CAST(body AS TEXT));

UPDATE open_cells SET model = (
    SELECT json_extract(json, '$.event.model') FROM readable r
    WHERE r.conversation = open_cells.conversation AND r.seq = open_cells.seq
);

CREATE TEMP TABLE facts AS SELECT
    conversation, seq, type, cell, size, substr(json_extract(json, '$.time'), 1, 10) AS day,
    json_extract(json, '$.event.model') AS model,
    json_extract(json, '$.event.usage.cpu_seconds') AS cpu
FROM readable;
CREATE INDEX temp.facts_by_cell ON facts (conversation, cell, type);

-- Each version of a file counts with the first event that names it.
CREATE TEMP TABLE file_bytes AS SELECT conversation, seq, sum(size) AS size FROM (
    SELECT conversation, min(seq) AS seq, json_extract(file, '$.size') AS size FROM (
        SELECT conversation, seq, r.type, each.value AS file
        FROM readable r, json_each(r.json, '$.event.files') each WHERE r.type = 'cell_finished'
        UNION ALL
        SELECT conversation, seq, type, json_extract(json, '$.event')
        FROM readable WHERE type = 'input_added'
        UNION ALL
        SELECT conversation, seq, type, json_object(
            'sha256', json_extract(json, '$.event.reply_sha256'),
            'size', json_extract(json, '$.event.reply_bytes')
        ) FROM readable WHERE type = 'call_finished' AND json_type(json, '$.event.reply') = 'null'
    ) GROUP BY conversation, type, json_extract(file, '$.name'), json_extract(file, '$.sha256')
) GROUP BY conversation, seq;
CREATE INDEX temp.file_bytes_by_event ON file_bytes (conversation, seq);

INSERT INTO daily_usage SELECT
    c.id, c.tenant, f.day, coalesce(nullif(submitted.model, ''), c.model, ''), '',
    sum(f.type = 'cell_submitted'),
    CAST(total(round(1e6 * min(max(f.cpu, 0), 1e7))) AS INTEGER),
    CAST(total(f.size) + total(b.size) AS INTEGER), 0
FROM facts f JOIN conversations c ON c.id = f.conversation
LEFT JOIN facts submitted ON submitted.conversation = f.conversation AND submitted.cell = f.cell
    AND submitted.type = 'cell_submitted' AND f.type != 'cell_compared'
LEFT JOIN file_bytes b ON b.conversation = f.conversation AND b.seq = f.seq
WHERE f.day IS NOT NULL GROUP BY 1, 2, 3, 4;

INSERT INTO totals SELECT
    tenant, '', '', sum(kept_bytes), date('now'), sum(cpu_microseconds * (day = date('now')))
FROM daily_usage GROUP BY tenant;

DROP TABLE facts;
DROP TABLE file_bytes;
DROP VIEW readable
"""

# A key belongs to an application. A tenant's earlier conversations and tokens are in one, since
# they may rely on sharing. PostgreSQL takes the same two steps.
KEYS_BY_APPLICATION = """
ALTER TABLE conversations ADD COLUMN application TEXT NOT NULL DEFAULT 'default';
DROP INDEX conversations_open_by_key;
CREATE UNIQUE INDEX conversations_open_by_key
    ON conversations (tenant, chat_key, coalesce(claimed_user, ''), application)
    WHERE chat_key IS NOT NULL AND ended IS NULL
"""
TOKENS_BY_APPLICATION = """
ALTER TABLE tokens ADD COLUMN application TEXT NOT NULL DEFAULT 'default';
ALTER TABLE tokens ADD COLUMN profiles TEXT;
ALTER TABLE tokens ADD COLUMN expires TEXT
"""

_TOKENS_VERSION_1 = """
CREATE TABLE IF NOT EXISTS tokens (
    name TEXT PRIMARY KEY COLLATE NOCASE, tenant TEXT NOT NULL, roles TEXT NOT NULL,
    sha256 TEXT NOT NULL UNIQUE, created TEXT NOT NULL, revoked TEXT
)
"""

STEPS = (_VERSION_1, _VERSION_2 + _USAGE_OF_VERSION_1, KEYS_BY_APPLICATION)
TOKEN_STEPS = (_TOKENS_VERSION_1, TOKENS_BY_APPLICATION)
# PostgreSQL's first version has these tables: see `shared/shared_schema.py`.
BEFORE_POSTGRESQL = (_VERSION_1, _VERSION_2, _TOKENS_VERSION_1)

# The tables from which a purge deletes a conversation's rows at once. Its `events` follow.
OF_A_CONVERSATION = (
    "heads",
    "open_cells",
    "idempotency_keys",
    "facets",
    "files",
    "stale_notebooks",
    "outlines",
    "half_made",
    "daily_usage",
)
