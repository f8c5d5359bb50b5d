import pickle
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway.relay.zmtp import MAX_FRAMES, Dropped, Filter
from tests.relay.streams import GREETING, HANDSHAKE, cut, cuts, outcome

CAP = 100
# For a process of its own, since tracemalloc would also count the threads of shared gateways.
PEAK = f"""
import pickle, sys, tracemalloc
from kernelgateway.relay.zmtp import Filter
pieces = pickle.load(sys.stdin.buffer)
tracemalloc.start()
reader = Filter({CAP})
items = [item for piece in pieces for item in reader.feed(piece)]
print(tracemalloc.get_traced_memory()[1])
"""
messages = st.lists(st.tuples(st.binary(max_size=60), st.booleans()), min_size=1, max_size=40)


def encoded(message):
    return b"".join(
        bytes([(number < len(message)) | 2 * long]) + len(body).to_bytes(8 if long else 1) + body
        for number, (body, long) in enumerate(message, 1)
    )


def filtered(pieces):
    items, complaint = outcome(Filter(CAP), pieces)
    passed = b"".join(item for item in items if isinstance(item, bytes))
    return passed, [item.size for item in items if isinstance(item, Dropped)], complaint


@given(st.lists(messages, max_size=6), cuts)
def test_whole_messages_pass_or_are_dropped_whole(sent, places):
    passed, dropped = HANDSHAKE, []
    for message in sent:
        size = sum(len(body) for body, _ in message)
        if size <= CAP and len(message) <= MAX_FRAMES:
            passed += encoded(message)
        else:
            dropped.append(size)
    stream = HANDSHAKE + b"".join(map(encoded, sent))
    assert filtered(cut(stream, places)) == (passed, dropped, None)


@given(st.sampled_from([GREETING, HANDSHAKE]), st.lists(st.integers(0, 8)), cuts)
def test_any_bytes_give_one_outcome_however_they_are_cut(start, rest, places):
    stream = start + bytes(rest)
    assert filtered(cut(stream, places)) == filtered([stream])


@pytest.mark.parametrize(
    ("start", "piece"),
    [(b"\2" + b"\xff" * 8, bytes(1 << 16)), (b"", b"\1\0" * 2000), (b"", b"\1\1x" * 2000)],
    ids=["one frame", "empty frames", "small frames"],
)
def test_an_endless_message_is_never_held(start, piece):
    pieces = [HANDSHAKE + start, *[piece] * 20]
    assert filtered(pieces) == (HANDSHAKE, [], None)
    peak = subprocess.check_output([sys.executable, "-c", PEAK], input=pickle.dumps(pieces))
    assert int(peak) < 3 * len(piece) + 10_000


@pytest.mark.parametrize(
    "stream",
    [
        b"\1\0",
        GREETING.replace(b"\x7f\x03", b"\x7f\x01"),
        GREETING.replace(b"NULL\0", b"CURVE"),
        GREETING + b"\0\1x",
        GREETING + b"\6" + (1 << 20).to_bytes(8),
        HANDSHAKE + b"\4\5\4PING",
    ],
    ids=["ZMTP 1", "ZMTP 2", "security", "no handshake", "long handshake", "later command"],
)
def test_what_libzmq_would_read_differently_is_refused(stream):
    assert filtered([stream])[2]
