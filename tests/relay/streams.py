"""Byte streams, cut into pieces in any way."""

from itertools import pairwise

from hypothesis import strategies as st

from kernelgateway_runtime.link import ProtocolError

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x01" + b"NULL".ljust(52, b"\0")
HANDSHAKE = GREETING + b"\x04\x06\x05READY"

cuts = st.lists(st.integers(0, 1000), max_size=20)


def cut(stream, places):
    edges = sorted({0, len(stream), *(place % (len(stream) + 1) for place in places)})
    return [stream[start:end] for start, end in pairwise(edges)]


def outcome(reader, pieces):
    """All that a reader yields, and its complaint."""
    items = []
    try:
        for piece in pieces:
            for item in reader.feed(piece):
                items.append(item)
    except ProtocolError as error:
        return items, str(error)
    return items, None
