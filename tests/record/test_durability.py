"""Crashes, full disks, edited databases and changed keys."""

import asyncio
import io
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.evidence import chain
from kernelgateway.evidence.keys import Keys
from kernelgateway.evidence.verify import VerificationError, verify
from kernelgateway.gateway.open_conversations import clear_up_after_a_kill
from kernelgateway.record import notebook_files
from kernelgateway.record.record import Record
from tests.components import missing
from tests.evidence import sample as s

ROOT = Path(__file__).parents[2]
PRELUDE = """
import asyncio, os, sys
from pathlib import Path
from kernelgateway.record.record import Record
from kernelgateway.errors import Unavailable
from tests.evidence import sample as s
folder = Path(sys.argv[1])
run = asyncio.new_event_loop().run_until_complete
record = Record(folder / "data")
run(record.append("c", s.started(), *s.ran(1)))
"""
FILL = """
try:
    with open(folder / "filler", "wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
except OSError:
    pass
try:
    run(record.append("c", s.submitted(2)))
except Unavailable as refusal:
    print(refusal.message)
print(len(run(record.entries("c"))))
(folder / "filler").unlink()
run(record.append("c", *s.ran(3)))
sys.stdout.write(run(record.notebook("c")).decode())
"""


def kept(folder, conversation="c"):
    return next(folder.glob(f"notebooks/*/{conversation}.ipynb"), None)


async def appears(folder):
    async with asyncio.timeout(20):
        while not (path := kept(folder)):
            await asyncio.sleep(0.02)
    return path.read_bytes()


async def test_a_kill_loses_nothing_and_the_next_start_writes_the_notebook(tmp_path, folder):
    program = PRELUDE + 'run(record.append("c", s.submitted(2))); os.kill(os.getpid(), 9)'
    assert subprocess.run([sys.executable, "-c", program, tmp_path], cwd=ROOT).returncode == -9
    assert not kept(folder)
    record = Record(folder)
    assert await record.unfinished() == [("c", s.cell_id(2))]
    assert len(verify(await appears(folder), keys=[record.public_key_pem]).entries) == 5
    await record.close()


def test_a_full_disk_is_named_and_the_chain_goes_on_afterwards(tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        missing("a small disk needs user and mount namespaces")
    script = 'mount -t tmpfs -o size=2m tmpfs "$2" && exec "$0" -c "$1" "$2"'
    command = [*private, "sh", "-c", script, sys.executable, PRELUDE + FILL, tmp_path]
    refusal, length, notebook = subprocess.check_output(command, cwd=ROOT).split(b"\n", 2)
    assert (refusal, length) == (b"The record cannot be written: the disk is full.", b"4")
    events = [entry.event for entry in verify(notebook, keys=[]).entries]
    assert events == [s.started(), *s.ran(1), *s.ran(3)]


async def test_the_notebook_file_is_current_at_the_end_and_at_close(record, folder):
    await record.append("c", s.started(), *s.ran(1), s.ended())
    assert kept(folder).read_bytes() == await record.notebook("c")
    await record.append("c", s.downloaded())
    await record.append("open", s.started())
    expected = [await record.notebook(name) for name in ("c", "open")]
    await record.close()
    assert [kept(folder, name).read_bytes() for name in ("c", "open")] == expected


async def test_the_notebook_file_follows_once_a_conversation_is_quiet(record, folder, monkeypatch):
    monkeypatch.setattr(notebook_files, "_QUIET_SECONDS", 0)
    await record.append("c", s.started())
    assert await appears(folder) == await record.notebook("c")


def edit(folder, statement, *values):
    with closing(sqlite3.connect(folder / "record.db")) as database, database:
        return database.execute(statement, values).fetchall()


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE events SET body = replace(body, 'pass', 'evil')",
        "UPDATE events SET body = replace(body, '\"ok\"', '\"error\"')",
        "UPDATE events SET body = 'junk' WHERE seq = 2",
        "DELETE FROM events WHERE seq = 3",
        "DELETE FROM events WHERE seq = 4",
        "UPDATE heads SET length = 3",
        "UPDATE heads SET key = 'junk'",
    ],
)
async def test_an_edited_database_gives_no_notebook(record, folder, statement):
    await record.append("c", s.started(), *s.ran(1))
    edit(folder, statement)
    for read in (record.notebook, record.entries, lambda id: record.write_bundle(id, io.BytesIO())):
        with pytest.raises(Unavailable, match="altered"):
            await read("c")


@pytest.mark.parametrize(
    "damage",
    ["DELETE FROM events", "UPDATE events SET body = 'junk'", "UPDATE events SET body = '[]'"],
)
async def test_a_damaged_waiting_cell_hides_no_other_from_an_approver(record, folder, damage):
    for name in ("damaged", "sound"):
        await record.append(name, s.started(), s.submitted(1, "risky()"), s.held(1))
    edit(folder, f"{damage} WHERE conversation = 'damaged' AND seq = 2")
    assert [each.conversation for each in await record.pending_approvals(None)] == ["sound"]
    with pytest.raises(Unavailable, match="altered"):
        await record.entries("damaged")


@pytest.mark.parametrize("signed_again", [False, True])
async def test_a_rebuilt_chain_is_not_signed(record, folder, tmp_path, signed_again):
    await record.append("c", s.started())
    [(body,)] = edit(folder, "SELECT body FROM events")
    forged = body.replace(b"model-1", b"model-2")
    edit(folder, "UPDATE events SET body = ?", forged)
    edit(folder, "UPDATE heads SET hash = ?", s.sha(forged))
    if signed_again:
        seal = Keys(tmp_path, None).seal(chain.Head("c", 1, s.sha(forged), False))
        edit(folder, "UPDATE heads SET key = ?, signature = ?", seal.key, seal.signature)
    for attempt in (record.append("c", s.ended()), record.notebook("c")):
        with pytest.raises(Unavailable, match="not one that this gateway signed"):
            await attempt


async def test_after_a_change_of_key_each_notebook_has_the_key_of_its_last_event(record, folder):
    await record.append("old", s.started(), s.ended())
    await record.append("open", s.started())
    before = await record.notebook("old")
    await record.close()
    (folder / "signing-key.pem").unlink()
    rotated = Record(folder)
    await rotated.append("open", s.ended())
    old, new = await rotated.notebook("old"), await rotated.notebook("open")
    await rotated.close()
    assert old == before
    assert verify(new, keys=[rotated.public_key_pem]).trusted
    with pytest.raises(VerificationError, match="not trusted"):
        verify(old, keys=[rotated.public_key_pem])
    both = [path.read_bytes() for path in (folder / "public-keys").iterdir()]
    assert len({verify(notebook, keys=both).key_fingerprint for notebook in (old, new)}) == 2


@pytest.mark.parametrize("damage", ["DELETE FROM events", "UPDATE events SET body = 'junk'"])
async def test_a_record_without_its_start_is_refused_and_holds_up_no_gateway(
    record, folder, damage
):
    await record.append("c", s.started(), s.submitted(1))
    edit(folder, f"{damage} WHERE seq = 1")
    async with asyncio.timeout(20):
        with pytest.raises(Unavailable, match="first entry cannot be read"):
            await record.history("c")
        await clear_up_after_a_kill(record)
