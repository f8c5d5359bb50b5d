"""Coverage-guided fuzzing of all that parses a sandbox's bytes. It needs atheris:

python -m tests.relay.fuzz -max_total_time=60
"""

import sys

import atheris

with atheris.instrument_imports(include=["kernelgateway.relay.zmtp", "kernelgateway_runtime"]):
    from kernelgateway.relay.zmtp import Filter
    from kernelgateway_runtime.link import FrameReader, MessageReader
    from tests.relay.streams import HANDSHAKE, cut, outcome

CAP = 64


def check(data):
    places, stream = data[:4], data[4:]
    for reader, start in (
        (FrameReader, b""),
        (lambda: MessageReader(CAP), b""),
        (lambda: Filter(CAP), HANDSHAKE[:64]),
        (lambda: Filter(CAP), HANDSHAKE),
    ):
        whole = outcome(reader(), [start, stream])
        # By repr, since JSON can hold a NaN.
        assert repr(outcome(reader(), [start, *cut(stream, places)])) == repr(whole)
    assert all(len(item) <= CAP + 9 * 32 for item in whole[0] if isinstance(item, bytes))


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
