"""A database that has lost its rows, and a gateway that is killed while it deletes."""

import logging
import os
import shutil
import subprocess
import sys

import pytest

from kernelgateway.errors import Conflict, Unavailable
from kernelgateway.record.folder import inventory
from kernelgateway.record.folder.check_folder import check
from kernelgateway.record.record import Record
from tests.evidence import sample as s
from tests.evidence.test_format_1 import FIXTURES
from tests.record.test_durability import ROOT


def contents(folder):
    kept = (*folder.glob("files/??/*"), *folder.glob("notebooks/*/*"), *folder.glob("set-aside/*"))
    return {path.name: path.read_bytes() for path in kept}


@pytest.mark.parametrize("loss", ["deleted", "emptied", "earlier"])
@pytest.mark.parametrize("left", ["files", "notebooks", "record.commits"])
async def test_a_lost_database_refuses_the_start_and_deletes_nothing(folder, loss, left):
    await Record(folder).close()
    earlier = (folder / "record.db").read_bytes()
    record = Record(folder)
    await s.record_everything(record)
    await record.close()
    for name in {"files", "notebooks", "record.commits"} - {left}:
        (folder / name).rename(folder.parent / name)
    before = contents(folder)
    (folder / "record.db").unlink()
    if loss != "deleted":
        (folder / "record.db").write_bytes(earlier if loss == "earlier" else b"")

    sign = {"files": "3 stored files", "notebooks": "sample.ipynb"}.get(left, "lost its last")
    for _ in range(2):  # a refused start must not wipe out the signs
        with pytest.raises(Unavailable, match=f"does not start.*{sign}"):
            Record(folder)
    assert check(folder).problems
    assert inventory.accept_losses(folder)
    again = Record(folder)
    await again.expire(0)
    await again.close()
    assert contents(folder) == before
    assert not check(folder).problems


def as_if_killed(folder, target):
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("reserve", "*-shm"))
    return target


async def test_a_cut_log_is_noticed_even_if_it_held_only_cells(record, folder, tmp_path):
    await record.append("c", s.started())
    await record.append("c", *s.ran(1))
    whole, cut = as_if_killed(folder, tmp_path / "whole"), as_if_killed(folder, tmp_path / "cut")
    await Record(whole).close()
    log = cut / "record.db-wal"
    os.truncate(log, log.stat().st_size - 100)
    left = log.read_bytes()
    with pytest.raises(Unavailable, match="lost its last 1 commit"):
        Record(cut)
    assert log.read_bytes() == left


async def test_a_file_that_a_kill_kept_from_the_record_is_no_loss(record, folder, tmp_path):
    await s.record_everything(record)
    for content in (b"never recorded", s.INVOICES):
        await record.blobs.put(content, "sample")
    killed = as_if_killed(folder, tmp_path / "killed")
    assert not check(killed).problems
    await Record(killed).close()
    assert s.sha(b"never recorded") not in contents(killed)
    assert s.sha(s.INVOICES) in contents(killed)


async def test_files_that_format_1_left_behind_are_set_aside_with_a_warning(tmp_path, caplog):
    old = shutil.copytree(FIXTURES / "data", tmp_path / "old")
    stray = old / "files" / s.sha(b"stray")[:2] / s.sha(b"stray")
    stray.parent.mkdir(exist_ok=True)
    stray.write_bytes(b"stray")
    assert not check(old).problems
    for _ in range(2):
        await Record(old).close()
    assert (old / "set-aside" / stray.name).read_bytes() == b"stray"
    assert caplog.text.count("does not know 1 stored file") == 1


def test_losses_are_not_accepted_under_a_running_gateway(record, folder):
    with pytest.raises(Conflict, match="Another gateway"):
        inventory.accept_losses(folder)


KILLED_IN_A_PURGE = """
import asyncio, os, sys
from pathlib import Path
from kernelgateway.record.deletion import Deleter
from kernelgateway.record.record import Record
from tests.evidence import sample as s
run = asyncio.new_event_loop().run_until_complete
record = Record(Path(sys.argv[1]))
run(s.record_everything(record))
record._store.stopping.set()
Deleter.finish = lambda *_, **__: os.kill(os.getpid(), 9)
run(record.purge("sample"))
"""


async def test_the_next_start_finishes_a_purge_that_was_killed(folder):
    program = [sys.executable, "-c", KILLED_IN_A_PURGE, folder]
    assert subprocess.run(program, cwd=ROOT).returncode == -9
    assert len(contents(folder)) == 3
    assert not check(folder).problems
    record = Record(folder)
    try:
        assert not contents(folder)
        for path in folder.glob("record.db*"):
            assert b"duplicated()" not in path.read_bytes()
    finally:
        await record.close()


async def test_a_lost_signing_key_is_replaced_with_a_warning(folder, caplog):
    for _ in range(2):
        await Record(folder).close()
    assert not caplog.records
    (folder / "signing-key.pem").unlink()
    await Record(folder).close()
    [warning] = caplog.records
    assert warning.levelno == logging.WARNING
    assert "signing-key.pem was missing" in warning.message
