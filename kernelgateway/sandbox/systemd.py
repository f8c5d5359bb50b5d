"""Asks systemd which cgroups are ours to arrange, and for one more. All of it blocks.

systemd owns every cgroup of version 2, except those of units that have `Delegate=yes`. There is a
manager for the system, and one for each user, which runs as the unit `user@UID.service`.
"""

import logging
import os
import subprocess
from pathlib import Path

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 30


def is_running() -> bool:
    return os.path.isdir("/run/systemd/system")


def unit_of(cgroup: Path) -> Path | None:
    """The cgroup of the innermost service or scope that holds this one."""
    folders = (cgroup, *cgroup.parents)
    return next((folder for folder in folders if folder.suffix in (".service", ".scope")), None)


def is_delegated(unit: Path) -> bool:
    of_a_user = _belongs_to_a_user(unit)
    if not of_a_user and os.geteuid() != 0:
        # The system's manager hands a cgroup over to a user only by delegating it.
        return unit.stat().st_uid == os.geteuid()
    shown = _ask("systemctl", "show", "--property=Delegate", "--value", unit.name, user=of_a_user)
    return shown == "yes"


def start_scope(name: str, pid: int, beside: Path) -> bool:
    """Has a process moved into a new delegated scope, within the slice of the unit `beside`.

    The move follows a moment later. systemd removes the scope when its last process has ended.
    """
    user = os.geteuid() != 0
    properties = [
        ("PIDs", "au", "1", str(pid)),
        ("Description", "s", "kernelgateway sandboxes"),
        ("Delegate", "b", "true"),
        ("TasksMax", "t", str(2**64 - 1)),  # none: each sandbox has its own
        ("CollectMode", "s", "inactive-or-failed"),
    ]
    slices = (f for f in beside.parents if f.suffix == ".slice" and _belongs_to_a_user(f) == user)
    if innermost := next(slices, None):
        properties.append(("Slice", "s", innermost.name))
    manager = "org.freedesktop.systemd1"
    call = ["call", manager, "/org/freedesktop/systemd1", f"{manager}.Manager"]
    call += ["StartTransientUnit", "ssa(sv)a(sa(sv))", name, "fail", str(len(properties))]
    call += [*(word for words in properties for word in words), "0"]
    return _ask("busctl", *call, user=user) is not None


def _belongs_to_a_user(cgroup: Path) -> bool:
    return any(folder.match("user@*.service") for folder in cgroup.parents)


def _ask(program: str, *arguments: str, user: bool) -> str | None:
    """The program's output, or None if it failed."""
    command = [program, "--user" if user else "--system", *arguments]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        log.info("systemd did not answer: %s", error)
        return None
    if done.returncode:
        log.info("systemd refused: %s", done.stderr.strip())
        return None
    return done.stdout.strip()
