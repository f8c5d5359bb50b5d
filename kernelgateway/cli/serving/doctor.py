"""`kernelgateway doctor`: starts real sandboxes, and runs each of them into its limits."""

import asyncio
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import click

from kernelgateway import __version__
from kernelgateway.access.tokens import Caller, Role
from kernelgateway.cli import FAILED, embedded, options
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Refusal
from kernelgateway.gateway.gateway import Gateway, open_gateway
from kernelgateway.sandbox.choice import backend_name
from kernelgateway.sandbox.obstacles import WITHOUT_A_CGROUP
from kernelgateway.settings import Limits, Profile, Settings, load_settings

_CALLER = Caller("embedded", "default", frozenset(Role))
# Small, so that they are reached at once. CPU time has a profile of its own, since filling memory
# takes seconds of it on some hosts.
_LIMITS = {
    "default": {"memory_bytes": "256MiB", "tasks": 32, "outputs_bytes": "8MiB"},
    "cpu": {"cpu_seconds": 1},
}


@dataclass(frozen=True)
class _Probe:
    """Code that exceeds one limit. It ends by itself, so it does no harm if the limit fails."""

    name: str
    limit: str
    code: str
    timeout: float | None = None
    profile: str = "default"


_PROBES = (
    _Probe("wall clock", "wall_seconds", "import time; time.sleep(10)", timeout=0.2),
    _Probe(
        "CPU time",
        "cpu_seconds",
        "import time\nt = time.process_time() + 5\nwhile time.process_time() < t: pass",
        profile="cpu",
    ),
    _Probe("/outputs", "outputs_bytes", "with open('filler', 'wb') as f: f.write(bytes(16 << 20))"),
    _Probe(
        "tasks",
        "tasks",
        # `threading` would refuse before the sandbox's own limit is reached.
        "import _thread, time\n"
        "for _ in range(100): _thread.start_new_thread(time.sleep, (3,))\n"
        "time.sleep(3)",
    ),
    _Probe(
        "memory",
        "memory_bytes",
        "import time\nheld = [b'x' * (8 << 20) for _ in range(64)]\ntime.sleep(3)",
    ),
)


@click.command("doctor")
@options.backend
@options.profile
@options.config
def command(backend: str | None, profile: str | None, config: Path | None) -> None:
    """Start a sandbox on each backend, and run it into each limit.

    Says how to mend what fails. Exits with 0 when the backend that `serve` would take works.
    """
    settings = load_settings(config, {"backend": backend})
    given = options.chosen_profile(settings, profile)
    same = given.model_dump(include={"requirements", "extra_packages", "image", "runtime"})
    profiles = {
        name: Profile(limits=Limits.model_validate(limits), pool=0, preload=(), **same)
        for name, limits in _LIMITS.items()
    }
    settings = settings.model_copy(update={"profiles": profiles, "scanner": None})
    say(f"kernelgateway {__version__}, Python {sys.version.split()[0]}, {sys.platform}")

    taken = backend_name(settings)
    names = ("local", "docker") if settings.backend == "auto" else (taken,)
    works = {
        name: asyncio.run(_examine(settings.model_copy(update={"backend": name}))) for name in names
    }

    verdict = "works" if works[taken] else "does not work"
    say(f"\nThe gateway would take the {taken} backend, which {verdict}.", bold=True)
    if not works[taken]:
        for name in filter(works.get, names):
            say(f"Use --backend {name} instead.")
        raise SystemExit(FAILED)


async def _examine(settings: Settings) -> bool:
    say(f"\n{settings.backend}", bold=True)
    # A folder of its own, so that a running gateway is left alone and its record stays clean.
    with tempfile.TemporaryDirectory(prefix="kernelgateway-doctor-") as folder:
        apart = settings.model_copy(update={"data_dir": Path(folder)})
        try:
            async with embedded.started(open_gateway, apart) as gateway:
                return await _probe(gateway)
        except Refusal as refusal:
            # What follows an empty line is to be copied as it stands.
            cause, _, commands = refusal.message.partition("\n\n")
            _report(False, "sandbox", cause)
            if commands:
                say(f"\n{commands}")
            return False


async def _probe(gateway: Gateway) -> bool:
    conversations = {name: await gateway.create(_CALLER, profile=name) for name in _LIMITS}
    started = await conversations["default"].last_sandbox()
    assert started
    enforced, seen = started.enforced, started.observed
    # The gateway refuses a sandbox that does not match its profile, so these checks have passed.
    _report(True, "sandbox", f"started in {enforced.runtime}, with Python {started.image.python}")
    isolation = f"uid {seen.uid}, no capabilities, seccomp, no network, read-only / and /inputs"
    _report(True, "isolation", isolation)

    held = []
    for probe in _PROBES:
        conversation = conversations[probe.profile]
        result = await conversation.execute(_CALLER, Cell(probe.code, probe.timeout))
        end = (await conversation.cell(result.id)).finished
        if end and end.stopped == probe.limit:
            by = f", by {enforced.limits_by}" if probe.name in ("memory", "tasks") else ""
            held.append(_report(True, probe.name, f"stopped at the limit{by}"))
        else:
            cause = result.error.message if result.error else "The code ran to its end."
            detail = f"not stopped at the limit. {cause}"
            held.append(_report(False, probe.name, f"{detail} Try another backend or runtime."))
        await conversation.restart(_CALLER)
    if enforced.limits_by == "watchdog":
        say(f"  {'note':<6}{WITHOUT_A_CGROUP}", color="yellow")
    return all(held)


def _report(holds: bool, name: str, detail: str) -> bool:
    line = f"  {'ok' if holds else 'FAIL':<6}{name:<12}{one_line(' '.join(detail.split()))}"
    say(line, color=None if holds else "red")
    return holds
