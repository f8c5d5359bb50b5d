import asyncio
import threading

import pytest

from kernelgateway.background import Chore
from kernelgateway.errors import Unavailable


@pytest.mark.parametrize("in_thread", [False, True])
async def test_a_chore_outlives_any_error_and_logs_an_outage_once(in_thread, caplog):
    outage = Unavailable("down", "It is down.")
    errors, done = [KeyError("bug"), outage, outage, None, outage], threading.Event()

    def work():
        if not errors:
            done.set()
        elif error := errors.pop(0):
            raise error

    if in_thread:
        Chore("sweep").repeat_in_thread(work, 0, done).join(60)
    else:
        task = Chore("sweep").repeat(lambda: asyncio.to_thread(work), 0)
        await asyncio.to_thread(done.wait, 60)
        task.cancel()
    assert [(each.message, bool(each.exc_info)) for each in caplog.records] == [
        ("Could not sweep: 'bug'", True),
        *[("Could not sweep: It is down.", False)] * 2,
    ]
