"""`move`, and `check` and `backup` with the stores."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from kernelgateway.access.tokens import Tokens
from kernelgateway.files.blobs import stored_files
from kernelgateway.record.folder import lock
from kernelgateway.record.record import Record
from tests.cli.commands import Shell, documented
from tests.evidence import sample as s
from tests.gateways import RunningGateway

pytestmark = pytest.mark.replicas
FIXTURES = Path(__file__).parents[1] / "evidence"
(MOVE,) = documented("move")
CHECK = ("check", "--config", "replicas.toml")


class Mover:
    """A shell with a data folder, and the settings of the stores."""

    def __init__(self, stores, place):
        self.stores, self.shell, self.folder = stores, Shell(place), place / "gateway"
        self.trust()

    def trust(self, *keys, **changes):
        self.keys = list(map(str, keys))
        settings = self.stores.settings() | {"replicas.public_keys": self.keys} | changes
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in settings.items())
        self.shell.write("replicas.toml", "".join(lines))

    def take(self, format):
        shutil.copytree(FIXTURES / format / "data", self.folder)
        self.trust(*self.folder.glob("public-keys/*"))

    def count(self, table):
        with self.stores.connect() as database:
            return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    def content(self):
        files = (path for path in self.folder.rglob("*") if path.is_file())
        return {path: path.read_bytes() for path in files if path.name != lock.GATEWAY_LOCK}


@pytest.fixture
def mover(stores, tmp_path):
    return Mover(stores, tmp_path)


@pytest.mark.parametrize("format", ["format-1", "format-2"])
def test_gateways_serve_all_that_a_folder_of_any_release_held(mover, stores, format):
    mover.take(format)
    before = mover.content()
    said = mover.shell(*MOVE).stdout
    assert "Moved 3 conversations" in said and "Sound." in said
    assert mover.content() == before
    with closing(sqlite3.connect(mover.folder / "record.db")) as source:
        for table in ("events", "reads", "files", "idempotency_keys", "facets"):
            assert source.execute(f"SELECT count(*) FROM {table}").fetchone() == (
                mover.count(table),
            )
        assert stores.stored() == {row[0] for row in source.execute("SELECT sha256 FROM files")}

    notebook = (FIXTURES / format / "sample.ipynb").read_bytes()
    settings = {"signing_key": stores.signing_key, "profiles": {"default": {"pool": 0}}}
    with RunningGateway(replicas=stores.replicas(public_keys=mover.keys), **settings) as gateway:
        http = gateway.client((FIXTURES / format / "token.txt").read_text().strip())
        assert http.get("/v1/conversations/sample/notebook").json() == json.loads(notebook)
        assert http.get("/v1/conversations/sample/artifacts/exceptions.csv").content == s.EXCEPTIONS
        (still_open,) = http.get("/v1/conversations?status=open").json()["conversations"]
        cell = {"code": "total, open('total.txt').read()", "recover": format == "format-1"}
        result = http.post(f"/v1/conversations/{still_open['id']}/cells", json=cell).json()
        variables = "replayed" if format == "format-1" else "restored"
        assert (result["value"], result["variables"]) == ("(25.5, '25.5')", variables), result
        gateway.call(gateway.server.gateway.record.purge("sample"))

    assert "An earlier run moved" in mover.shell(*MOVE).stdout
    assert "2 conversations" in mover.shell(*CHECK).stdout, "a purge was undone"


def test_an_interrupted_move_shows_nothing_and_can_be_run_again(mover, stores):
    mover.take("format-2")
    Tokens(mover.folder, stores.replicas()).close()  # makes the tables
    with stores.connect() as database:
        database.execute("ALTER TABLE tokens ADD CONSTRAINT breaks CHECK (false)")  # the last step
        mover.shell(*MOVE, code=3)
        database.execute("ALTER TABLE tokens DROP CONSTRAINT breaks")
    sent = stores.s3.keys(stores.name)
    assert sent and mover.count("events") == mover.count("conversations") == 0
    assert "Moved 3 conversations" in mover.shell(*MOVE).stdout
    assert (stores.s3.keys(stores.name), mover.count("holds")) == (sent, 0)


async def test_embedded_records_go_too_and_usage_adds_up(mover, stores):
    mover.take("format-2")
    for number in (1, 2):
        record = Record(mover.folder / f"embedded/{number}", stores.signing_key)
        for name in (f"kept{number}", "purged"):
            await s.record_everything(record, name)
        await record.purge("purged")
        await record.close()
    assert "5 conversations" in mover.shell(*MOVE).stdout
    for query in ("sum(cells) FROM daily_usage", "sum(stored_bytes) FROM totals"):
        expected = 0
        for path in mover.folder.rglob("record.db"):
            with closing(sqlite3.connect(path)) as source:
                expected += source.execute(f"SELECT {query}").fetchone()[0]
        with stores.connect() as database:
            assert database.execute(f"SELECT {query}").fetchone()[0] == expected > 0


def test_a_folder_in_use_unsound_or_signed_by_another_key_is_refused(mover, stores):
    mover.take("format-2")
    with lock.locked(mover.folder):
        assert "Another gateway is using" in mover.shell(*MOVE, code=2).stderr
    (key,) = mover.keys
    mover.trust()
    assert Path(key).name in mover.shell(*MOVE, code=2).stderr
    mover.trust(key)
    next(stored_files(mover.folder / "files")).write_bytes(b"damaged")
    assert "is damaged" in mover.shell(*MOVE, code=2).stderr
    assert "no [replicas]" in mover.shell("move", "gateway", code=2).stderr
    assert "No gateway has ever used" in mover.shell(*CHECK, code=2).stderr
    assert not stores.stored()


def test_a_clash_is_refused_before_anything_is_copied(mover, stores):
    mover.take("format-2")
    with closing(Tokens(mover.folder, stores.replicas())) as tokens:
        tokens.create("AGENT", "other", ["agent"])
    assert "tokens named AGENT" in mover.shell(*MOVE, code=2).stderr
    assert not stores.stored()
    with stores.connect() as database:
        database.execute("DELETE FROM tokens")
    mover.shell(*MOVE)
    with closing(Tokens(mover.folder)) as tokens:
        tokens.create("later", "acme", ["agent"])
    assert "has changed since" in mover.shell(*MOVE, code=2).stderr


def test_check_finds_what_is_wrong_in_either_store(mover, stores):
    mover.take("format-2")
    mover.shell(*MOVE)
    damaged, missing, *_ = stores.s3.keys(stores.name)
    stores.s3.client.put_object(Bucket=stores.table["bucket"], Key=damaged, Body=b"damaged")
    stores.s3.client.delete_object(Bucket=stores.table["bucket"], Key=missing)
    with stores.connect() as database:
        database.execute("DELETE FROM events WHERE conversation = 'sample' AND seq = 2")
        database.execute("DELETE FROM heads WHERE conversation != 'sample'")
        database.execute("DELETE FROM conversations WHERE id != 'sample'")
    said = mover.shell(*CHECK, code=1).stdout
    for problem in ("is damaged:", "is missing:", "does not follow", "has no signed head"):
        assert problem in said
    with stores.s3.down():
        assert "S3 store" in mover.shell(*CHECK, code=3).stderr


def test_a_database_that_does_not_answer_is_named_without_its_password(mover):
    mover.trust(**{"replicas.database": mover.stores.table["database"].replace("@", "hunter2@")})
    said = mover.shell(*CHECK, code=3).stderr
    assert "password authentication failed" in said and "hunter2" not in said


def test_backup_says_what_to_use_instead(mover):
    assert "pg_dump" in mover.shell("backup", "copy", "--config", "replicas.toml", code=2).stderr
