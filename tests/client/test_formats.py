"""The shapes themselves are checked against each vendor's types in tests/examples."""

import base64
import io
import random
import re

import pytest
from PIL import Image

from kernelgateway import client as sdk
from kernelgateway.outputs.pictures import Picture
from tests.client.users import picture


def test_the_description_tells_what_the_sandbox_really_has(conversation):
    conversation.upload(b"12345", "notes.bin")
    description = conversation.tool_description()
    code = "import platform, pandas; print(platform.python_version(), pandas.__version__)"
    python, pandas = conversation.run(code).stdout.split()
    for fact in (f"Python {python} ", f" pandas {pandas},", "'/inputs/notes.bin' (5 bytes)"):
        assert fact in description
    assert "There is no network.\n" in description
    assert "no process can be started" in description


def test_the_description_follows_the_profile(client):
    with client.start(profile="small") as small, client.start(profile="open") as opened:
        assert re.search("may take 7 s.*Memory is 300 MiB", small.tool_description())
        description = opened.tool_description()
    for fact in (
        "tools.shorten(",
        "Shortens a text.",
        "http://127.0.0.1:9/public",
        "Processes can",
        "may make 50 such calls, of 20 s each. A request may have 1 MiB, and a reply 10 MiB",
        "in UTC",
    ):
        assert fact in description


def test_pictures_follow_all_tool_messages_in_the_chat_format(conversation):
    results = {"a": conversation.run(picture(4, 4)), "b": conversation.run("1 / 0")}
    messages = sdk.openai_chat_results(results)
    assert [message["role"] for message in messages] == ["tool", "tool", "user"]
    head, data = messages[2]["content"][1]["image_url"]["url"].split(",")
    assert (head, base64.b64decode(data, validate=True)[:4]) == (
        "data:image/png;base64",
        b"\x89PNG",
    )
    [turn] = sdk.anthropic_results(results)
    assert [block["is_error"] for block in turn["content"]] == [False, True]
    assert sdk.anthropic_results({}) == sdk.openai_results({}) == sdk.openai_chat_results({}) == []


def opened(encoded):
    return Image.open(io.BytesIO(base64.b64decode(encoded)))


def saved(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return Picture(f"image/{kind.lower()}", base64.b64encode(file.getvalue()).decode())


def test_a_model_gets_a_smaller_copy_of_a_wide_picture(conversation):
    result = conversation.run(picture(8000, 40))
    [turn] = sdk.anthropic_results({"a": result})
    _, shown = turn["content"][0]["content"]
    assert opened(shown["source"]["data"]).size == (2000, 10)
    assert opened(result.displays[0]["image/png"]).size == (8000, 40)

    result.displays[0]["image/png"] = result.displays[0]["image/png"][:400]
    [item] = sdk.openai_results({"a": result})
    [text] = item["output"]
    assert "Display 1 cannot be shown" in text["text"]


@pytest.mark.parametrize(
    ("mode", "kind", "grey"),
    [
        ("L", "PNG", 128),
        ("P", "PNG", (128,) * 3),
        ("LA", "PNG", (128, 255)),
        ("I;16", "PNG", 128 << 8),
        ("CMYK", "JPEG", (127, 127, 127, 0)),
    ],
)
def test_a_smaller_copy_keeps_its_type_and_colour(mode, kind, grey):
    copy = opened(saved(Image.new(mode, (1, 4001), grey), kind).for_a_model().base64)
    assert (copy.format, copy.size) == (kind, (1, 2000))
    assert copy.convert("L").getpixel((0, 9)) == pytest.approx(128, abs=2)


def test_a_picture_is_decoded_only_if_it_must_be_and_can_be():
    fits = saved(Image.new("1", (2000, 2000)))
    assert fits.for_a_model() is fits
    assert saved(Image.new("1", (5001, 5000))).for_a_model() is None


def test_a_heavy_picture_shrinks_until_an_api_takes_it():
    noise = Image.frombytes("RGB", (1200, 1200), random.Random(0).randbytes(3 * 1200**2))
    assert len(saved(noise).for_a_model().base64) <= 5 << 20 < len(saved(noise).base64)


def test_a_route_serves_the_same_tool_as_the_sdk(conversation, gateway):
    def tool_of(profile):
        return gateway.http.get(f"/v1/profiles/{profile}").json()["tool"]

    conversation.upload(b"1", "served.bin")
    served = gateway.http.get(f"/v1/conversations/{conversation.id}/tool").json()
    assert served.items() <= sdk.openai_tool(conversation.tool_description()).items()
    assert "served.bin" in served["description"]
    assert "may take 7 s" in tool_of("small")["description"] and tool_of("tables") is None


def test_only_a_dataframe_comes_with_a_table(conversation):
    table = conversation.run("import pandas; pandas.DataFrame({'a': [1, None]})").table
    assert (table.columns, table.rows) == (["a"], [[1], [None]])
    assert conversation.run("[1]").table is None
