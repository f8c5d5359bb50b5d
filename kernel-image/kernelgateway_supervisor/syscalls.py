"""The system-call filters, as data.

Every process in a sandbox is under the allow-list. The kernel and all that it starts are also
under the refusals, which protect pid 1 and the pause between cells. libseccomp adds the check of
the architecture, and kills a caller that uses another one.

Left out of the allow-list on purpose: both mount APIs, unshare and setns, io_uring, bpf, perf,
userfaultfd, keyrings, ptrace, process_vm_*, pidfds, splice, fanotify, System V and
POSIX message IPC, memfd (memory that no watchdog sees), timer_create (a timer can wake a stopped
process), every change of user or capability, and everything that administers a machine.
"""

import ctypes.util
import errno
import os
import signal
import socket
from dataclasses import dataclass
from unittest import mock

from kernelgateway_runtime import linux

# pyseccomp looks for its libraries by running ldconfig, and the image has no programs.
with mock.patch.object(
    ctypes.util, "find_library", {"c": "libc.so.6", "seccomp": "libseccomp.so.2"}.get
):
    import pyseccomp

_ALLOWED = {
    "descriptors": """read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek
        close close_range dup dup2 dup3 pipe pipe2 fcntl flock ioctl sendfile copy_file_range
        fsync fdatasync fadvise64 readahead fallocate ftruncate""",
    "files": """open openat creat stat lstat fstat newfstatat statx statfs fstatfs access faccessat
        faccessat2 getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat
        rename renameat renameat2 link linkat symlink symlinkat readlink readlinkat mknod mknodat
        truncate chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat umask utime utimes
        utimensat getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr""",
    "watching inputs, for pid 1 alone": "inotify_init1 inotify_add_watch",
    "memory": "brk mmap munmap mremap mprotect madvise msync mincore membarrier",
    "waiting": """poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait
        epoll_pwait epoll_pwait2 eventfd eventfd2 futex nanosleep clock_nanosleep pause
        sched_yield restart_syscall""",
    "time": "time times gettimeofday clock_gettime clock_getres alarm getitimer setitimer",
    "signals": """rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend
        rt_sigtimedwait sigaltstack kill tkill tgkill""",
    "threads and processes": """fork vfork execve execveat exit exit_group wait4 waitid setsid
        setpgid set_tid_address set_robust_list rseq arch_prctl prctl seccomp""",
    "asking about itself": """getpid getppid gettid getuid geteuid getgid getegid getresuid
        getresgid getgroups getpgid getpgrp getsid getrusage getrlimit getpriority getcpu capget
        sched_getaffinity sched_getparam sched_getscheduler sched_get_priority_max
        sched_get_priority_min uname sysinfo getrandom""",
    "limiting itself": """setrlimit prlimit64 setpriority sched_setaffinity sched_setscheduler
        sched_setparam""",
    "Unix sockets, which ZeroMQ and asyncio need": """bind listen accept accept4 connect shutdown
        sendto sendmsg recvfrom recvmsg getsockname getpeername getsockopt setsockopt""",
}

# A condition is (argument, mask, value). The kernel reads most arguments as 32 bits.
Condition = tuple[int, int, int]
Rule = tuple[str, *tuple[Condition, ...]]
_INT = 0xFFFFFFFF
_NEGATIVE = 0x80000000
_PR_SET_PDEATHSIG = 1
_ASK_PID_1 = 0x7FC00000  # SECCOMP_RET_USER_NOTIF
_API_WITH_LISTENERS = 5

_ALLOWED_IF: list[Rule] = [
    ("socket", (0, _INT, socket.AF_UNIX)),
    ("socketpair", (0, _INT, socket.AF_UNIX)),
    ("clone", (0, linux.CLONE_ALL_NAMESPACES, 0)),
]

# Refused with the error on which programs take another way, where EPERM would make them fail.
_MISSING: dict[int, list[Rule]] = {
    errno.ENOSYS: [("clone3",)],  # a filter cannot read its flags, and libc falls back to clone
    errno.EINVAL: [("splice",)],  # grep and cat
    errno.ENOTSUP: [("setxattr",), ("lsetxattr",), ("fsetxattr",)],  # cp, mv and sed
}

