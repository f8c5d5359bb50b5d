"""Makes books.db, a small ledger for the recipes."""

import sqlite3
from contextlib import closing

with closing(sqlite3.connect("books.db")) as books:
    books.executescript("""
        DROP TABLE IF EXISTS entries;
        CREATE TABLE entries (month TEXT, account TEXT, amount INTEGER);
        INSERT INTO entries VALUES
            ('2025-12', 'Rent', 1200), ('2025-12', 'Power', 850),
            ('2026-01', 'Rent', 1200), ('2026-01', 'Power', 930);
    """)
