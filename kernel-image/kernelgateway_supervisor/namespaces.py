"""How the `local` backend isolates: first the template's view of the host, then each sandbox.

Both are one straight sequence. A step that fails ends the process, so that no sandbox runs with
less isolation.
"""

import os
import resource
import socket
from pathlib import Path
from typing import Any

from kernelgateway_runtime import linux
from kernelgateway_runtime.linux import MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY

_DEVICES = ("null", "zero", "full", "random", "urandom")
_INERT = MS_NOSUID | MS_NODEV | MS_NOEXEC
_AT_THE_FORK = linux.CLONE_NEWUSER | linux.CLONE_NEWPID
# What the template keeps for building sandboxes. No sandbox sees it.
_IMAGE, _INPUTS = "/.host/image", "/.host/inputs"


def enter_image(root: str, inputs: str, uid: int) -> None:
    """Leave the host's files behind, and become an unprivileged user."""
    _take_own_mounts(uid)
    _bind_read_only(root, root)
    linux.mount("tmpfs", f"{root}/.host", "tmpfs", _INERT, "size=64k,nr_inodes=8,mode=755")
    for source, target in ((root, _IMAGE), (inputs, _INPUTS)):
        os.mkdir(root + target)
        _bind_read_only(source, root + target)
    # Linux mounts a fresh /proc only for a process that can already see a whole one.
    linux.mount("/proc", f"{root}/proc", flags=MS_BIND | linux.MS_REC)
    linux.mount("tmpfs", f"{root}/tmp", "tmpfs", _INERT, "size=16m,nr_inodes=256")
    _make_dev(root)
    linux.pivot_into(root)
    if os.geteuid() == 0:
        _give_up_root(uid)


def probe(uid: int) -> int:
    """Takes the steps that a host may forbid, without an image. Gives an exit code."""
    _take_own_mounts(uid)
    if os.geteuid() == 0:
        _give_up_root(uid)
    pid, _ = fork_pid_1()
    if pid:
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    _take_own_namespaces(uid)
    _mount_proc("/proc")
    return 0


def fork_pid_1() -> tuple[int, int]:
    return linux.fork_into(_AT_THE_FORK)


def build_sandbox(request: dict[str, Any], uid: int) -> None:
    """In the child of `fork_pid_1`, once it is in its cgroup. `uid` is the template's."""
    _take_own_namespaces(uid)
    root = _IMAGE
    # The template's mounts came over locked, and only a mount of our own can become the root.
    _bind_read_only(root, root)
    _bind_read_only(f"{_INPUTS}/{request['id']}", f"{root}/inputs", MS_NOEXEC)
    if request["shared"]:
        _bind_read_only(f"{_INPUTS}/{request['shared']}", f"{root}/shared", MS_NOEXEC)
    for name in ("outputs", "tmp"):
        options = f"size={request[f'{name}_bytes']},nr_inodes={request['inodes']},mode=700"
        linux.mount("tmpfs", f"{root}/{name}", "tmpfs", _INERT, options)
    _make_dev(root)
    _mount_proc(f"{root}/proc")
    # /proc/sys answers for the reader's own user namespace.
    Path("/proc/sys/user/max_user_namespaces").write_text("0")
    last_capability = int(Path("/proc/sys/kernel/cap_last_cap").read_text())
    linux.pivot_into(root)

    socket.sethostname("sandbox")
    os.setsid()
    for name, value in request["rlimits"].items():
        resource.setrlimit(getattr(resource, name), (value, value))
    # A fork keeps every capability that the new user namespace gave.
    linux.drop_capabilities(last_capability)


def _take_own_mounts(uid: int) -> None:
    if os.geteuid() == 0:
        linux.unshare(linux.CLONE_NEWNS)
    else:
        outside = os.geteuid(), os.getegid()
        linux.unshare(linux.CLONE_NEWUSER | linux.CLONE_NEWNS)
        _map_user(uid, *outside)
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_PRIVATE)


def _give_up_root(uid: int) -> None:
    """Become `uid`, with no capability over anything of the host's.

    Ubuntu's AppArmor lets only a process with CAP_SYS_ADMIN make a usable user namespace. So this
    makes one while it still has root's capabilities, and keeps CAP_SYS_ADMIN in there, for making
    those of the sandboxes. That namespace owns nothing, not even this process's mounts.
    """
    linux.keep_capabilities_across_setuid()
    os.setgroups([])
    os.setresgid(uid, uid, uid)
    os.setresuid(uid, uid, uid)
    linux.unshare(linux.CLONE_NEWUSER)
    linux.set_dumpable(True)  # the change of user made root the owner of /proc/self
    _map_user(uid, uid, uid)
    linux.keep_only_sys_admin_across_exec()


def _take_own_namespaces(uid: int) -> None:
    _map_user(uid, uid, uid)
    linux.unshare(linux.CLONE_ALL_NAMESPACES & ~_AT_THE_FORK)


def _mount_proc(target: str) -> None:
    """With subset=pid there is nothing of the host in it to mask."""
    linux.mount("proc", target, "proc", _INERT, "subset=pid")


def _map_user(inner: int, uid: int, gid: int) -> None:
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{inner} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{inner} {gid} 1")


def _bind_read_only(source: str, target: str, flags: int = 0) -> None:
    """A bind ignores its flags, and a remount must keep those that the source has locked."""
    linux.mount(source, target, flags=MS_BIND)
    locked = os.statvfs(target).f_flag & MS_NOEXEC
    flags |= locked | MS_BIND | linux.MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV
    linux.mount("", target, flags=flags)


def _make_dev(root: str) -> None:
    dev = f"{root}/dev"
    linux.mount("tmpfs", dev, "tmpfs", _INERT, "size=4k,nr_inodes=16,mode=755")
    for name in _DEVICES:
        Path(dev, name).touch()
        linux.mount(f"/dev/{name}", f"{dev}/{name}", flags=MS_BIND)
    streams = {"stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}
    links = {"shm": "/tmp", "fd": "/proc/self/fd", **streams}
    for name, target in links.items():
        os.symlink(target, f"{dev}/{name}")
    linux.mount("", dev, flags=MS_BIND | linux.MS_REMOUNT | MS_RDONLY | _INERT)
