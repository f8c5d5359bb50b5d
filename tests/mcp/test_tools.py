"""Each tool, through the MCP SDK's client in this process."""

import base64
import json
import os
import re

from kernelgateway.client import AsyncClient
from kernelgateway.mcp.folders import Folders
from tests.mcp.clients import model_on


async def test_files_go_in_and_come_back_by_their_kind(gateway):
    async with model_on(gateway) as model:
        added = json.loads(await model.text("add_input", name="t.csv", text="n\n1\n"))
        assert (added["path"], added["summary"]["rows"]) == ("/inputs/t.csv", 1)
        await model.get("add_input", name="b.gz", base64="H4sIAAAAAAAAAwMAAAAAAAAAAAA=")
        code = (
            "import shutil, PIL.Image; shutil.copy('/inputs/b.gz', '.'); x = 1\n"
            "PIL.Image.new('L', (2, 2)).save('p.png'); open('long.txt', 'w').write('€' * 20000)"
        )
        await model.get("execute_python", code=code)
        await model.get("restart")
        assert "NameError" in await model.error("execute_python", code="x")

        listed = json.loads(await model.text("list_artifacts"))
        assert [file["name"] for file in listed] == ["b.gz", "long.txt", "p.png"]
        [binary] = await model.get("read_artifact", name="b.gz")
        assert base64.b64decode(binary.resource.blob)[:2] == b"\x1f\x8b"
        [image] = await model.get("read_artifact", name="/outputs/p.png")
        assert (image.type, image.mime_type) == ("image", "image/png")
        start, more = await model.get("read_artifact", name="long.txt")
        offset = int(re.search(r"offset to (\d+)", more.text)[1])
        [rest] = await model.get("read_artifact", name="long.txt", offset=offset)
        assert start.text + rest.text == "€" * 20000

        assert "list_artifacts" in await model.error("read_artifact", name="none.txt")
        assert "60000 bytes" in await model.error("read_artifact", name="long.txt", offset=60001)
        assert "exactly one" in await model.error("add_input", name="a", text="", base64="")
        assert "decoded" in await model.error("add_input", name="a", base64="*")
        assert "need a name" in await model.error("add_input", text="a")
        assert "code: Field required" in await model.error("execute_python", source="1")


async def test_a_profile_for_operations_offers_no_way_to_run_code(gateway):
    async with model_on(gateway, "tables") as model:
        assert {tool.name for tool in (await model.client.list_tools()).tools} == {
            *("describe", "total", "duplicates", "filter", "convert"),
            *("new_conversation", "add_input", "add_message", "list_artifacts", "read_artifact"),
        }
        assert "The tools here are" in await model.error("execute_python", code="1")
        await model.get("add_input", name="t.csv", text="item,price\na,0.10\nb,0.20\n")
        total = await model.text("total", input="t.csv", columns=["price"])
        assert json.loads(total)["total"] == "0.30"
        where = [{"column": "item", "test": "in", "value": ["b"]}]
        await model.get("filter", input="t.csv", where=where, output="b.csv")
        assert (await model.text("read_artifact", name="b.csv")).split()[1:] == ["b,0.20"]
        assert "cost" in await model.error("total", input="t.csv", columns=["cost"])


async def test_a_model_awaits_an_approval_and_outlives_an_ended_conversation(gateway):
    token = gateway.make_token("mcp-approver", ["approver", "agent", "reviewer"])
    async with model_on(gateway, "careful") as model, AsyncClient(gateway.url, token) as person:
        cell = re.search(r"of cell (\w+)", await model.text("execute_python", code="6 * 7"))[1]
        [approval] = [waiting for waiting in await person.approvals() if waiting.cell == cell]
        await person.decide(approval, approve=True)
        assert await model.text("get_result", cell=cell) == "42"

        await (await person.attach(approval.conversation)).end()
        assert "starts a new one" in await model.error("restart")
        await model.get("restart")


async def test_host_files_are_reached_only_inside_the_named_folders(gateway, tmp_path):
    first, second, outside = (tmp_path / name for name in ("first", "second", "first-not"))
    for folder in (first, second, outside):
        folder.mkdir()
    for file in (outside / "canary", first / ".env", first / "mine.txt", second / "two.txt"):
        file.write_text("the user's")
    (first / "link").symlink_to(outside / "canary")
    (first / "door").symlink_to(outside)
    (first / "new.txt").symlink_to(outside / "new.txt")
    (first / "inner").symlink_to(first / "mine.txt")
    os.mkfifo(first / "pipe")

    async with model_on(gateway, folders=Folders([first, second])) as model:
        for path in ("mine.txt", "two.txt", "inner", f"{outside}/../first/mine.txt"):
            assert json.loads(await model.text("add_input", path=path))["size"] == 10
        for path in (f"{outside}/canary", f"{outside}/none", "../first-not/canary", "a\0"):
            assert "outside the folders" in await model.error("add_input", path=path)
        for path in ("link", "door/canary", ".env"):
            assert "outside the folders" in await model.error("add_input", path=path)
        assert "not a regular file" in await model.error("add_input", path="pipe")
        assert "have no file" in await model.error("add_input", path="none.txt")
        assert "'/inputs/second/two.txt'" in await model.text("add_input", path=str(second))
        (second / "two.txt").write_text("corrected")
        assert "1 of them replaced" in await model.text("add_input", path=str(second))
        assert "door is a link" in await model.error("add_input", path=".")
        assert "outside the folders" in await model.error("add_input", path="door")

        names = ["ok.txt", "mine.txt", "new.txt", "door/a.txt", ".git/config"]
        code = (
            "import os; os.mkdir('door'); os.mkdir('.git')\n"
            f"for name in {names}: open(name, 'w').write('the model')"
        )
        await model.get("execute_python", code=code)
        for name in names[1:-1]:
            assert re.search("exists|outside", await model.error("save_artifact", name=name))
        assert "not among" in await model.error("save_artifact", name=".git/config")
        for folder in ("..", "door", str(outside), ".git"):
            assert "outside" in await model.error("save_artifact", name="ok.txt", folder=folder)
        await model.get("save_artifact", name="mine.txt", folder="results")
    assert (first / "results/mine.txt").read_text() == "the model"
    assert (first / "mine.txt").read_text() == "the user's"
    assert os.listdir(outside) == ["canary"]
    assert not (first / ".git").exists()
