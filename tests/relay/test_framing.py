import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgateway_runtime import link
from kernelgateway_runtime.link import Channel, FrameReader, MessageReader, ProtocolError
from tests.relay.streams import cut, cuts, outcome

headers = st.dictionaries(st.text(), st.none() | st.integers() | st.text(), max_size=3)


@given(st.lists(st.tuples(st.sampled_from(Channel), st.binary(min_size=1))), cuts)
def test_frames_come_back_however_the_stream_is_cut(sent, places):
    stream = b"".join(link.frames(channel, data) for channel, data in sent)
    assert outcome(FrameReader(), cut(stream, places)) == (sent, None)


@given(st.lists(st.tuples(headers, st.binary())), cuts)
def test_messages_come_back_however_the_stream_is_cut(sent, places):
    stream = b"".join(link.message(header, body) for header, body in sent)
    assert outcome(MessageReader(), cut(stream, places)) == (sent, None)


@pytest.mark.parametrize("reader", [FrameReader, lambda: MessageReader(64)])
@given(st.lists(st.sampled_from([b"\0\0\0", b"\1", b"\2", b"{}"]) | st.binary(max_size=3)), cuts)
def test_any_bytes_give_one_outcome_and_only_protocol_errors(reader, parts, places):
    stream = b"".join(parts)
    assert outcome(reader(), cut(stream, places)) == outcome(reader(), [stream])


def test_long_data_is_split_into_frames():
    data = bytes(range(256)) * 4099
    pieces = [piece for _, piece in FrameReader().feed(link.frames(Channel.FILE, data))]
    assert b"".join(pieces) == data
    assert max(map(len, pieces)) == link.MAX_PAYLOAD


@pytest.mark.parametrize("start", [b"\0\0\0\0\1", b"\x08\0\0\0\1", b"\1\0\0\0\0", b"\1\0\4\0\1"])
def test_a_bad_frame_is_refused_at_its_header(start):
    with pytest.raises(ProtocolError):
        list(FrameReader().feed(start))


def test_a_long_message_is_refused_at_its_header():
    with pytest.raises(ProtocolError, match="101 bytes"):
        list(MessageReader(100).feed(link.message({}, bytes(99))[:8]))


@pytest.mark.parametrize(
    "text",
    [
        b"[]",
        b"\xff",
        b'{"a":' * 50_000,
        b'{"a":[' + b"0," * 200_000 + b"0]}",
        b'{"a":1' + b"0" * 9999,
    ],
    ids=["a list", "not text", "deep", "wide", "a long number"],
)
def test_costly_or_malformed_json_is_refused(text):
    with pytest.raises(ProtocolError):
        link.json_object(text)


def test_punctuation_in_a_string_is_no_value():
    header = {"text": '\\",[{' * 100_000}
    assert list(MessageReader().feed(link.message(header))) == [(header, b"")]


def test_a_flood_of_strings_is_too_many_values_even_with_no_comma_between_them():
    assert link.has_too_many_values(b'"' + b"," * 11 + b'"' + b'""' * 20, 10)
