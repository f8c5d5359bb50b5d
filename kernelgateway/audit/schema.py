"""The tables of record.db. A new database and an old one go through the same steps.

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
"""

STEPS = (_VERSION_1, _VERSION_2)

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
)
