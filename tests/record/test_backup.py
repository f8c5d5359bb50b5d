"""A backup of a folder that changes while it is copied. tests/cli has the command itself."""

import asyncio

import pytest

from kernelgateway.record import deletion
from kernelgateway.record.folder import backup as backups
from kernelgateway.record.folder.backup import backup
from kernelgateway.record.folder.check_folder import check
from kernelgateway.record.record import Record
from tests.evidence import sample as s


async def converse(record, name):
    await record.blobs.put(name.encode(), name)
    await record.append(name, s.started(), s.uploaded(content=name.encode()), s.ended())


@pytest.mark.parametrize("moment", range(3))
async def test_a_backup_is_of_one_moment_whenever_a_purge_comes(
    record, folder, tmp_path, monkeypatch, moment
):
    # A purge would wait 5 s for the backup's snapshot, which here waits for the purge.
    monkeypatch.setattr(deletion, "_TRIES_TO_EMPTY_THE_LOG", 1)
    await converse(record, "c0")
    loop, copy, calls = asyncio.get_running_loop(), backups._copy_stored_files, []

    async def replace():
        await record.purge(f"c{len(calls) - 1}")
        await converse(record, f"c{len(calls)}")

    def disturbed(*about):
        """Each of the first passes finds that its one file has been purged, and another added."""
        calls.append(about)
        if len(calls) <= moment:
            asyncio.run_coroutine_threadsafe(replace(), loop).result()
        return copy(*about)

    monkeypatch.setattr(backups, "_copy_stored_files", disturbed)
    copied = await asyncio.to_thread(backup, folder, tmp_path / "copy")
    assert (copied.conversations, copied.files, copied.problems) == (1, 1, [])
    assert not check(tmp_path / "copy").problems
    restored, name = Record(tmp_path / "copy"), f"c{moment}"
    assert await restored.notebook(name) == await record.notebook(name)
    await restored.close()
    assert [path.stem for path in tmp_path.glob("copy/notebooks/*/*")] == [name]


async def test_check_and_backup_find_no_fault_beside_a_busy_record(record, folder, tmp_path):
    def look():
        for number in range(5):
            copy = tmp_path / str(number)
            assert check(folder).problems + backup(folder, copy).problems == []
            assert check(copy).problems == []

    looking, number = asyncio.create_task(asyncio.to_thread(look)), 0
    await converse(record, "c0")
    while not looking.done():
        number += 1
        await converse(record, f"c{number}")
        await record.purge(f"c{number - 1}")
    await looking
