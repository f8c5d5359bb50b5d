"""What a process can read about its own isolation. It sends no packet."""

import errno
import os
import re
import socket
import stat
from pathlib import Path
from typing import Any

from kernelgateway_runtime import linux

_OCTAL_ESCAPE = re.compile(r"\\([0-7]{3})")


def observe() -> dict[str, Any]:
    capabilities = 0
    for line in _lines("status"):
        if line.startswith("Cap"):
            capabilities |= int(line.split()[1], 16)
    return {
        "uid": os.geteuid(),
        "gid": os.getegid(),
        "capabilities": capabilities,
        "no_new_privileges": linux.has_no_new_privileges(),
        "seccomp": linux.has_filter(),
        "sockets_denied": all(map(_denied, (socket.AF_INET, socket.AF_INET6, socket.AF_PACKET))),
        "processes_denied": linux.exec_nothing() == errno.EPERM,
        "mounts": _mounts(),
        "interfaces": [line.split(":")[0].strip() for line in _lines("net/dev")[2:]],
        "routes": _routes(),
    }


def _lines(name: str) -> list[str]:
    return Path("/proc/self", name).read_text().splitlines()


def _denied(family: int) -> bool:
    try:
        socket.socket(family, socket.SOCK_DGRAM).close()
    except OSError as error:
        return error.errno == errno.EPERM
    return False


def _mounts() -> list[dict[str, Any]]:
    mounts = {}
    for line in _lines("mountinfo"):
        fields = line.split()
        path = _OCTAL_ESCAPE.sub(lambda escape: chr(int(escape[1], 8)), fields[4])
        mount = {
            "path": path,
            "type": fields[fields.index("-") + 1],
            "read_only": "ro" in fields[5].split(",") or _is_closed_file(path),
        }
        if path in ("/outputs", "/tmp"):
            space = os.statvfs(path)
            mount["size"] = _known(space.f_blocks * space.f_frsize)
            mount["inodes"] = _known(space.f_files)
        mounts[path] = mount  # a later mount hides an earlier one at the same path
    return list(mounts.values())


def _is_closed_file(path: str) -> bool:
    """Whether a mounted file is unwritable by its mode, as /etc/hosts is under Kubernetes."""
    try:
        status = os.stat(path)
    except OSError as error:
        return error.errno == errno.EACCES
    others = stat.S_ISREG(status.st_mode) and status.st_uid != os.geteuid()
    return others and not os.access(path, os.W_OK)


def _known(limit: int) -> int | None:
    return limit if 0 < limit < 1 << 53 else None


def _routes() -> list[str]:
    routes = [
        f"{socket.inet_ntoa(bytes.fromhex(fields[1])[::-1])}/{int(fields[7], 16).bit_count()}"
        f" on {fields[0]}"
        for fields in map(str.split, _lines("net/route")[1:])
        if fields[0] != "lo"
    ]
    if os.path.exists("/proc/self/net/ipv6_route"):
        routes += [
            f"{socket.inet_ntop(socket.AF_INET6, bytes.fromhex(fields[0]))}/{int(fields[1], 16)}"
            f" on {fields[9]}"
            for fields in map(str.split, _lines("net/ipv6_route"))
            if fields[9] != "lo"
        ]
    return routes
