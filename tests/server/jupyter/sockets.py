"""A bare client of the kernel protocol, which sees every frame."""

import json
import uuid
from dataclasses import dataclass

from websockets.sync.client import connect

CHART = "import matplotlib.pyplot as plt\nplt.plot([1, 3, 2])\nplt.show()"
PNG = b"\x89PNG"
ENDLESS = "import time\nprint('begun', flush=True)\ntime.sleep(60)"


def channels(url, kernel, query=""):
    return f"{url.replace('http', 'ws', 1)}/api/kernels/{kernel}/channels{query}"


@dataclass
class Answer:
    messages: list

    @property
    def kinds(self):
        return [m["content"].get("execution_state", m["msg_type"]) for m in self.messages]

    @property
    def reply(self):
        (reply,) = (m for m in self.messages if m["channel"] != "iopub")
        return reply

    @property
    def content(self):
        return self.reply["content"]

    @property
    def cell(self):
        return self.reply["metadata"]["kernelgateway"]["cell"]

    @property
    def error(self):
        (error,) = self.all("error")
        return error

    @property
    def value(self):
        (value,) = self.all("execute_result")
        return value["data"]["text/plain"]

    def all(self, kind):
        return [m["content"] for m in self.messages if m["msg_type"] == kind]

    def stream(self, name):
        return "".join(part["text"] for part in self.all("stream") if part["name"] == name)


class Socket:
    """Like several real clients, it closes on a frame above 1 MiB."""

    def __init__(self, url, kernel, token=None, query="", **options):
        self.kernel = kernel
        headers = {"Authorization": f"token {token}"} if token else {}
        self.ws = connect(
            channels(url, kernel, query),
            additional_headers=headers,
            max_size=1 << 20,
            proxy=None,
            **options,
        ).__enter__()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ws.close()

    def send(self, kind, content=None, channel="shell"):
        header = {"msg_id": uuid.uuid4().hex, "msg_type": kind, "session": "test"}
        self.ws.send(json.dumps({"header": header, "channel": channel, "content": content or {}}))
        return header["msg_id"]

    def receive(self):
        return json.loads(self.ws.recv(timeout=60))

    def until(self, kind):
        while (message := self.receive())["msg_type"] != kind:
            pass
        return message

    def answer(self, id):
        """All that has this parent, up to `idle`."""
        answer = Answer([])
        while answer.kinds[-1:] != ["idle"]:
            if (message := self.receive())["parent_header"].get("msg_id") == id:
                answer.messages.append(message)
        return answer

    def ask(self, kind, content=None, channel="shell"):
        return self.answer(self.send(kind, content, channel))

    def submit(self, code, **more):
        return self.send("execute_request", {"code": code, **more})

    def run(self, code, **more):
        return self.answer(self.submit(code, **more))
