"""A cell takes over its kernel's connections, and speaks for it."""

import json

import nbformat
import pytest

from tests.talks import notices

TAKE_OVER = """
import json, socket, sys, traceback
publisher = get_ipython().publisher
from jupyter_client.session import Session
session, iopub, parent = Session(key=b''), publisher._socket, json.loads(publisher._parent)
session.copy_threshold = sys.maxsize
served = next(f.f_locals for f, _ in traceback.walk_stack(None) if f.f_code.co_name == 'serve')
shell, identities = served['requests'], served['request'].identity

def connections():
    for number in range(3, 64):
        try: found = socket.socket(fileno=os.dup(number))
        except OSError: continue
        if found.getsockname() and not found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            found.setblocking(True)
            yield found
calls = sys.modules['kernelgateway_ipython.kernel.calls']._line.socket
"""


async def hostile(talk, code, timeout=None):
    return await talk.run(f"{TAKE_OVER}\n{code}", timeout)


async def out_of_time(talk, code, after):
    """The clock starts with `code`. A display waits until ZeroMQ has sent all that came before."""
    return await talk.out_of_time(f"{TAKE_OVER}\ndisplay('go')\n{code}", after)


@pytest.mark.parametrize(
    "code",
    [
        "next(connections()).sendall(b'\\xff' * 100)",
        "iopub.send_multipart([b'not', b'jupyter'])",
        "iopub.send_multipart([b'<IDS|MSG>', b'', b'{', b'{}', b'{}', b'{}'])",
        "session.send(iopub, 'stream', b'[' * 50_000, parent)",
        "session.send(iopub, 'stream', b'[1]', parent)",
        "calls.sendall(b'\\xff' * 100)",
        "calls.sendall(b'\\0\\0\\0\\2\\0\\0\\0\\0{}' * 100)",
    ],
)
async def test_garbage_ends_the_sandbox(talk, code):
    result = await hostile(talk, f"open('kept.txt', 'w'); {code}; time.sleep(99)")
    assert (result.status, result.variables) == ("crashed", "lost")


@pytest.mark.parametrize(
    ("start", "piece"),
    [(b"\2" + b"\x7f" * 8, b"x"), (b"", b"\1\0"), (b"", b"\1\1x")],
    ids=["one frame", "empty frames", "small frames"],
)
async def test_an_endless_message_ends_on_time(talk, start, piece):
    code = f"""
targets = list(connections())
for target in targets: target.sendall({start})
while True:
    for target in targets: target.sendall({piece} * 4096)
"""
    result = await out_of_time(talk, code, after=0.5)
    assert result.status == "timeout"
    # A sandbox whose backlog takes too long to read is removed, and its paused copy with it.
    left = await talk.value("'time' in dir(), 'targets' in dir()")
    assert left == {"rolled_back": "(True, False)", "lost": "(False, False)"}[result.variables]


async def test_an_endless_stream_of_messages_ends_on_time(talk):
    code = (
        "while True: session.send(iopub, 'stream', {'name': 'stdout', 'text': 'x' * 999}, parent)"
    )
    result = await hostile(talk, code, timeout=0.5)
    assert result.status == "timeout"
    assert len(result.stdout) <= 32 << 10


async def test_an_oversized_message_is_dropped_and_the_rest_arrives(talk):
    code = "session.send(iopub, 'stream', {'name': 'stdout', 'text': 'x' * (5 << 20)}, parent); 7"
    result = await hostile(talk, code)
    assert (result.stdout, result.value, notices(result)) == ("", "7", ["message_too_large"])


@pytest.mark.parametrize("forged", ["{'msg_id': 'another'}", "{'msg_id': [1]}"])
async def test_forged_parents_are_dropped_with_a_notice(talk, forged):
    content = b'{"name": "stdout", "text": "forged"}'
    frames = f"[b'<IDS|MSG>', b'', b'{{\"msg_type\": \"stream\"}}', json.dumps({forged}).encode()"
    result = await hostile(talk, f"iopub.send_multipart({frames}, b'{{}}', {content}])")
    assert (result.status, result.stdout, notices(result)) == ("ok", "", ["foreign_message"])


@pytest.mark.parametrize("kind", ["stream", "display_data", "execute_result", "error", "oversized"])
async def test_ill_typed_content_leaves_the_notebook_valid(talk, kind):
    fields = "name text data metadata transient ename evalue traceback size"
    code = f"""
for value in (None, 5, [[]], {{'a': {{}}}}, float('nan')):
    session.send(iopub, {kind!r}, dict.fromkeys({fields!r}.split(), value), parent)
"""
    result = await hostile(talk, code)
    assert result.status in ("ok", "error")
    assert result.stdout == ""
    notebook = await talk.gateway.record.notebook(talk.conversation.id)
    nbformat.validate(json.loads(notebook, parse_constant=pytest.fail))


async def test_a_forged_reply_buys_no_time(talk):
    result = await hostile(
        talk,
        "import signal; resumed = []; signal.signal(signal.SIGCONT, lambda *_: resumed.append(1))\n"
        "session.send(shell, 'execute_reply', {'status': 'ok'}, parent, identities)\n"
        "publisher.end(); end = time.monotonic() + 3\n"
        "while not resumed and time.monotonic() < end: time.sleep(0.01)\n"
        "open('after.txt', 'w').close(); time.sleep(99)",
    )
    assert (result.status, result.artifacts) == ("ok", [])
    # It goes on only inside the next recorded cell, and under that one's limits.
    following = await talk.run("1", timeout=0.5)
    assert (following.status, following.artifacts) == ("timeout", [])


async def test_a_silent_kernel_is_a_timeout(talk):
    silence = "sys.modules['kernelgateway_ipython.kernel.messages'].send = lambda *_: None"
    result = await talk.out_of_time(f"import sys; {silence}; print('go')", after=0.3)
    assert (result.status, result.variables) == ("timeout", "rolled_back")


async def test_forged_endings_only_stop_the_kernel(talk):
    code = (
        "session.send(iopub, 'status', b'{\"execution_state\":\"idle\"}')\n"
        "session.send(shell, 'execute_reply', b'{\"status\":\"ok\"}', None, identities)\n"
        "time.sleep(0.5); print('still running')"
    )
    result = await out_of_time(talk, code, after=1)
    assert (result.status, result.variables, result.stdout) == ("timeout", "rolled_back", "")


async def test_an_interrupt_between_two_frames_breaks_no_message(talk):
    code = """
class Interrupting:
    def send(self, *frame):
        publisher._socket = iopub
        iopub.send(*frame)
        signal.getsignal(signal.SIGINT)()  # as when another thread has taken the signal
publisher._socket = Interrupting()
display('whole')
"""
    result = await hostile(talk, f"import signal\n{code}")
    assert (result.error.name, result.variables) == ("KeyboardInterrupt", "kept")
    assert "whole" in result.text
    assert await talk.value("1") == "1"
