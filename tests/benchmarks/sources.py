"""What a large query costs through a source, beside ADBC alone, on the `local` backend."""

import adbc_driver_postgresql.dbapi

from kernelgateway import connect
from tests.benchmarks.measures import median, rise, row, table, timed
from tests.replicas.servers import Postgres
from tests.served import Served

ROUNDS = 5
TABLE = """
CREATE UNLOGGED TABLE entries AS SELECT n::bigint AS id, date '2025-01-01' + n % 365 AS day,
    4000 + n % 90 AS account, (n % 99991 / 100.0)::numeric(12, 2) AS amount,
    'invoice ' || n % 50000 AS memo FROM generate_series(1, 2000000) n;
CREATE ROLE reader LOGIN PASSWORD 'reader-password'; GRANT SELECT ON entries TO reader
"""


def main(_, new_folder):
    with Postgres() as postgres:
        database = postgres.new_database()
        with postgres.connect(database) as admin:
            admin.execute(TABLE)
        url = f"postgresql://reader:reader-password@127.0.0.1:{postgres.port}/{database}"

        def with_adbc(query):
            with adbc_driver_postgresql.dbapi.connect(url) as link, link.cursor() as cursor:
                cursor.execute(query)
                return len(cursor.fetch_df())

        with (
            Served("local", new_folder(), {"sources.ledger.url": url}) as server,
            connect(server.url, server.token) as chat,
        ):

            def in_a_cell(query):
                return int(chat.run(f"len(sources.ledger.sql({query!r}))").value)

            table("rows, to a DataFrame", "ADBC alone", "in a cell", "ratio", "gateway's rise")
            for rows in (100, 2_000_000):
                query, theirs, ours = f"SELECT * FROM entries LIMIT {rows}", [], []
                with rise(server.process.pid) as risen:
                    for _ in range(ROUNDS):
                        for times, work in ((theirs, with_adbc), (ours, in_a_cell)):
                            seconds, count = timed(work, query)
                            assert count == rows
                            times.append(seconds)
                times = (f"{median(each):.2f} s" for each in (theirs, ours))
                ratio = median(ours) / median(theirs)
                row(f"{rows:,}", *times, f"{ratio:.1f}", f"{risen[0]:.0f} MiB")
