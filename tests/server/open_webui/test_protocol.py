"""The requests that Open WebUI makes, without it."""

import io
import json
import re
import secrets
import zipfile

import pytest

from tests import environments
from tests.server.calls import begin, until
from tests.server.open_webui import real

ALL = "/v1/conversations"


class Chat:
    def __init__(self, gateway, token, user, key):
        self.gateway, self.user, self.key = gateway, user, key
        self.http = gateway.client(token)
        self.http.base_url = f"{gateway.url}/open-webui"
        self.http.headers.update({"X-User-Id": user, "X-Session-Id": key})

    def run(self, code):
        return self.http.post("/run_command", json={"code": code})

    def upload(self, name, content, directory="/"):
        params = {"directory": directory}
        return self.http.post("/files/upload", params=params, files={"file": (name, content)})

    def get(self, route, path):
        return self.http.get(f"/files/{route}", params={"path": path})

    def listed(self, directory):
        entries = self.http.get("/files/list", params={"directory": directory}).json()["entries"]
        return {entry["name"]: entry.get("size", entry["type"]) for entry in entries}

    def prompt(self):
        return self.http.get("/system").json()["prompt"]

    def conversations(self):
        found = self.gateway.http.get(ALL, params={"key": self.key, "user": self.user})
        return found.json()["conversations"]


@pytest.fixture
def chat_of(gateway):
    key, chats = secrets.token_hex(8), []

    def make(user="u-1", **limits):
        token = gateway.make_token(secrets.token_hex(8), ["agent"], application=key, **limits)
        chats.append(Chat(gateway, token, user, key))
        return chats[-1]

    yield make
    for chat in chats:
        for each in chat.conversations():
            gateway.http.delete(f"{ALL}/{each['id']}")


def test_a_chat_is_one_conversation_of_one_user_and_looking_starts_none(chat_of):
    chat, renewed, stranger = chat_of(), chat_of(), chat_of("u-2")
    assert chat.listed("/") == {"inputs": "directory", "outputs": "directory"}
    assert "/inputs" in chat.prompt() and chat.conversations() == []
    chat.run("x = 6; open('a.txt', 'w').write('mine')")
    assert renewed.listed("/outputs") == {"a.txt": 4} and renewed.run("x * 7").text.endswith("42")
    assert [each["cells"] for each in chat.conversations()] == [2]
    assert stranger.listed("/outputs") == {}
    assert stranger.get("view", "/outputs/a.txt").status_code == 404
    assert re.match("Error: .*NameError", stranger.run("x").text, re.DOTALL)


@pytest.mark.parametrize(
    ("header", "setting"),
    [("X-User-Id", "TERMINAL_SERVER_CONNECTIONS"), ("X-Session-Id", "contexts.chat.context_id")],
)
def test_a_request_without_its_user_or_chat_is_told_the_setting(chat_of, header, setting):
    chat = chat_of()
    del chat.http.headers[header]
    for reply in (chat.run("1"), chat.upload("a.csv", b"1"), chat.get("view", "a.csv")):
        assert reply.status_code == 400 and setting in reply.json()["detail"]
    assert chat.gateway.http.get(ALL, params={"key": chat.key}).json()["conversations"] == []


def test_only_an_agent_gets_in(gateway):
    reviewer = gateway.make_token(secrets.token_hex(8), ["reviewer"])
    assert [Chat(gateway, t, "u", "k").run("1").status_code for t in (None, reviewer)] == [401, 403]


def test_files_go_in_without_replacing_any_and_come_out_on_the_record(chat_of):
    chat, name = chat_of(), 'Übersicht "Q1" #1.csv'
    first, second = chat.upload(name, b"a\n1\n"), chat.upload(name, b"a\n2\n", "/outputs/")
    assert first.json() == {"path": f"/inputs/{name}", "size": 4}
    assert second.json()["path"] == '/inputs/Übersicht "Q1" #1 (1).csv'
    assert f"{'/inputs/' + name!r} is a table" in chat.prompt()
    assert chat.get("read", f"/inputs/{name}").json() == {"content": "a\n1\n"}

    chat.run(
        "import os; os.mkdir('q'); open('q/page.txt', 'w').write('<script>é')\n"
        "open('q2.csv', 'w', encoding='cp1252').write('é'); open('x.exe', 'wb').write(b'MZ\\0')"
    )
    assert chat.listed("/outputs/") == {"q": "directory", "q2.csv": 1}
    viewed = chat.get("view", "/outputs/q/page.txt")
    assert viewed.text == "<script>é" and "attachment" in viewed.headers["Content-Disposition"]
    assert "not UTF-8" in chat.get("read", "/outputs/q2.csv").json()["content"]
    packed = chat.http.post("/files/archive", json={"paths": ["/outputs/q/", f"/inputs/{name}"]})
    with zipfile.ZipFile(io.BytesIO(packed.content)) as archive:
        assert {path: archive.read(path).decode() for path in archive.namelist()} == {
            f"inputs/{name}": "a\n1\n",
            "outputs/q/page.txt": "<script>é",
        }
    assert chat.get("view", "/outputs/x.exe").status_code == 403
    assert chat.get("view", "/outputs/../etc/passwd").status_code == 404
    shown = [chat.http.post("/display_file", json={"path": p}).json() for p in ("q2.csv", "x.exe")]
    assert shown[0] == {"exists": True, "path": "/outputs/q2.csv"} and shown[1]["exists"] is False
    notebook = chat.gateway.http.get(f"{ALL}/{chat.conversations()[0]['id']}/notebook")
    assert notebook.text.count('"artifact_downloaded"') == 3


def test_the_token_chooses_the_profile_whose_limits_hold(chat_of):
    chat = chat_of(profiles=["small"])
    assert "7 s" in chat.prompt()
    for size in (1001, 1 << 20):
        refused = chat.upload("big.csv", b"1" * size)
        assert refused.status_code == 413 and "input_bytes" in refused.json()["detail"]
    assert chat.listed("/inputs") == {}
    assert chat_of().run("1").is_success  # an open chat keeps its profile
    assert [each["profile"] for each in chat.conversations()] == ["small"]


def test_after_its_conversation_has_ended_a_chat_goes_on_and_the_model_is_told(chat_of):
    chat = chat_of()
    chat.upload("a.csv", b"a\n1\n")
    assert "was ended" not in chat.prompt()
    chat.gateway.http.delete(f"{ALL}/{chat.conversations()[0]['id']}")
    assert "was ended" in chat.prompt() and "a.csv" not in chat.prompt()
    assert chat.get("view", "/inputs/a.csv").content == b"a\n1\n"
    assert chat.run("1").is_success and len(chat.conversations()) == 2


def test_hanging_up_interrupts_the_cell(chat_of):
    chat = chat_of()
    names = ("Authorization", "X-User-Id", "X-Session-Id")
    headers = {name: chat.http.headers[name] for name in names}
    body = json.dumps({"code": "import time; time.sleep(50)"}).encode()
    with begin(chat.gateway, "POST /open-webui/run_command", headers, body):
        until(lambda: any(each["running"] for each in chat.conversations()))
    assert until(lambda: chat.conversations()[0]["statuses"]) == ["interrupted"]


def test_the_manual_gives_the_setting_of_the_compose_file():
    page = (environments.ROOT / "docs/open-webui.md").read_text()
    (shown,) = json.loads(re.search("```json(.*?)```", page, re.DOTALL)[1])
    assert shown == real.documented_connection("http://gateway:8888", "TOKEN")
