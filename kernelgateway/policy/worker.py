"""A process that checks one large cell under limits of its own, and exits."""

import contextlib
import gc
import sys
from typing import Any

from pydantic import BaseModel, TypeAdapter

from kernelgateway.events import Image
from kernelgateway.policy.verdict import Verdict, check
from kernelgateway.settings.profile import Profile

CPU_SECONDS = 10
MEMORY_BYTES = 768 << 20

VERDICT = TypeAdapter(Verdict)
NEEDED: dict[str, Any] = {
    "code": True,
    "image": True,
    "profile": {"policy", "allow_processes", "allow_shell"},
}


class Job(BaseModel):
    code: str
    profile: Profile
    image: Image


def main() -> None:
    if sys.platform != "win32":
        import resource

        limits = {
            # The soft limit sends SIGXCPU, which the gateway can tell from a SIGKILL by the host.
            "RLIMIT_CPU": (CPU_SECONDS, CPU_SECONDS + 1),
            "RLIMIT_AS": (MEMORY_BYTES, MEMORY_BYTES),
            "RLIMIT_CORE": (0, 0),
        }
        for name, limit in limits.items():
            # This fails where a lower limit already holds, and for memory on macOS.
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(getattr(resource, name), limit)
    # A syntax tree has no cycles, and looking for them would take most of the time.
    gc.disable()
    job = Job.model_validate_json(sys.stdin.buffer.read())
    sys.stdout.buffer.write(VERDICT.dump_json(check(job.code, job.profile, job.image)))


if __name__ == "__main__":
    main()
