"""Cells query real PostgreSQL, SQLite and DuckDB databases through the gateway."""

import contextlib
import json
import os
import re
import signal
import sqlite3
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import psutil
import pytest

from kernelgateway import connect
from kernelgateway.broker.broker import Broker
from kernelgateway.broker.reply import Asker
from kernelgateway.errors import Invalid
from kernelgateway.settings import Profile
from tests.cli.commands import Shell
from tests.gateways import RunningGateway

PASSWORD = "s3cret/+ &pass"
TABLE = """
CREATE TABLE entries (id bigint, day date, amount numeric(20, 2), memo text);
INSERT INTO entries VALUES (9007199254740993, '2025-12-31', 12345678901234567.89, 'Zoë'),
    (NULL, '2026-01-02', 0.10, NULL);
"""
GRANTS = f"""
CREATE TABLE salaries (amount int); CREATE SEQUENCE numbers;
CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON entries TO reader;
CREATE ROLE payroll LOGIN PASSWORD '{PASSWORD}'; GRANT SELECT ON entries, salaries TO payroll;
"""


def whose(user, conversation):
    frame = pd.DataFrame({"day": [date(2026, 1, 2)], "amount": [Decimal("0.10")]})
    return {"who": [user, conversation], "table": frame, "bytes": b"\xff"}


