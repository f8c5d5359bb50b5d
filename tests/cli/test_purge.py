"""`purge`, and what else treats a data folder with its embedded gateways as one record."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
import zipfile

import pytest

import kernelgateway
from kernelgateway.client import Conflict, Forbidden, Invalid, NotFound
from kernelgateway.events import Parent
from kernelgateway.evidence.verify import verify
from kernelgateway.record.folder.check_folder import check
from kernelgateway.record.record import Record
from tests.evidence import sample as s
from tests.evidence.test_format_1 import FIXTURES
from tests.gateways import RunningGateway
from tests.talks import eventually

COPY = "import shutil; _ = shutil.copy('/inputs/a.txt', 'b.txt')"


def holders(folder, text):
    """The files that contain the text, wherever they are."""
    found = []
    for path in folder.rglob("*"):
        try:
            if path.name != "reserve" and path.is_file() and text in path.read_bytes():
                found.append(path)
        except FileNotFoundError:
            pass
    return found


async def record_in(top, part, *conversations):
    """Each conversation is its id, and the fields of its start. It uploads its own id."""
    await Record(top).close()
    record = Record(top / part, top / "signing-key.pem")
    for id, fields in conversations:
        await record.blobs.put(content := f"secret of {id}.".encode(), id)
        started = s.started(**{"tenant": "default"} | fields)
        await record.append(id, started, s.uploaded(content=content))
    await record.close()


def fork_of(conversation):
    parent = Parent(conversation=conversation, relation="fork", head=64 * "0")
    return {"parent": parent, "application": "reviewer"}


@pytest.fixture
async def folder(shell):
    top, ana = shell.data_dir, {"user": "ana"}
    await record_in(top, "embedded/1", ("one", ana), ("bobs", {"user": "bob"}))
    await record_in(top, "embedded/1/embedded/1", ("nested", ana))
    forks = ("fork", fork_of("one")), ("again", fork_of("fork")), ("bobs-fork", fork_of("bobs"))
    await record_in(top, ".", ("served", ana), ("acmes", ana | {"tenant": "acme"}), *forks)
    return top


def listed(done):
    return {line.split()[0] for line in done.stdout.splitlines()[1:-1]}


def test_a_users_purge_takes_their_forks_and_every_embedded_folder(shell, folder):
    hers = {"one", "nested", "served", "fork", "again"}
    tried = shell("purge", "--user", "ana", "--dry-run")
    assert listed(tried) == hers and "Would delete 5 conversations" in tried.stdout
    assert all(holders(folder, f"secret of {id}.".encode()) for id in hers)
    assert listed(shell("purge", "--user", "ana")) == hers
    for id in (*hers, "bobs", "bobs-fork", "acmes"):
        assert bool(holders(folder, f"secret of {id}.".encode())) == (id not in hers), id
    assert holders(folder / "embedded", b'"ana"') == []
    assert "Deleted 0 conversations of the tenant default" in shell("purge", "--user", "ana").stdout
    assert listed(shell("purge", "--user", "ana", "--tenant", "acme")) == {"acmes"}
    assert "Sound." in shell("check").stdout


async def test_a_fork_is_still_the_users_after_its_parent_was_purged(shell):
    forks = ("fork", fork_of("one")), ("again", fork_of("fork"))
    await record_in(shell.data_dir, ".", ("one", {"user": "ana"}), *forks)
    for id in ("one", "fork"):
        assert listed(shell("purge", id)) == {id}
    assert listed(shell("purge", "--user", "ana")) == {"again"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Name either"),
        (["one", "--user", "ana"], "Name either"),
        (["--user", ""], "Name either"),
        (["absent"], "no such conversation"),
        (["one", "--data-dir", "typo"], "no data folder"),
        (["one", "--tenant", "acme"], "--tenant goes only"),
    ],
)
async def test_an_unclear_purge_deletes_nothing(shell, arguments, cause):
    await record_in(shell.data_dir, ".", ("one", {"user": "ana"}))
    assert cause in shell("purge", *arguments, code=2).stderr
    assert holders(shell.data_dir, b"secret of one.")


async def test_a_folder_that_cannot_be_read_stops_a_users_purge_and_no_list(shell, folder, caplog):
    (folder / "embedded/1/record.db").write_bytes(b"junk" * 999)
    assert "embedded/1" in shell("purge", "--user", "ana", code=3).stderr
    record = Record(folder)
    assert len((await record.conversations("default")).conversations) == 5
    await record.close()
    assert "A part of the record is left out" in caplog.text


async def test_pages_and_usage_cover_every_folder_and_a_program_lists_its_own(shell, folder):
    record, program = Record(folder), Record(folder / "embedded/1", folder / "signing-key.pem")
    ids, cursor = [], None
    while cursor or not ids:
        page = await record.conversations("default", limit=2, cursor=cursor)
        ids, cursor = ids + [info.id for info in page.conversations], page.next
    assert ids == ["bobs-fork", "again", "fork", "served", "nested", "bobs", "one"]
    own = await program.conversations("default")
    assert [info.id for info in own.conversations] == ["bobs", "one"]
    hers = await program.conversations("default", user="ana", with_forks=True)
    assert len(hers.conversations) == 5
    [total] = await record.usage(["user"], tenant="default", user="ana")
    [own] = await program.usage(["user"], tenant="default", user="ana")
    assert total.stored_bytes > 2.5 * own.stored_bytes
    asked = ("--data-dir", folder, "--by", "user", "--tenant", "default", "--user", "ana", "--json")
    assert json.loads(shell("usage", *asked).stdout)[0]["stored_bytes"] == total.stored_bytes
    await asyncio.gather(record.close(), program.close())


async def test_retention_reaches_embedded_folders_and_a_programs_spares_the_served(folder):
    program = Record(folder / "embedded/2", folder / "signing-key.pem")
    assert await program.expire(1) == []
    assert set(await program.expire(0)) == {"one", "bobs", "nested"}
    await program.close()
    assert holders(folder / "embedded", b"secret of") == []
    assert holders(folder, b"secret of served.")


async def test_an_embedded_folder_of_an_earlier_release_is_listed_and_expires(shell):
    record = Record(shell.data_dir)
    inner = shutil.copytree(FIXTURES / "data", shell.data_dir / "embedded/1")
    [tenant] = {row.tenant for row in await record.usage(["tenant"])}
    found = (await record.conversations(tenant)).conversations
    assert len(found) == 3
    assert verify(await record.notebook(found[0].id), keys=[]).entries
    assert check(inner).problems == []
    assert len(await record.expire(-1)) == 3
    await record.close()
    assert not list(inner.glob("files/??/*"))


async def test_a_visitors_purge_spares_a_file_that_the_folders_gateway_is_storing(shell, folder):
    program = Record(folder / "embedded/1", folder / "signing-key.pem")
    await program.blobs.put(b"secret of one.", "bobs")
    await asyncio.to_thread(shell, "purge", "one")
    assert await program.blobs.read(s.sha(b"secret of one.")) == b"secret of one."
    program.release_files("bobs")
    await program.close()
    assert holders(folder, b"secret of one.") == []


async def test_a_download_by_a_gateway_with_another_key_does_not_stop_the_program(folder, tmp_path):
    program = Record(folder / "embedded/1", folder / "signing-key.pem")
    await Record(tmp_path / "other").close()
    served = Record(folder, tmp_path / "other/signing-key.pem")
    await served.append("one", s.downloaded())
    await program.append("one", s.ended())
    assert verify(await program.notebook("one"), keys=[program.public_key_pem]).ended
    await asyncio.gather(served.close(), program.close())


KILLED = """
import os, kernelgateway
chat = kernelgateway.connect(user="ana")
chat.upload(b"a live" + b" secret", "a.txt")
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_purge_takes_the_inputs_that_a_killed_program_left_in_its_sandbox(no_gateway, shell):
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -9
    assert holders(no_gateway / "embedded/1/sandboxes", b"a live secret")
    shell("purge", "--user", "ana", "--data-dir", no_gateway)
    assert holders(no_gateway, b"a live secret") == []


