"""Each loop, through its vendor's real library, against a scripted model on loopback."""

import json
import re
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tests.client.proxy import listening
from tests.client.users import CHART

# The cells of each turn. The first is a model's usual slip.
TURNS = [
    ["open('invoices.csv')"],
    [CHART, (Path(__file__).parents[2] / "docs/examples/invoice_cell.py").read_text()],
    ["f'{net} pounds'"],
]


class Anthropic:
    history = "messages"

    def reply(self, calls, text):
        content = [
            {"type": "tool_use", "id": id, "name": "execute_python", "input": {"code": code}}
            for id, code in calls.items()
        ]
        return {
            "role": "assistant",
            "content": content or [{"type": "text", "text": text}],
            "stop_reason": "tool_use" if calls else "end_turn",
        }

    def typed(self, request):
        from anthropic import types

        yield types.ToolParam, request["tools"][0]
        for message in request["messages"][2::2]:
            for block in message["content"]:
                yield types.ToolResultBlockParam, block


class Responses:
    history = "input"

    def reply(self, calls, text):
        output = [
            {"type": "function_call", "call_id": id, **function(code)} for id, code in calls.items()
        ]
        said = [{"type": "output_text", "text": text, "annotations": []}]
        return {"output": output or [{"type": "message", "role": "assistant", "content": said}]}

    def typed(self, request):
        from openai.types import responses

        yield responses.FunctionToolParam, request["tools"][0]
        for item in request["input"][1:]:
            if item["type"] != "function_call":
                yield responses.response_input_param.FunctionCallOutput, item


class Chat:
    history = "messages"

    def reply(self, calls, text):
        asked = [{"id": id, "type": "function", "function": function(c)} for id, c in calls.items()]
        message = {"tool_calls": asked} if calls else {"content": text}
        return {"choices": [{"index": 0, "message": {"role": "assistant", **message}}]}

    def typed(self, request):
        from openai.types import chat

        yield chat.ChatCompletionFunctionToolParam, request["tools"][0]
        for message in request["messages"][1:]:
            if message["role"] == "tool":
                yield chat.ChatCompletionToolMessageParam, message
            elif message["role"] == "user":
                for part in message["content"]:
                    yield chat.ChatCompletionContentPartParam, part


def function(code):
    return {"name": "execute_python", "arguments": json.dumps({"code": code})}


def whole(value):
    """pydantic checks an iterable's items only as they are read."""
    if isinstance(value, dict):
        return {key: whole(item) for key, item in value.items()}
    return value if isinstance(value, str | bool) else [whole(item) for item in value]


@pytest.mark.slow
@pytest.mark.parametrize(
    "script, api",
    [
        ("agent_anthropic.py", Anthropic()),
        ("agent_openai.py", Responses()),
        ("agent_openai_chat.py", Chat()),
    ],
)
def test_an_agent_mends_an_error_sees_a_chart_and_answers(
    remote, example, monkeypatch, script, api
):
    requests = []

    class StandIn(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            turn, last = len(requests), json.dumps(request[api.history][-1])
            requests.append(request)
            cells = TURNS[turn] if turn < len(TURNS) else []
            calls = {f"call_{turn}_{number}": code for number, code in enumerate(cells)}
            answer = "".join(re.findall(r"[\d.]+ pounds", last))
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(api.reply(calls, f"It is {answer}.")).encode())

    with listening(StandIn) as url:
        for vendor in ("ANTHROPIC", "OPENAI"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", url)
            monkeypatch.setenv(f"{vendor}_API_KEY", "stand-in")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert example(script, "scripted") == "It is 350.84 pounds.\n"

    first, second, third, last = (json.dumps(request) for request in requests)
    assert "/inputs/invoices.csv" in json.dumps(requests[0]["tools"])
    assert "FileNotFoundError" in second and "FileNotFoundError" not in first
    assert "iVBORw0KGgo" in third and "iVBORw0KGgo" not in second  # a PNG, in base64
    assert [last.count(f'"call_{id}"') for id in ("0_0", "1_0", "1_1", "2_0")] == [2] * 4
    for kind, sent in api.typed(requests[-1]):
        adapter = TypeAdapter(kind)
        assert whole(adapter.validate_python(sent)) == sent
    assert len(Path("out/files/duplicates.csv").read_text().splitlines()) == 6
    assert "scripted" in Path("out/audit.ipynb").read_text()
