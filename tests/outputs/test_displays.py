import hashlib

import pytest
from PIL import Image

from tests.outputs.cells import Cell, encoded, picture

UPDATE = "update_display_data"


def texts(result):
    return [display["text/plain"] for display in result.displays]


@pytest.mark.parametrize("kind", ["display_data", UPDATE, "execute_result"])
@pytest.mark.parametrize(
    "media_type",
    ["text/html", "image/svg+xml", "text/markdown", "text/latex", "application/pdf", "x/unknown"],
)
def test_other_types_go_and_are_recorded_while_their_text_stays(kind, media_type):
    cell = Cell().display(
        {media_type: "<b>é</b>", "text/plain": "x"}, kind, metadata={media_type: {"a": "<b>"}}
    )
    result = cell.end()
    assert cell.outputs[0]["data"] == {"text/plain": "x"}
    assert "<b>" not in str(cell.everything)
    sha256 = hashlib.sha256("<b>é</b>".encode()).hexdigest()
    assert [dict(r) for r in cell.removed] == [
        {"media_type": media_type, "size": 9, "sha256": sha256}
    ]
    assert media_type in result.notices[0].message


def test_a_display_with_only_removed_types_leaves_a_word():
    assert texts(Cell().display({"text/html": "x"}).end()) == ["[removed: text/html]"]


def test_what_the_kernel_cut_or_left_unrendered_gets_a_notice():
    ours = {"kernelgateway": {"true_size": 9_000_000, "removed": ["text/latex"]}}
    result = Cell().display("head … tail", "execute_result", metadata=ours).end()
    assert result.value == "head … tail"
    assert "9,000,000 bytes" in result.text and "text/latex" in result.text


def test_an_ill_typed_display_is_dropped_and_the_rest_arrives():
    cell = Cell().display({"text/plain": 5, "image/png": "?"}).display("next")
    assert texts(cell.end()) == ["next"]
    assert set(cell.codes) == {"output_invalid"}


@pytest.mark.parametrize(
    ("media_type", "data"),
    [
        ("image/png", picture()),
        ("image/jpeg", picture("JPEG")),
        ("image/jpeg", picture("JPEG", progressive=True)),
    ],
    ids=["png", "jpeg", "progressive"],
)
def test_pictures_pass_up_to_the_pixel_limit(media_type, data):
    bundle = {media_type: encoded(data) + "\n"}
    cell = Cell(image_pixels=16).display(bundle, metadata={media_type: {"width": 2, "alt": "x"}})
    assert cell.end().displays == [{media_type: encoded(data)}]
    assert cell.outputs[0]["metadata"] == {media_type: {"width": 2}}
    refused = Cell(image_pixels=15).display(bundle).end()
    assert not refused.displays and "15 pixels" in refused.text


@pytest.mark.parametrize(
    "data",
    [
        picture("JPEG"),
        picture()[:-5],
        picture() + b"<script>",
        picture().replace(b"IDAT", b"IDAU"),
        picture(save_all=True, append_images=[Image.new("RGB", (4, 4), "red")]),
        b"<svg/>",
    ],
    ids=["other type", "short", "trailer", "checksum", "animated", "svg"],
)
def test_a_png_is_checked_by_its_content(data):
    cell = Cell().display({"image/png": encoded(data), "text/plain": "figure"})
    assert cell.end().displays == [{"text/plain": "figure"}]
    assert cell.codes == ["output_invalid"]


def test_json_is_made_strict():
    cell = Cell().display({"application/json": [float("nan"), -1e999, 2**53, 1e20, 1.5, "\ud800"]})
    assert cell.end().displays[0]["application/json"] == [
        *("NaN", "-Infinity", "9007199254740992", "1e+20", 1.5, "\\ud800")
    ]
    assert cell.codes == ["json_changed"]


def test_json_that_is_too_large_or_deep_is_dropped_whole():
    deep = []
    for _ in range(5000):
        deep = [deep]
    for value in (deep, list(range(20_000)), "x" * 200_000, 10**5000):
        cell = Cell().display({"application/json": value})
        assert not cell.end().displays and "output_invalid" in cell.codes


def test_a_flood_of_displays_keeps_the_first_and_the_last():
    cell = Cell(displays=4)
    for number in range(50):
        cell.display(str(number))
    cell.skipped_displays(950)
    result = cell.end()
    assert texts(result) == ["0", "1", "48", "49"]
    assert [event["content"]["data"] for event in cell.events] == result.displays
    assert "996 of 1,000" in result.text


def test_displays_share_one_cap_on_bytes():
    cell = Cell(displays_bytes=1000)
    for letter in "abcde":
        cell.display(letter * 400)
    assert texts(cell.display("f" * 2000).end()) == ["a" * 400, "e" * 400]
    assert cell.codes == ["displays_truncated"]


def test_an_update_replaces_its_display_in_place():
    cell = Cell().display("a", display_id="one").display("x").display("b", UPDATE, "one")
    assert texts(cell.end()) == ["b", "x"]
    assert cell.cleared[0]["data"] == {"text/plain": "a"}
    assert cell.events[-1]["msg_type"] == UPDATE
    assert cell.events[-1]["content"]["transient"] == {"display_id": "one"}


def test_an_update_from_an_earlier_cell_is_a_new_display():
    cell = Cell().display("b", UPDATE, "earlier")
    assert texts(cell.end()) == ["b"]
    assert cell.events[0]["msg_type"] == "display_data"


def test_endless_updates_push_out_no_other_display_and_the_last_one_shows():
    cell = Cell(displays=4).display("0", display_id="bar").display("a").display("b").display("c")
    for step in range(1500):
        cell.display(str(step), UPDATE, "bar")
    assert texts(cell.end()) == ["1499", "a", "b", "c"]
    updates = [event["content"]["data"] for event in cell.events if event["msg_type"] == UPDATE]
    assert len(updates) == 1001 and updates[-1] == {"text/plain": "1499"}


def test_the_last_result_is_the_value_and_its_picture_is_a_display():
    figure = {"text/plain": "<Figure>", "image/png": encoded(picture())}
    result = Cell().display("1", "execute_result").display(figure, "execute_result").end()
    assert (result.value, result.displays) == ("<Figure>", [{"text/plain": "1"}, figure])


def test_a_long_value_and_a_long_error_keep_both_ends():
    long = "start" + "x" * 1_000_000 + "end"
    cell = Cell().display(long, "execute_result")
    cell.message("error", {"ename": "E", "evalue": long, "traceback": ["\x1b[31m" + long]})
    result = cell.end()
    for text in (result.value, result.error.message, result.error.traceback):
        assert text.startswith("start") and text.endswith("end")
    assert cell.codes == ["value_truncated", "error_truncated"]
    assert [event["msg_type"] for event in cell.events] == ["execute_result"]


def test_an_earlier_error_stays_as_a_display():
    cell = Cell()
    for name in ("First", "Last"):
        cell.message("error", {"ename": name, "evalue": "x", "traceback": []})
    result = cell.end()
    assert (texts(result), result.error.name) == (["First: x"], "Last")


def test_a_flood_of_one_notice_hides_no_other():
    cell = Cell()
    for number in range(100):
        cell.notice("noise", f"\x1b[1m{number // 2}")
    cell.oversized(5_000_000)
    assert "5,000,000 bytes" in cell.end().text
    assert cell.codes == ["noise"] * 10 + ["message_too_large", "notices_truncated"]
