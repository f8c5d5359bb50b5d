"""Runs the check where it cannot stall the gateway: in place, in a thread, or in a process."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from kernelgateway.errors import Unavailable
from kernelgateway.events import Image
from kernelgateway.policy import worker
from kernelgateway.policy.queues import CheckQueues
from kernelgateway.policy.source import TooComplex
from kernelgateway.policy.verdict import Verdict, check_within, too_complex
from kernelgateway.settings.profile import Profile

_IN_PLACE_CHARACTERS = 2 << 10
_THREAD_CHARACTERS = 16 << 10
_THREAD_BUDGET = 128 << 10
_MEDIUM_CHARACTERS = 128 << 10
_WORKER_WALL_SECONDS = 3 * worker.CPU_SECONDS

_log = logging.getLogger(__name__)
_thread = ThreadPoolExecutor(1, "policy")
_process = ThreadPoolExecutor(CheckQueues.PROCESSES, "policy-worker")


async def check_cell(
    code: str, profile: Profile, image: Image, queues: CheckQueues | None = None, tenant: str = ""
) -> Verdict:
    """The verdict of `check`, or that of the `too_complex` rule if it is too costly to reach.

    Raises `Unavailable` if the host fails to run the check, and `TooMany` if the tenant's queue
    is full.
    """
    if len(code) <= _IN_PLACE_CHARACTERS:
        with contextlib.suppress(TooComplex):
            return check_within(0, code, profile, image)
    run = asyncio.get_running_loop().run_in_executor
    queues = queues or CheckQueues()
    if len(code) <= _THREAD_CHARACTERS:
        with contextlib.suppress(TooComplex):
            async with queues.thread.turn(tenant):
                return await run(_thread, check_within, _THREAD_BUDGET, code, profile, image)
    async with (queues.medium if len(code) <= _MEDIUM_CHARACTERS else queues.large).turn(tenant):
        return await run(_process, _in_a_process, code, profile, image)


def _in_a_process(code: str, profile: Profile, image: Image) -> Verdict:
    environment = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment |= {k: v for k, v in os.environ.items() if k in ("SYSTEMROOT", "LD_LIBRARY_PATH")}
    job = worker.Job(code=code, profile=profile, image=image)
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", worker.__name__],
            input=job.model_dump_json(include=worker.NEEDED).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
            timeout=_WORKER_WALL_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        _log.warning("A cell of %d characters was not analysed: %s", len(code), error)
        if _is_the_codes_fault(error):
            return too_complex(code, profile, image)
        message = "The process that checks large cells failed on the gateway's host. Try again."
        raise Unavailable("policy_unavailable", message) from error
    return worker.VERDICT.validate_json(done.stdout)


def _is_the_codes_fault(error: Exception) -> bool:
    """Whether the worker reached one of its own limits: processor time, its stack, or memory."""
    if sys.platform == "win32":  # There the wait is the only limit.
        return isinstance(error, subprocess.TimeoutExpired)
    at_a_limit = (signal.SIGXCPU, signal.SIGSEGV, signal.SIGABRT)
    return isinstance(error, subprocess.CalledProcessError) and -error.returncode in at_a_limit