async def test_serve_reviews_and_purges_the_conversation_of_a_program_that_runs(no_gateway, shell):
    def scenario(served, operator, program):
        chat = program.start(key="chat", user="ana")
        chat.upload(b"a live secret", "a.txt")
        assert chat.run(COPY).ok
        [info] = operator.conversations()
        seen = operator.attach(info.id)
        assert seen.read("b.txt") == b"a live secret"
        path = f"/v1/conversations/{info.id}"
        notebook = served.http.get(f"{path}/notebook").content
        last = verify(notebook, keys=[operator.signing_key()]).entries[-1].event
        assert last.type == "artifact_downloaded"
        with zipfile.ZipFile(io.BytesIO(served.http.get(f"{path}/bundle").content)) as bundle:
            assert b"a live secret" in map(bundle.read, bundle.namelist())
        reads = served.http.get(f"{path}/reads").json()["reads"]
        assert "notebook" in [read["what"] for read in reads]
        for refused in (lambda: seen.run("1"), seen.end):
            with pytest.raises(Conflict, match="read, forked or purged"):
                refused()
        assert seen.fork().run("open('b.txt').read()").value == "'a live secret'"
        assert chat.run("1").ok
        variables = {"KERNELGATEWAY_URL": served.url, "KERNELGATEWAY_TOKEN": served.token}
        assert "Deleted 2 conversations at" in shell("purge", "--user", "ana", **variables).stdout
        with pytest.raises(NotFound):
            chat.run("1")
        assert program.start(key="chat", user="ana").inputs() == []

    with (
        RunningGateway(data_dir=no_gateway) as served,
        kernelgateway.Client(served.url, served.token) as operator,
        kernelgateway.Client() as program,
    ):
        assert program.data_dir == no_gateway / "embedded/1"
        await asyncio.to_thread(scenario, served, operator, program)
        await eventually(lambda: not holders(no_gateway, b"a live secret"))
    assert "Sound." in shell("check", "--data-dir", no_gateway).stdout


def test_the_sdk_purges_by_user_with_a_reviewers_fork_and_only_as_an_admin(gateway):
    def client(name, *roles):
        token = gateway.make_token(f"purge-{name}", roles, tenant="purge", application=name)
        return kernelgateway.Client(gateway.url, token)

    with (
        client("app", "agent", "admin") as app,
        client("other", "agent") as other,
        client("reviewer", "reviewer") as reviewer,
        app.start(user="1") as chat,
        other.start(user="1") as namesake,
    ):
        chat.upload(b"a secret of user 1", "a.txt")
        fork = reviewer.attach(chat.id).fork(inputs_only=True)
        with pytest.raises(Forbidden):
            namesake.purge()
        with pytest.raises(Invalid):
            app.purge()
        assert {info.id for info in app.purge(user="1", dry_run=True)} == {
            *(chat.id, fork.id, namesake.id)
        }
        assert [info.id for info in app.purge(user="1", own_application=True)] == [fork.id, chat.id]
        assert not gateway.files_named(s.sha(b"a secret of user 1"))
        assert [info.id for info in app.purge(namesake.id)] == [namesake.id]
        assert app.conversations() == []
