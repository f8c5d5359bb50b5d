"""The system calls that Python does not wrap. The supervisor makes no other ctypes call."""

import ctypes
import os
import platform
import signal

_CLONE_PIDFD = 0x1000
CLONE_THREAD = 0x10000
CLONE_NEWNS = 0x20000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
# Mount, cgroup, uts, ipc, user, pid and net.
CLONE_ALL_NAMESPACES = 0x7E020000

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_NOEXEC = 8
MS_REMOUNT = 32
MS_BIND = 1 << 12
MS_REC = 1 << 14
MS_PRIVATE = 1 << 18

_PR_SET_DUMPABLE = 4
_PR_GET_SECCOMP = 21
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_SECUREBITS = 28
_PR_SET_NO_NEW_PRIVS = 38
_PR_GET_NO_NEW_PRIVS = 39
_PR_CAP_AMBIENT = 47
_PR_CAP_AMBIENT_RAISE = 2
_SECBIT_NO_SETUID_FIXUP = 4
_CAP_SYS_ADMIN = 21
_SECCOMP_MODE_FILTER = 2
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_MNT_DETACH = 2
_UMOUNT_NOFOLLOW = 8
_MADV_COLLAPSE = 25
_CAPABILITY_VERSION_3 = 0x20080522
_SYS_CLONE = {"x86_64": 56, "aarch64": 220}
_SYS_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41}
_SYS_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434

_libc = ctypes.CDLL(None, use_errno=True)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _checked(result: int, step: str) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{step}: {os.strerror(number)}")
    return result


def _prctl(option: int, first: int = 0, second: int = 0) -> int:
    arguments = map(ctypes.c_ulong, (first, second, 0, 0))
    return _checked(_libc.prctl(option, *arguments), f"prctl {option}")


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags), "creating namespaces")


def fork_into(namespaces: int) -> tuple[int, int]:
    """Like `os.fork`, which would need a second fork to enter a new pid namespace.

    The parent gets the child's pid and a pidfd of it, and the child gets the pid 0. It runs no
    at-fork handlers, so the caller must have one thread.
    """
    pidfd = ctypes.c_int(-1)
    flags = namespaces | _CLONE_PIDFD | signal.SIGCHLD
    arguments = map(ctypes.c_ulong, (flags, 0, ctypes.addressof(pidfd), 0, 0))
    pid = _libc.syscall(_SYS_CLONE[platform.machine()], *arguments)
    return _checked(pid, "creating namespaces"), pidfd.value


def open_pidfd(pid: int) -> int:
    """A Python that was built for an old Linux, as conda's is, lacks this call and the next."""
    arguments = map(ctypes.c_ulong, (pid, 0))
    return _checked(_libc.syscall(_SYS_PIDFD_OPEN, *arguments), "opening a process")


def signal_by_pidfd(pidfd: int, number: int) -> None:
    arguments = map(ctypes.c_ulong, (pidfd, number, 0, 0))
    _checked(_libc.syscall(_SYS_PIDFD_SEND_SIGNAL, *arguments), "signalling a process")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = os.fsencode(source), os.fsencode(target)
    result = _libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), options.encode())
    _checked(result, f"mounting {target}")


def unmount(target: str) -> None:
    result = _libc.umount2(os.fsencode(target), _MNT_DETACH | _UMOUNT_NOFOLLOW)
    _checked(result, f"unmounting {target}")


def pivot_into(root: str) -> None:
    """Make `root` the root, and let go of the old one with everything mounted on it."""
    os.chdir(root)
    _checked(_libc.syscall(_SYS_PIVOT_ROOT[platform.machine()], b".", b"."), "pivot_root")
    _checked(_libc.umount2(b".", _MNT_DETACH), "detaching the old root")
    os.chdir("/")


def drop_capabilities(last: int) -> None:
    for capability in range(last + 1):
        _prctl(_PR_CAPBSET_DROP, capability)
    _set_capabilities(0)


def keep_capabilities_across_setuid() -> None:
    """Until this process enters a new user namespace."""
    _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)


def keep_only_sys_admin_across_exec() -> None:
    _set_capabilities(1 << _CAP_SYS_ADMIN)
    _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_SYS_ADMIN)


def _set_capabilities(mask: int) -> None:
    """Sets the effective, permitted and inheritable sets alike, to some of the first 32."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    sets = (ctypes.c_uint32 * 6)(mask, mask, mask)
    _checked(_libc.capset(header, sets), "dropping capabilities")


def set_dumpable(dumpable: bool) -> None:
    _prctl(_PR_SET_DUMPABLE, dumpable)


def load_filter(instructions: bytes) -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    program = _Program(len(instructions) // 8, instructions)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def load_filter_with_listener(instructions: bytes) -> int:
    """Gives the descriptor on which the filter's notifications arrive."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    program = _Program(len(instructions) // 8, instructions)
    values = _SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER, ctypes.addressof(program)
    result = _libc.syscall(_SYS_SECCOMP[platform.machine()], *map(ctypes.c_ulong, values))
    return _checked(result, "loading a filter with a listener")


def protect(address: int, size: int, rights: int) -> None:
    _checked(_libc.mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), rights), "mprotect")


def resident_pages(address: int, size: int) -> int:
    pages = ctypes.create_string_buffer(size // os.sysconf("SC_PAGE_SIZE"))
    _checked(_libc.mincore(ctypes.c_void_p(address), ctypes.c_size_t(size), pages), "mincore")
    return len(pages) - pages.raw.count(0)


def collapse_into_huge_pages(address: int, size: int) -> None:
    """Linux can since version 6.1."""
    result = _libc.madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), _MADV_COLLAPSE)
    _checked(result, "making huge pages")


def inotify_init() -> int:
    return _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC), "starting inotify")


def inotify_add_watch(inotify: int, path: bytes, events: int) -> int:
    return _checked(_libc.inotify_add_watch(inotify, path, events), "watching a folder")


def has_no_new_privileges() -> bool:
    return _prctl(_PR_GET_NO_NEW_PRIVS) == 1


def has_filter() -> bool:
    return _prctl(_PR_GET_SECCOMP) == _SECCOMP_MODE_FILTER


def exec_nothing() -> int:
    """The errno of an exec that cannot succeed: EPERM only when a filter refuses the call."""
    _libc.execve(None, None, None)
    return ctypes.get_errno()
