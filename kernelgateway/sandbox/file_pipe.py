"""Offers a file through a named pipe, which a sandbox reads about as fast as the file itself.

Unlike a hard link, a pipe gives the sandbox no access to the file itself. Unlike a copy, it takes
no disk.
"""

import contextlib
import fcntl
import os
import select
import threading
from collections.abc import Iterator
from pathlib import Path

_PIPE_BYTES = 1 << 20
_POLL_MILLISECONDS = 50


@contextlib.contextmanager
def offered(sources: list[Path], pipe: Path) -> Iterator[None]:
    """The reader sees no end of the file, so it must know the size."""
    with contextlib.ExitStack() as stack:
        os.mkfifo(pipe)
        stack.callback(pipe.unlink, missing_ok=True)
        pipe.chmod(0o644)
        # For reading too, so that it opens without a reader, and outlives one.
        sink = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, sink)
        with contextlib.suppress(OSError):  # a user's pipes may be over their quota
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # The thread has a descriptor of its own, since it may outlive this block by a moment.
        over = threading.Event()
        threading.Thread(target=_feed, args=(sources, os.dup(sink), over), daemon=True).start()
        stack.callback(over.set)
        yield


def _feed(sources: list[Path], sink: int, over: threading.Event) -> None:
    room = select.poll()
    room.register(sink, select.POLLOUT)
    try:
        for source in sources:
            with source.open("rb", 0) as file:
                while not over.is_set():
                    try:
                        if not os.sendfile(sink, file.fileno(), None, _PIPE_BYTES):
                            break
                    except BlockingIOError:
                        room.poll(_POLL_MILLISECONDS)
    except OSError:
        pass  # the check of the file's hash finds the fault, or else the reader's time runs out
    finally:
        os.close(sink)
