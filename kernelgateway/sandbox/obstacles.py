"""What to tell the user of a host that denies `local` sandboxes their namespaces or cgroups."""

import hashlib
import os
import re
import sys
from pathlib import Path

from kernelgateway.errors import Unavailable

HOW_TO_GET_A_CGROUP = (
    "Under systemd with cgroups v2, give the gateway's unit Delegate=yes; a login needs a user "
    "manager with its bus (the package dbus-user-session). Under cgroups v1, run the gateway as "
    "root. Or use the docker backend."
)
WITHOUT_A_CGROUP = (
    "No cgroup can be made here, so the sandbox's own watchdog and rlimits hold memory and tasks. "
    f"The host's kernel would hold them better. {HOW_TO_GET_A_CGROUP}"
)

# A sysctl that forbids user namespaces when it is 0, and a value that allows them.
_SWITCHES = {"user.max_user_namespaces": 15000, "kernel.unprivileged_userns_clone": 1}
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"


def refusal(cause: str) -> Unavailable:
    message = f"This host cannot start a local sandbox: {cause.strip().rstrip('.')}. {_advice()}"
    return Unavailable("backend_unavailable", message)


def _advice() -> str:
    for name, allowing in _SWITCHES.items():
        if _sysctl(name) == "0":
            return f"{name} is 0. Use the docker backend, or run: sudo sysctl {name}={allowing}"
    if os.geteuid() != 0 and _sysctl(_APPARMOR) == "1":  # root needs no profile
        python = Path(sys.executable).resolve()
        return (
            f"AppArmor restricts user namespaces ({_APPARMOR} is 1). Use the docker backend, or "
            "run these commands once. They allow user namespaces to every program that this "
            f"Python runs.\n\n{_apparmor_commands(python)}"
        )
    return "Inside a container, use the docker or kubernetes backend."


def _apparmor_commands(python: Path) -> str:
    # Each interpreter gets a profile of its own, so that allowing one does not replace another.
    name = f"kernelgateway-{hashlib.sha256(os.fsencode(python)).hexdigest()[:8]}"
    literal = re.sub(r'[\\"*?\[\]{}^]', r"\\\g<0>", str(python))
    return (
        f"sudo tee /etc/apparmor.d/{name} >/dev/null <<'END'\n"
        "abi <abi/4.0>,\n"
        f'profile {name} "{literal}" flags=(unconfined) {{\n'
        "  userns,\n"
        "}\n"
        "END\n"
        f"sudo apparmor_parser --replace /etc/apparmor.d/{name}"
    )


def _sysctl(name: str) -> str | None:
    try:
        return Path("/proc/sys", *name.split(".")).read_text().strip()
    except OSError:
        return None
