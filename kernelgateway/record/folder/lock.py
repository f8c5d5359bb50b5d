"""The lock that lets one gateway at a time run conversations in a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from kernelgateway.errors import Conflict

GATEWAY_LOCK = "gateway.lock"


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    lock = filelock.FileLock(folder / GATEWAY_LOCK, timeout=0, mode=0o600, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        message = f"Another gateway is using the data folder {folder}."
        raise Conflict("data_folder_in_use", message) from None
    try:
        yield
    finally:
        lock.release()
