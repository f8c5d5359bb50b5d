import contextlib
from hashlib import sha256

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.evidence.verify import verify
from tests.talks import eventually

# More than the room that a database keeps inside its pages.
BULK = "x" * 30_000


@contextlib.contextmanager
def full(core):
    """SQLite's own cap on its size gives the same error as a full disk."""

    def cap(pages):
        core.record._store.submit(
            lambda database: database.execute(f"PRAGMA max_page_count={pages}").fetchall()
        ).result()

    cap(1)
    try:
        yield
    finally:
        cap(1 << 30)


async def test_code_that_cannot_be_recorded_does_not_run(core, talk):
    with full(core):
        result = await talk.run(f"ran = {BULK!r}")
    assert (result.status, result.variables) == ("unavailable", "kept")
    assert "did not run" in result.text
    assert "the disk is full" in result.text
    assert await talk.value("'ran' in globals()") == "False"


async def test_a_result_that_cannot_be_recorded_is_not_given(core, talk):
    code = f"open('new', 'w').close(); print('x' * {len(BULK)})"
    with contextlib.ExitStack() as filled:
        # The disk fills when the cell's output arrives.
        result = await talk.run(code, listener=lambda _: filled.enter_context(full(core)))
    assert (result.status, result.variables, result.stdout) == ("unavailable", "lost", "")
    await talk.ok("1")
    assert await talk.conversation.result(result.id) == result
    assert verify(await core.record.notebook(talk.conversation.id), keys=[]).entries


async def test_an_upload_that_cannot_be_recorded_is_not_there(core, talk):
    columns = ",".join(f"{'long name ' * 8}{number}" for number in range(200))
    table = f"{columns}\n{'1,' * 199}1\n".encode()
    with full(core), pytest.raises(Unavailable, match="the disk is full"):
        await talk.upload("wide.csv", table)
    assert await talk.value("import os; os.listdir('/inputs')") == "[]"
    await eventually(lambda: not core.record.blobs.path(sha256(table).hexdigest()).exists())
