"""The rules by which hosts and model APIs refuse or change a tool or a result."""

import base64
import io
import json

import pytest
from jsonschema import Draft202012Validator
from PIL import Image

from kernelgateway.client import AsyncClient
from kernelgateway.mcp import contents
from kernelgateway.mcp.folders import Folders
from kernelgateway.mcp.session import TOOLS
from kernelgateway.policy.operations import Filter
from tests.mcp.clients import model_on

NOISE = """
import numpy, PIL.Image
noise = PIL.Image.fromarray(numpy.random.randint(0, 256, (600, 600, 3), 'uint8'))
"""


def schemas_in(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    inner += [*schema.get("$defs", {}).values(), *filter(None, [schema.get("items")])]
    for each in inner:
        yield from schemas_in(each)


def check_schema(whole):
    Draft202012Validator.check_schema(whole)
    assert whole["type"] == "object" and not whole.keys() & {"anyOf", "oneOf", "allOf"}
    for schema in schemas_in(whole):
        assert not isinstance(schema.get("type"), list)
        assert schema.get("type") != "array" or schema["items"]
        bounds = [value for key, value in schema.items() if key.lower().endswith("imum")]
        assert all(abs(bound) < 2**53 for bound in bounds)


async def checked(model, tool, **arguments):
    result = await model.client.call_tool(tool, arguments)
    assert len(json.dumps(result.model_dump(mode="json", by_alias=True))) < 1_000_000
    assert result.structured_content is None
    assert not result.is_error or {block.type for block in result.content} == {"text"}
    return result


def test_the_schema_of_filter_is_also_fit_to_be_passed_on_as_it_is():
    check_schema(Filter.model_json_schema())


@pytest.mark.parametrize("profile", ["default", "open"])
async def test_every_tool_is_listed_as_hosts_need_it(gateway, tmp_path, profile):
    async with model_on(gateway, profile, Folders([tmp_path])) as model:
        tools = {tool.name: tool for tool in (await model.client.list_tools()).tools}
    assert set(tools) == set(TOOLS)
    for tool in tools.values():
        check_schema(tool.input_schema)
        for schema in schemas_in(tool.input_schema):
            assert ("type" in schema) != ("anyOf" in schema) and schema.get("type") != "null"
            assert not schema.keys() & {"$ref", "const", "pattern", "exclusiveMinimum", "maxItems"}
        assert 0 < len(tool.description) <= 2048
        assert None not in tool.annotations.model_dump(exclude={"title"}).values()
    python = tools["execute_python"]
    for fact in ("Memory is", "pandas", "xlsxwriter", "an earlier chat's"):
        assert fact in python.description
    assert python.annotations.open_world_hint == (profile == "open")
    assert python.annotations.destructive_hint == (profile == "open")
    assert tools["restart"].annotations.destructive_hint
    assert tools["describe"].annotations.read_only_hint


async def test_a_long_description_goes_on_in_the_first_argument(gateway):
    async with AsyncClient(gateway.url, gateway.token) as backend:
        conversation = await backend.start(key="wide tables")
        names = [f"column_{number}" for number in range(60)]
        await conversation.upload(f"{','.join(names)}\n{'1,' * 59}1\n".encode(), "t.csv")
        async with model_on(gateway, key="wide tables") as model:
            tools = {tool.name: tool for tool in (await model.client.list_tools()).tools}
        whole = await conversation.tool_description()
        await conversation.end()
    assert "new_conversation" not in tools
    python = tools["execute_python"]
    rest = python.input_schema["properties"]["code"]["description"]
    assert len(python.description) <= 2048 and "column_59" in rest
    assert set(whole.splitlines()) <= {*python.description.splitlines(), *rest.splitlines()}


async def test_every_kind_of_result_is_one_that_hosts_take(gateway):
    async with model_on(gateway) as model:
        four = await checked(model, "execute_python", code=NOISE + "display(*[noise] * 4)")
        pictures = [Image.open(io.BytesIO(base64.b64decode(p.data))) for p in four.content[1:]]
        assert len(pictures) == 4 and min(picture.width for picture in pictures) > 300

        failed = await checked(model, "execute_python", code="display(noise); 1 / 0")
        assert [block.type for block in failed.content] == ["text", "image"]
        assert "ZeroDivisionError" in failed.content[0].text
        assert failed.meta["kernelgateway"]["status"] == "error"
        assert (await checked(model, "execute_python", code="1 / 0")).is_error

        code = """noise.save('noise.png'); open('a.txt', 'w').write('\\u202eé' * 10**6)
import zipfile
for size in (690_000, 800_000):
    with zipfile.ZipFile(f'{size}.zip', 'w') as archive: archive.writestr('a.txt', 'a' * size)"""
        await checked(model, "execute_python", code=code)
        for name in ("noise.png", "a.txt", "690000.zip"):
            assert not (await checked(model, "read_artifact", name=name)).is_error
        assert (await checked(model, "read_artifact", name="800000.zip")).is_error
        await checked(model, "add_input", name="t.csv", text="n\n1\n")
        assert not (await checked(model, "describe", input="t.csv")).is_error
        for tool in ("list_artifacts", "restart", "no_such_tool", "filter"):
            await checked(model, tool)


def test_a_text_that_a_profile_lets_grow_keeps_its_ends_and_tells_of_the_cut():
    [block] = contents.of_text(f"first{'é' * 2_000_000}last").content
    assert 100_000 < len(json.dumps(block.text)) <= 200_000
    assert block.text.startswith("first") and block.text.endswith("last")
    assert f"{2_000_000 - block.text.count('é'):,} characters are left out" in block.text


async def test_a_model_can_leave_an_earlier_chats_conversation(gateway):
    async with model_on(gateway) as model, AsyncClient(gateway.url, gateway.token) as backend:
        earlier = await checked(model, "execute_python", code="x = open('a.txt', 'w').write('a')")
        await model.get("new_conversation")
        assert await model.text("list_artifacts") == "[]"
        missed = await model.error("execute_python", code="x")
        assert "NameError" in missed and "conversation key" not in missed
        left = await backend.attach(earlier.meta["kernelgateway"]["conversation"])
        assert (await left.info()).ended
