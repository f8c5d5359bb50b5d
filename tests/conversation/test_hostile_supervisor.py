"""A fake takes the supervisor's place on the link, as code that had broken into it could."""

import asyncio
import itertools
import random

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.events import SandboxEnded
from kernelgateway.relay import supervisor as handle
from kernelgateway_runtime.link import Channel, FrameReader, MessageReader, frames, message
from tests.talks import Talk


def event(**fields):
    return frames(Channel.CONTROL, message(fields))


def speak(sandbox, pieces):
    """From its next read on, the gateway hears `pieces` and then nothing."""
    pieces = iter(pieces)

    async def read():
        await asyncio.sleep(0)
        return next(pieces, None) or await asyncio.Future()

    sandbox.read = read


def forge(sandbox, change):
    """Pass all on, but let `change` rewrite each of the supervisor's events."""
    honest, framed, messages = sandbox.read, FrameReader(), MessageReader()

    async def read():
        passed = b""
        while not passed and (data := await honest()):
            for channel, payload in framed.feed(data):
                if channel is Channel.CONTROL:
                    passed += b"".join(event(**change(said)) for said, _ in messages.feed(payload))
                else:
                    passed += frames(channel, payload)
        return passed

    sandbox.read = read


@pytest.mark.parametrize(
    "pieces",
    [
        [random.Random(1).randbytes(999)],
        [b"\1\xff\xff\xff\xff"],
        [frames(Channel.CONTROL, b"\xff" * 8)],
        [event(event="unheard of")],
        [event(event="done")],
        [event(event="limit", limit="<b>")],
        [event(event="exited", code=10**30)],
        [frames(Channel.FILE, b"unasked")],
        [frames(Channel.IOPUB, b"\xff" * 99)],
        [event(event="failed", reason="\x1b[2J\ud800" * 9999)],
    ],
    ids=itertools.count(),
)
async def test_garbage_ends_the_sandbox(talk, pieces):
    speak(talk.supervisor.sandbox, pieces)
    result = await talk.run("open('kept.txt', 'w'); time.sleep(99)")
    assert (result.status, result.variables) == ("crashed", "lost")
    assert "\x1b" not in result.text
    assert len(result.text) < 2000


@pytest.mark.parametrize(
    "piece",
    [
        None,
        frames(Channel.STDOUT, b"x" * 60_000),
        frames(Channel.STDERR, b"\r") * 1000,
        event(event="skipped", stream="stdout", size=10**99) * 100,
    ],
    ids=["nothing", "large frames", "small frames", "events"],
)
async def test_silence_or_a_flood_ends_on_time(talk, piece):
    speak(talk.supervisor.sandbox, itertools.repeat(piece))
    result = await talk.run("time.sleep(99)", timeout=0.2)
    assert (result.status, result.variables) == ("timeout", "lost")
    assert len(result.text) < 60_000


async def test_a_link_that_breaks_before_its_reader_knows_is_a_lost_sandbox(talk):
    supervisor = talk.supervisor
    supervisor.sandbox.writer.transport.abort()
    with pytest.raises(handle.SandboxLost):
        await supervisor.kill()


async def test_a_flood_between_cells_ends_the_sandbox(talk):
    supervisor = talk.supervisor
    flood = itertools.repeat(frames(Channel.STDOUT, b"x" * 60_000))
    speak(supervisor.sandbox, flood)
    supervisor.sandbox.reader.feed_data(next(flood))
    async with asyncio.timeout(60):
        await supervisor.removal
    assert (await talk.ok("1")).variables == "lost"
    assert "flood" in (await talk.events(SandboxEnded))[-1].reason


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ({"cpu_seconds": float("nan")}, "crashed"),
        ({"changed": {"new.txt": -1}}, "crashed"),
        ({"changed": {"new.txt": 2}}, "crashed"),
        ({"changed": {"new.txt": 4}}, "crashed"),
        ({"changed": {"missing.txt": 3}}, "crashed"),
        ({"changed": {"new.txt": 1 << 40}}, "artifact_limit"),
        ({"changed": dict.fromkeys(map(str, range(999)), 0)}, "artifact_limit"),
    ],
    ids=itertools.count(),
)
async def test_false_claims_about_a_cell_are_not_recorded(talk, claim, status):
    lies = [claim]
    forge(talk.supervisor.sandbox, lambda said: said | (lies.pop() if lies else {}))
    # The gateway is in an honest read already, which the display uses up.
    result = await talk.run("display(1); open('new.txt', 'w').write('new')")
    assert (result.status, result.artifacts) == (status, [])


@pytest.mark.parametrize("name", ["../../record.db", "/etc/passwd", "a/../b", "", "a\0b", "\ud800"])
async def test_a_path_that_escapes_is_no_artifact(talk, name):
    lies = [{"changed": {name: 3}}]
    forge(talk.supervisor.sandbox, lambda said: said | (lies.pop() if lies else {}))
    talk.supervisor.discard = lambda _: None
    assert (await talk.run("display(1)")).artifacts == []
    assert not lies
    assert [artifact.name for artifact in talk.conversation.artifacts()] == ["kept.txt"]


@pytest.mark.parametrize(
    ("seen", "told"),
    [
        ({"uid": 0}, "runs as root"),
        ({"capabilities": 1 << 21}, "has capabilities"),
        ({"no_new_privileges": False}, "gain privileges"),
        ({"seccomp": False}, "no system-call filter"),
        ({"sockets_denied": False}, "network sockets"),
        ({"processes_denied": False}, "run programs"),
        ({"routes": ["0.0.0.0/0 on eth0"]}, "network route"),
        ({"mounts": [{"path": "/inputs", "type": "ext4", "read_only": False}]}, "/inputs is not"),
        ({"mounts": [{"path": "/host", "type": "ext4", "read_only": False}]}, "/host is writable"),
        ({"uid": "many"}, "malformed answer"),
        (None, "did not answer"),
    ],
)
async def test_a_sandbox_that_does_not_match_its_profile_is_refused(core, monkeypatch, seen, told):
    pool = core.services.pool
    honest = pool._backend.start

    def change(said):
        return said | {"observed": said["observed"] | seen} if "observed" in said else said

    async def start(profile):
        sandbox = await honest(profile)
        forge(sandbox, change) if seen else speak(sandbox, [])
        return sandbox

    monkeypatch.setattr(pool._backend, "start", start)
    # The pool's own retry could outlast this case, and overwrite the problem of the next.
    monkeypatch.setattr(type(pool), "_may_start", False)
    if seen is None:
        monkeypatch.setattr(handle, "_START_SECONDS", 0.1)
    while pool._warm["default"]:
        pool._warm["default"].pop().remove()
    with pytest.raises(Unavailable, match=told):
        await Talk.start(core)
    assert told in core.problem
