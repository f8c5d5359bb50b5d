"""The lock that lets one gateway at a time run conversations in a folder."""

from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from kernelgateway.errors import Conflict

GATEWAY_LOCK = "gateway.lock"


def locked(folder: Path) -> AbstractContextManager[object]:
    lock = filelock.FileLock(folder / GATEWAY_LOCK, timeout=0, mode=0o600, thread_local=False)
    try:
        return lock.acquire()
    except filelock.Timeout:
        message = f"Another gateway is using the data folder {folder}."
        raise Conflict("data_folder_in_use", message) from None
