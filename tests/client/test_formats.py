"""The shapes themselves are checked against each vendor's types in tests/examples."""

import base64
import re

from kernelgateway import client as sdk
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


def test_a_picture_that_an_api_would_refuse_becomes_a_notice(conversation):
    result = conversation.run(picture(8001, 1))
    assert "image/png" in result.displays[0]
    [item] = sdk.openai_results({"a": result})
    [text] = item["output"]
    assert "Display 1 is too large" in text["text"]
