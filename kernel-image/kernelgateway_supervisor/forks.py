"""Answers the forks that a kernel attempts, through seccomp's user notification."""

import contextlib
import errno
import fcntl
import os
import select
import struct

_RECEIVE, _SEND = 0xC0502100, 0xC0182101
# seccomp_notif, of which we read the id and the call's first argument; and seccomp_notif_resp.
_REQUEST = struct.Struct("Q24xQ40x")
_ANSWER = struct.Struct("QqiI")
_CONTINUE = 1
# What libc's fork passes to clone. These flags share nothing with the child.
_PLAIN_FORK = 0x01200011


class ForkGate:
    """A process that forks waits until `answer` is called."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def fileno(self) -> int:
        return self._descriptor

    def __del__(self) -> None:
        """A kernel and its copy share one gate, so it closes when neither needs it."""
        os.close(self._descriptor)

    def answer(self, *, allow: bool = False) -> bool:
        """Answers one waiting fork, if there is one. Tells whether it was let through."""
        if not any(events & select.POLLIN for _, events in self._poll.poll(0)):
            return False
        with contextlib.suppress(OSError):  # a signal took the caller out of its wait
            request = bytearray(_REQUEST.size)
            fcntl.ioctl(self._descriptor, _RECEIVE, request)
            id, flags = _REQUEST.unpack(request)
            if allow and flags == _PLAIN_FORK:
                with contextlib.suppress(OSError):  # Linux before 5.5 can only refuse
                    fcntl.ioctl(self._descriptor, _SEND, _ANSWER.pack(id, 0, 0, _CONTINUE))
                    return True
            fcntl.ioctl(self._descriptor, _SEND, _ANSWER.pack(id, 0, -errno.EPERM, 0))
        return False