_AIMED = (
    "kill",
    "tkill",
    "tgkill",
    "prlimit64",
    "sched_setaffinity",
    "sched_setscheduler",
    "sched_setparam",
)
_REFUSED: dict[str, list[Rule]] = {
    "aimed at pid 1": [
        *((name, (0, _INT, 1)) for name in _AIMED),
        ("setpriority", (1, _INT, 1)),
    ],
    "aimed at a group or a user, which can include pid 1": [
        ("kill", (0, _INT, 0)),
        ("kill", (0, _NEGATIVE, _NEGATIVE)),
        ("setpriority", (0, _INT, os.PRIO_PGRP)),
        ("setpriority", (0, _INT, os.PRIO_USER)),
    ],
    "signals sent later, on I/O: F_SETOWN, F_SETSIG, F_SETOWN_EX, FIOSETOWN, SIOCSPGRP": [
        *(("fcntl", (1, _INT, command)) for command in (8, 10, 15)),
        *(("ioctl", (1, _INT, request)) for request in (0x8901, 0x8902)),
    ],
    "making pid 1 wait to open a file: F_SETLEASE": [("fcntl", (1, _INT, 1024))],
    "a listener of its own, which would answer in pid 1's place": [("seccomp",)],
    "using up the inotify instances of all sandboxes": [("inotify_init1",), ("inotify_add_watch",)],
    "typing into a terminal: TIOCSTI, TIOCLINUX": [
        ("ioctl", (1, _INT, request)) for request in (0x5412, 0x541C)
    ],
}

_PROCESSES: list[Rule] = [
    ("fork",),
    ("vfork",),
    ("execve",),
    ("execveat",),
    # These would wake the paused copy, and so give a cell a second process.
    ("kill", (1, _INT, signal.SIGCONT)),
    ("tkill", (1, _INT, signal.SIGCONT)),
    ("tgkill", (2, _INT, signal.SIGCONT)),
    ("prctl", (0, _INT, _PR_SET_PDEATHSIG), (1, _INT, signal.SIGCONT)),
]
_FORK: Rule = ("clone", (0, linux.CLONE_THREAD, 0))


@dataclass(frozen=True)
class Filters:
    sandbox: bytes
    kernel: bytes
    # The same, but pid 1 decides on each fork. It lets through only that of a paused copy.
    kernel_with_copy: bytes
    kernel_with_processes: bytes


def compile_filters() -> Filters:
    # Without this, libseccomp refuses to compile a filter that the running kernel cannot load.
    # gVisor's cannot load `kernel_with_copy`.
    pyseccomp.set_api(_API_WITH_LISTENERS)
    deny = pyseccomp.ERRNO(errno.EPERM)
    allowed: list[Rule] = [(name,) for names in _ALLOWED.values() for name in names.split()]
    refused = [rule for rules in _REFUSED.values() for rule in rules]
    missing = {pyseccomp.ERRNO(number): rules for number, rules in _MISSING.items()}
    return Filters(
        _compile(deny, {pyseccomp.ALLOW: allowed + _ALLOWED_IF, **missing}),
        _compile(pyseccomp.ALLOW, {deny: [*refused, *_PROCESSES, _FORK]}),
        _compile(pyseccomp.ALLOW, {deny: refused + _PROCESSES, _ASK_PID_1: [_FORK]}),
        _compile(pyseccomp.ALLOW, {deny: refused}),
    )


def _compile(default: int, actions: dict[int, list[Rule]]) -> bytes:
    table = pyseccomp.SyscallFilter(default)
    for action, rules in actions.items():
        for name, *conditions in rules:
            # A call that this architecture lacks has a negative number.
            if (number := pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name)) >= 0:
                arguments = [pyseccomp.Arg(i, pyseccomp.MASKED_EQ, m, v) for i, m, v in conditions]
                table.add_rule(action, number, *arguments)
    readable, writable = os.pipe()
    with open(readable, "rb") as source:
        with open(writable, "wb") as sink:
            table.export_bpf(sink)
        return source.read()
