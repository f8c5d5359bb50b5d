"""Whatever goes wrong in the `local` backend's template reaches the user in its own words."""

import asyncio
import os
import signal
import socket
from contextlib import closing
from pathlib import Path

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.image import ensure_image
from kernelgateway.sandbox.template import Template
from tests.talks import descriptors


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    (inputs := tmp_path_factory.mktemp("inputs")).chmod(0o711)
    with closing(Template(ensure_image(), inputs)) as started:
        asyncio.run(started.ready())
        yield started


async def fork(template):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        await template.fork({"id": "absent"}, theirs.fileno(), [])


async def test_a_template_that_cannot_start(tmp_path):
    tmp_path.chmod(0o755)
    for name in (".host", "proc", "tmp", "dev"):
        (tmp_path / name).mkdir()
    with pytest.raises(Unavailable, match=r"ended with code 1\. .*No such file.*/usr/bin/python3"):
        await Template(tmp_path, tmp_path).ready()


async def test_the_template_has_no_capability_over_the_host(template):
    process = Path(f"/proc/{template.pid}")
    assert (process / "ns/user").readlink() != Path("/proc/self/ns/user").readlink()
    _, on_the_host, count = (process / "uid_map").read_text().split()
    assert (on_the_host != "0", count) == (True, "1")


async def test_a_sandbox_that_cannot_be_built(template):
    before = descriptors()
    with pytest.raises(Unavailable, match=r"mounting \S+/inputs: No such file"):
        await fork(template)
    assert descriptors() <= before
    assert template.alive


async def test_a_template_that_dies_with_a_request_in_hand(template):
    os.kill(template.pid, signal.SIGSTOP)
    forking = asyncio.create_task(fork(template))
    await asyncio.sleep(0)  # it sends the request
    os.kill(template.pid, signal.SIGKILL)
    with pytest.raises(Unavailable, match="the template ended with code -9"):
        await forking
