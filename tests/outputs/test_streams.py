import tracemalloc

import pytest

from tests.outputs.cells import Cell


@pytest.mark.parametrize("step", [1, 3, 10_000])
@pytest.mark.parametrize(
    ("data", "shown"),
    [
        ("€请\n".encode(), "€请\n"),
        (b"a\xffb\xe2\x82", "a\\xffb\\xe2\\x82"),
        (b"a\0b\x07", "a\\x00b\\x07"),
        ("a\u202eb\U000e0041".encode(), "a\\u202eb\\U000e0041"),
        (b"\x1b[1;31mred\x1b(B\x1b[m", "red"),
        (b"\x1b]8;;target\x1b\\link\x1b]8;;\x07", "link"),
        (b"\x1b]never ends\nnext\x1b[", "\\x1b]never ends\nnext\\x1b["),
        (b"a\r\nb\r\r\nc", "a\nb\nc"),
        (b"".join(b"\r%d%%" % n for n in range(501)) + b"\ndone\r", "500%\ndone"),
        (b"count 1\b2\b3\n\b", "count 3\n"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bytes_read_as_on_a_terminal_however_they_are_split(data, shown, step):
    cell = Cell(stdout_bytes=256)
    for at in range(0, len(data), step):
        cell.print(data[at : at + step])
    result = cell.end()
    assert (result.stdout, cell.live(), result.notices) == (shown, shown, [])


def test_a_lone_surrogate_in_a_stream_message_is_spelled_out():
    cell = Cell()
    cell.message("stream", {"name": "stderr", "text": "a\ud800b"})
    assert cell.end().stderr == "a\\ud800b"


def test_text_that_just_fits_is_whole_and_one_byte_more_is_cut():
    assert Cell(stdout_bytes=256).print("x" * 256).end().stdout == "x" * 256
    assert "257 bytes in all" in Cell(stdout_bytes=256).print("x" * 257).end().stdout


def test_a_flood_keeps_whole_first_and_last_lines_and_names_its_size():
    data = "".join(f"{n}\n" for n in range(300_000))
    cell = Cell().print(data).print("fine\n", "stderr")
    result = cell.end()
    head, _, tail = result.stdout.partition(f"\n[... cut here; {len(data):,} bytes in all ...]\n")
    assert data.startswith(head) and head.endswith("\n") and data.endswith("\n" + tail)
    assert min(len(head), len(tail)) > 16_000
    assert (result.stderr, cell.codes) == ("fine\n", ["stdout_truncated"])
    assert cell.live() == result.stdout


@pytest.mark.parametrize("chunk", [b"x" * 65536, b"line\n" * 13107], ids=["one line", "lines"])
def test_a_flood_is_not_held(chunk):
    cell = Cell()
    tracemalloc.start()
    for _ in range(200):
        cell.print(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 << 20
    assert cell.print("end\n").end().stdout.endswith("end\n")


def test_a_gap_counts_toward_the_size_and_takes_the_torn_lines():
    cell = Cell().print("first\n12")
    cell.skipped("stdout", 1_000_000)
    result = cell.print("34\nlast\n").end()
    assert result.stdout == "first\n\n[... cut here; 1,000,016 bytes in all ...]\nlast\n"
    assert "1,000,016 bytes" in result.notices[0].message


def test_the_last_redraw_of_a_progress_bar_survives_a_gap():
    cell = Cell().print("\r1%")
    cell.skipped("stdout", 5000)
    assert cell.print("9%\r100%\nanswer\n").end().stdout.endswith("]\n100%\nanswer\n")


def test_outputs_keep_their_order():
    cell = Cell().print("a").print("b\n").display("c").print("d\n", "stderr").print("e\n")
    cell.end()
    assert [o.get("text") or o["data"]["text/plain"] for o in cell.outputs] == [
        *("ab\n", "c", "d\n", "e\n")
    ]


def test_alternating_streams_make_few_outputs_and_events_and_lose_nothing():
    cell = Cell()
    for _ in range(3000):
        cell.print("o\n").print("e\n", "stderr")
    result = cell.end()
    assert (result.stdout, result.stderr) == ("o\n" * 3000, "e\n" * 3000)
    assert cell.live() == result.stdout
    assert len(cell.outputs) <= 200 and len(cell.events) <= 2200


def test_a_line_goes_live_when_it_ends():
    cell = Cell().print("one\ntw")
    assert cell.live() == "one\n"
    cell.end()
    assert cell.live() == "one\ntw"


def test_cleared_text_leaves_the_result_and_stays_in_the_record():
    cell = Cell().print("a\nb").clear().print("c\n")
    assert cell.end().stdout == "c\n"
    assert cell.cleared == [{"output_type": "stream", "name": "stdout", "text": "a\nb"}]
    assert [event["msg_type"] for event in cell.events] == ["stream", "clear_output", "stream"]


def test_a_waiting_clear_acts_only_when_something_follows():
    assert Cell().print("a\n").clear(wait=True).end().stdout == "a\n"
    assert Cell().print("a\n").clear(wait=True).display("b").end().stdout == ""


@pytest.mark.parametrize("ending", ["\n", ""])
def test_clearing_resets_no_cap_and_the_last_frame_shows(ending):
    cell = Cell(stdout_bytes=1024)
    for frame in range(2000):
        cell.clear(wait=True).print(f"frame {frame}{ending}")
    assert cell.end().stdout == f"frame 1999{ending}"
    assert cell.cleared[0]["text"].startswith("frame 0")
    assert cell.live().endswith(f"frame 1999{ending}")
    assert cell.codes == ["stdout_truncated"]


def test_a_lone_clear_reaches_the_listener_once():
    cell = Cell().clear().clear()
    cell.end()
    assert cell.events == [{"msg_type": "clear_output", "content": {"wait": False}}]
