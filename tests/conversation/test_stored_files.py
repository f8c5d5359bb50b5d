"""Stored files that the disk has damaged."""

import io
import os

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.events import ArtifactDownloaded
from tests.talks import Talk

ROWS = b"n\n" + b"".join(b"%04d\n" % n for n in range(1001))
COUNT = "len(open('/inputs/rows.csv').readlines()) - 1"


def cut(core, file):
    os.truncate(core.record.blobs.path(file.sha256), file.size // 2)


async def test_no_cell_reads_a_cut_input_and_any_upload_of_it_repairs_it(core, talk):
    cut(core, await talk.upload("rows.csv", ROWS))
    await talk.conversation.suspend()
    result = await talk.run(COUNT)
    assert result.status == "unavailable"
    assert "the input 'rows.csv' is damaged" in result.text
    async with await Talk.start(core) as other:
        added = await other.upload("other name.csv", ROWS)
    assert added.summary["rows"] == 1001
    assert await talk.value(COUNT) == "1001"


async def test_a_cut_artifact_is_not_downloaded_bundled_or_put_back(core, talk):
    [made] = (await talk.ok("open('made.txt', 'w').write('to be cut in two')")).artifacts
    cut(core, made)
    for use in (
        talk.download("made.txt"),
        core.record.write_bundle(talk.conversation.id, io.BytesIO()),
    ):
        with pytest.raises(Unavailable, match=r"the artifact 'made\.txt' is damaged"):
            await use
    assert not await talk.events(ArtifactDownloaded)
    await talk.conversation.suspend()
    assert "the artifact 'made.txt' is damaged" in (await talk.run("1")).text
    await talk.upload("again.txt", b"to be cut in two")
    assert await talk.value("open('made.txt').read()") == "'to be cut in two'"
    await talk.ok("import os; os.remove('made.txt')")