@pytest.fixture(scope="module")
def databases(postgres, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("sources"), postgres.new_database()
    (folder / "password").write_text(PASSWORD)
    with postgres.connect(name) as admin:
        admin.execute(TABLE + GRANTS)
        with contextlib.closing(sqlite3.connect(folder / "a.db")) as lite:
            lite.executescript(TABLE)
        with duckdb.connect(folder / "a.duckdb") as duck:
            duck.execute(TABLE)
        url, credential = (
            f"postgresql://reader@127.0.0.1:{postgres.port}/{name}",
            {"file": folder / "password"},
        )
        logins = [
            {"groups": ["hr"], "users": ["ada"], "name": "payroll", "credential": credential},
            {"users": ["bo"], "name": "reader", "credential": credential},
        ]
        yield (
            admin,
            folder,
            {
                "ledger": {"url": url, "credential": credential},
                "tight": {"url": url, "credential": credential, "result_bytes": 2000},
                "people": {"url": url, "logins": logins},
                "lite": {"url": f"sqlite:///{folder}/a.db"},
                "duck": {"url": f"duckdb:///{folder}/a.duckdb"},
            },
        )
        admin.execute("DROP OWNED BY reader, payroll; DROP ROLE reader, payroll")


@pytest.fixture(scope="module")
def running(databases):
    tools = {"whose": {"entry_point": f"{__name__}:whose"}}
    with RunningGateway(profiles={"default": {"sources": databases[2], "tools": tools}}) as gateway:
        yield gateway


@pytest.fixture
def chat(running):
    with connect(running.url, running.token, user="ada") as conversation:
        yield conversation


def value(chat, code):
    result = chat.run(code)
    assert result.ok, result.text
    return result.value


def refusal(chat, source, query):
    result = chat.run(f"sources.{source}.sql({query!r})")
    assert result.error and result.error.name == "SourceError", (query, result.text)
    return result.error.message


def sleeping(admin):
    query = "SELECT application_name FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    return [name for (name,) in admin.execute(query)]


def until(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


@pytest.mark.parametrize("source", ["ledger", "duck"])
def test_a_query_gives_exact_types(chat, source):
    query = "SELECT * FROM entries WHERE day > $1 AND amount >= $2 ORDER BY day; -- all"
    code = f"""import datetime, decimal
df = sources.{source}.sql({query!r}, [datetime.date(2025, 1, 1), decimal.Decimal('0.1')])
df.id.tolist(), df.day[0], df.amount.sum(), df.memo[0]"""
    assert value(chat, code).replace("\n", "") == (
        "([9007199254740993, <NA>], datetime.date(2025, 12, 31), "
        "Decimal('12345678901234567.99'), 'Zoë')"
    )
    assert value(chat, f"sources.{source}.sql('SELECT * FROM entries LIMIT 0').shape") == "(0, 4)"


def test_sqlite_keeps_large_integers_beside_a_null(chat):
    code = "sources.lite.sql('SELECT id FROM entries WHERE amount > ?;', [0]).id.tolist()"
    assert value(chat, code) == "[9007199254740993, <NA>]"


def test_a_sqlite_column_gets_a_type_that_holds_all_its_values_or_is_refused(chat):
    counting = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)"
    late_cents = f"{counting} SELECT iif(i = 30000, 0.25, 1) AS x FROM n"
    assert value(chat, f"float(sources.lite.sql({late_cents!r}).x.sum())") == "29999.25"
    for mixed in (
        late_cents.replace("0.25", "'n/a'"),
        "SELECT 'n/a' AS x UNION ALL SELECT 1234567.891",
        "SELECT 0.5 AS x UNION ALL SELECT 9007199254740993",
    ):
        assert "The column 'x' mixes" in refusal(chat, "lite", mixed)


async def test_only_sqlites_own_tables_are_left_out_of_the_description(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as lite:
        lite.execute("CREATE TABLE sqlitenotes (id integer PRIMARY KEY AUTOINCREMENT)")
    broker = Broker(Profile(sources={"lite": {"url": f"sqlite:///{tmp_path}/a.db"}}))
    await broker.check_sources()
    assert broker.signatures()[0].endswith("Tables: sqlitenotes(id integer)")


@pytest.mark.parametrize("source", ["ledger", "lite", "duck"])
def test_parameters_go_by_their_numbers(chat, source):
    query = "SELECT memo FROM entries WHERE day < $2 AND amount > $1"
    value(chat, "from datetime import date; from decimal import Decimal")
    given = "[Decimal('0.5'), date(2026, 1, 1)]"
    assert value(chat, f"sources.{source}.sql({query!r}, {given}).memo.tolist()") == "['Zoë']"


def test_a_column_arrives_as_it_is_or_is_refused(chat):
    query = "SELECT 1/3.0 a, 'NaN'::numeric a, '1 day 2h'::interval, '{}'::jsonb, md5('')::uuid"
    assert chat.run(f"print(*sources.ledger.sql({query!r}).iloc[0], sep='|')").stdout == (
        "0.33333333333333333333|NaN|1 days 02:00:00|{}|d41d8cd9-8f00-b204-e980-0998ecf8427e\n"
    )
    assert "Result" in value(chat, "sources.ledger.sql('EXPLAIN SELECT 1').iloc[0, 0]")
    for unfit in ("3::money", "'{{1},{2}}'::int[]", "'infinity'::date", "'1 mon'::interval"):
        assert "The column 'x'" in refusal(chat, "ledger", f"SELECT {unfit} AS x")


def test_a_query_cannot_write_or_reach_the_hosts_files(chat, databases):
    admin, folder, _ = databases
    secret, new = folder / "password", folder / "new"
    attempts = {
        "ledger": [
            "SELECT 1; DELETE FROM entries",
            "WITH gone AS (DELETE FROM entries RETURNING 1) SELECT * FROM gone",
            "SELECT nextval('numbers')",
            f"SELECT pg_read_file('{secret}')",
            f"SELECT 1) TO '{new}' --",
        ],
        "lite": [
            "DELETE FROM entries",
            f"ATTACH '{new}' AS other",
            f"VACUUM INTO '{new}'",
            f"SELECT ?) SELECT 1; VACUUM INTO '{new}'; WITH _ AS (SELECT 1",
        ],
        "duck": [
            "DELETE FROM entries",
            f"SELECT * FROM read_text('{secret}')",
            f"COPY entries TO '{new}'",
            f"SET enable_external_access = true; ATTACH '{new}'",
        ],
    }
    for source, queries in attempts.items():
        for query in queries:
            assert PASSWORD not in refusal(chat, source, query)
    assert admin.execute("SELECT count(*) FROM entries").fetchone() == (2,)
    assert not new.exists()


def test_errors_and_limits_reach_the_model(chat):
    assert 'column "amont" does not exist' in refusal(chat, "ledger", "SELECT amont FROM entries")
    assert "is over 2 KiB" in refusal(
        chat, "tight", "SELECT random() FROM generate_series(1, 9999)"
    )
    assert "The sources are: ledger, tight" in refusal(chat, "ledgre", "SELECT 1")


@pytest.mark.parametrize(
    ("grant", "said"),
    [
        ("UPDATE (memo) ON entries", "can change entries"),
        ("USAGE ON SEQUENCE numbers", "can change numbers"),
        ("pg_read_server_files", "has the powers of the role pg_read_server_files"),
    ],
)
async def test_a_login_that_could_write_is_refused_at_the_start(databases, grant, said):
    admin, _, sources = databases
    admin.execute(f"GRANT {grant} TO reader")
    try:
        with pytest.raises(Invalid, match=f"Source ledger: The login {said}"):
            await Broker(Profile(sources={"ledger": sources["ledger"]})).check_sources()
    finally:
        admin.execute(f"REVOKE {grant} FROM reader")


def test_a_query_names_its_user_and_ends_with_its_cell(chat, databases):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(chat.run, "sources.ledger.sql('SELECT pg_sleep(55)::text')")
        assert until(lambda: sleeping(databases[0])) == [f"kernelgateway {chat.id} ada"]
        chat.interrupt()
        assert running.result().status == "interrupted"
    until(lambda: not sleeping(databases[0]))


def test_a_query_ends_when_its_worker_is_killed_with_the_gateway(chat, databases):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(refusal, chat, "ledger", "SELECT pg_sleep(55)::text")
        until(lambda: sleeping(databases[0]))
        for child in psutil.Process().children():
            if child.status() != "zombie" and child.cmdline()[-1].endswith("sources.worker"):
                os.kill(child.pid, signal.SIGKILL)
        assert "process died" in running.result()
    until(lambda: not sleeping(databases[0]))


async def test_people_see_what_their_login_may_see(databases):
    broker = Broker(Profile(sources={"people": databases[2]["people"]}))
    call = {"kind": "sql", "source": "people", "query": "TABLE salaries", "parameters": None}

    async def discard(_):
        pass

    try:
        askers = [Asker("c", "ada"), Asker("c", "cy", ["hr"]), Asker("c", "bo"), Asker("c", "cy")]
        replies = [await broker.handle(call, b"", asker, discard) for asker in askers]
    finally:
        await broker.close()
    assert [reply.outcome for reply in replies] == ["ok", "ok", "failed", "denied"]
    assert "permission denied" in replies[2].header["message"]
    assert "no login for the user 'cy'" in replies[3].header["message"]


def test_the_description_lists_the_tables_that_every_login_sees(chat):
    description = chat.tool_description()
    assert "entries(id bigint, day date, amount numeric, memo text)" in description
    assert description.count("entries(") == 5 and "salaries" not in description


def test_a_tool_gets_the_user_and_may_return_exact_values(chat):
    code = "got = tools.whose(); got['who'], got['table'].iloc[0].tolist(), got['bytes']"
    assert value(chat, code).replace("\n", "") == (
        f"(['ada', '{chat.id}'], [datetime.date(2026, 1, 2), Decimal('0.10')], b'\\xff')"
    )


def test_the_record_has_the_query_and_its_result_and_a_fork_needs_no_database(chat, tmp_path):
    value(chat, "df = sources.people.sql('SELECT random() AS r FROM entries WHERE 1 < $1', [2])")
    total = value(chat, "df.to_csv('all.csv'); df.r.sum()")
    text = chat.notebook(tmp_path / "chat.ipynb").read_text()
    notes = "".join(cell["source"] for cell in json.loads(text)["cells"])
    assert "Queried the source `people`: <pre>SELECT random&#40;&#41; AS r" in notes
    assert "It gave **2 rows** as `payroll`" in notes and "cell 1's query of `people`" in notes
    assert "`sources.people`: 2 read, 2 reached `all.csv`" in notes
    assert "s3cret" not in text
    with chat.fork() as fork:
        assert [each.verdict for each in fork.comparisons] == ["same", "same"]
        assert value(fork, "df.r.sum()") == total


def test_a_result_has_the_bounded_layout_of_each_query(chat):
    [query] = chat.run("sources.ledger.sql('SELECT id, amount FROM entries')").queries
    assert (query.source, query.columns) == ("ledger", ["id", "amount"])
    assert query.types == ["int64", "numeric"]
    wide = ", ".join(f"1 AS {'c' * 90}{number}" for number in range(250))
    code = f"for last in '1', '1.5': sources.duck.sql(f'SELECT {wide}, {{last}} AS last')"
    one, other = chat.run(code).queries
    assert len(set(one.columns)) == 201 and max(map(len, one.columns)) < 100
    assert one.types[:200] == other.types[:200] and one.types != other.types


@pytest.mark.slow
def test_a_job_fails_when_a_column_of_the_database_changes(running, chat, databases, tmp_path):
    admin, shell = databases[0], Shell(tmp_path)
    admin.execute("CREATE TABLE fees AS SELECT 1.50 AS fee, 'a' AS memo FROM generate_series(1, 2)")
    admin.execute("GRANT SELECT ON fees TO reader")
    value(chat, "fees = sources.ledger.sql('SELECT * FROM fees')")
    value(chat, "print(fees.fee.sum(), file=open('total.txt', 'w'))")
    chat.bundle(tmp_path / "fees.zip")
    shell("extract", "fees.zip", "--file", "total.txt", "--out", "job.py")

    def run(*more, code):
        job = f"run job.py --url {running.url} --out out".split()
        return shell(*job, *more, code=code, KERNELGATEWAY_TOKEN=running.token)

    assert "Warning" not in run(code=0).stderr
    admin.execute("ALTER TABLE fees ALTER fee TYPE text")
    said = run(code=1).stderr
    assert "sources.ledger: Query 1: Column 'fee' changed from numeric to string." in said
    assert "Suspect out/total-2.txt" in said
    assert (tmp_path / "out/total.txt").read_text() == "3.00\n"

    ledger = databases[2]["ledger"]
    shell.write("key.pem", running.http.get("/v1/signing-key").content)
    shell.write(
        "live.toml",
        f"[profiles.default.sources.ledger]\nurl = '{ledger['url']}'\n"
        f"credential.file = '{ledger['credential']['file']}'",
    )
    replay = "replay fees.zip --calls live --stop-on-failure --key key.pem --config live.toml"
    assert "'fee' changed from numeric" in shell(*replay.split(), code=1).stdout
    shell(*replay.split(), "--accept-changes")

    admin.execute(
        "ALTER TABLE fees ALTER fee TYPE numeric USING 2; ALTER TABLE fees RENAME memo TO note"
    )
    changes = json.loads(run("--json", code=1).stdout)["changes"]
    assert "Query 1: Column 'memo' is gone." in changes["sources.ledger"]
    assert "'note' is new" in run("--accept-changes", code=0).stderr
    assert (tmp_path / "out/total.txt").read_text() == "4\n"


def test_the_manuals_examples_work(chat):
    page = (Path(__file__).parents[2] / "docs/sources.md").read_text()
    for settings in re.findall(r"(?s)```toml\n(.*?)```", page):
        assert Profile(**tomllib.loads(settings)["profiles"]["default"]).sources
    cell = re.search(r"(?s)```python\n(.*?)```", page)[1].replace("account", "memo")
    assert value(chat, f"{cell}len(december)") == "2"


CLOSE = [
    'month = "2025-12"',
    """import pandas as pd
entries = sources.ledger.sql(
    "SELECT account, amount FROM postings WHERE to_char(day, 'YYYY-MM') = $1", [month])""",
    "entries.describe()",
    """close = entries.groupby('account').amount.sum().reset_index()
close = close.merge(pd.read_csv('/inputs/budget.csv'), on='account')
close.assign(month=month).to_excel('close.xlsx', index=False)""",
]


@pytest.mark.slow
def test_a_close_from_two_million_rows_becomes_next_months_job(running, chat, databases, tmp_path):
    admin, shell = databases[0], Shell(tmp_path)
    admin.execute("""CREATE UNLOGGED TABLE postings AS
        SELECT 4000 + n % 3 AS account, date '2025-12-01' + n % 62 AS day,
            (n % 9973 / 100.0)::numeric(12, 2) AS amount FROM generate_series(1, 2000000) n;
        GRANT SELECT ON postings TO reader""")
    budget = "account,budget\n4000,10\n4001,20\n4002,30\n"
    chat.upload(budget.encode(), "budget.csv")
    chat.add_message("user", "How did December close against the budget?")
    for code in CLOSE:
        value(chat, code)
    chat.bundle(tmp_path / "december.zip")

    assert (
        "Proved"
        in shell("extract", "december.zip", "--file", "close.xlsx", "--out", "close.py").stdout
    )
    job = f"run close.py --url {running.url} --param month=2026-01 --input budget.csv --out january"
    shell.write("budget.csv", budget)
    shell(*job.split(), KERNELGATEWAY_TOKEN=running.token)
    report = pd.read_excel(tmp_path / "january/close.xlsx").sort_values("account")
    query = """SELECT sum(amount) FROM postings WHERE day >= '2026-01-01'
        GROUP BY account ORDER BY account"""
    assert list(report.amount) == [float(total) for (total,) in admin.execute(query)]
    assert set(report.month) == {"2026-01"}

    shell.write("budget.csv", budget.replace("budget", "plan"))
    refused = shell(*job.split(), code=1, KERNELGATEWAY_TOKEN=running.token)
    assert "'budget' is gone" in refused.output
