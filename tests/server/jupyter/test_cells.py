"""Cells over the WebSocket: what a client ends up with is what the record holds."""

import base64
import json

import pytest
from jupyter_kernel_client.client import output_hook

from kernelgateway.server.jupyter.fitting import Fitter
from tests.server.jupyter.sockets import CHART, ENDLESS, PNG, Socket


def recorded(gateway, socket, answer):
    return gateway.http.get(f"/v1/conversations/{socket.kernel}/cells/{answer.cell}").json()


def notebook(gateway, socket):
    return gateway.http.get(f"/v1/conversations/{socket.kernel}/notebook").json()


def events(gateway, socket):
    return [e["event"] for e in notebook(gateway, socket)["metadata"]["kernelgateway"]["entries"]]


def test_a_cell_gets_the_protocols_messages_in_order(start):
    answer = start().run("print(1)\n2")
    assert answer.kinds == [
        "busy", "execute_input", "stream", "execute_result", "execute_reply", "idle",
    ]  # fmt: skip
    assert (answer.stream("stdout"), answer.value) == ("1\n", "2")
    assert answer.all("execute_result")[0]["execution_count"] == 1
    assert answer.content == {
        "status": "ok", "execution_count": 1, "payload": [], "user_expressions": {},
    }  # fmt: skip
    for message in answer.messages:
        assert message["msg_id"] == message["header"]["msg_id"]
        assert message["msg_type"] == message["header"]["msg_type"]
        assert message["parent_header"]["session"] == "test"


def test_a_kernel_is_the_conversation_with_its_id(jupyter, socket):
    base = f"/v1/conversations/{socket.kernel}"
    jupyter.http.put(f"{base}/inputs/word.txt", content=b"shared")
    jupyter.http.post(f"{base}/cells", json={"code": "word = open('/inputs/word.txt').read()"})
    socket.run("open('loud.txt', 'w').write(word.upper())")
    assert jupyter.http.get(f"{base}/artifacts/loud.txt").content == b"SHARED"


def test_output_arrives_while_the_cell_runs_and_an_interrupt_keeps_variables(jupyter, socket):
    id = socket.submit(f"kept = 7\n{ENDLESS}")
    assert socket.until("stream")["content"]["text"] == "begun\n"
    model = jupyter.http.get(f"/api/kernels/{socket.kernel}").json()
    assert (model["execution_state"], model["connections"]) == ("busy", 1)
    assert jupyter.http.post(f"/api/kernels/{socket.kernel}/interrupt").status_code == 204
    assert socket.answer(id).error["ename"] == "KeyboardInterrupt"
    assert socket.run("kept").value == "7"


@pytest.mark.parametrize(
    "code",
    [
        "for n in range(20_000): print('line', n)",
        "print('no newline', end='')",
        "print('\\x1b[31mred\\x1b[0m', 'AKIA' + 'ABCDEFGHIJKLMNOP')",
        "for n in range(30): display(n)",
        "from IPython.display import clear_output\nprint(1)\nclear_output()\nprint(2)",
        "shown = display('a', display_id=True)\nshown.update('b')",
        "from IPython.display import HTML\ndisplay(HTML('<script>1</script>'))",
        "import sys\nprint('warned', end='', file=sys.stderr)\n'v' * 50_000",
        CHART,
    ],
)
def test_a_client_ends_up_with_the_recorded_result(jupyter, socket, code):
    answer, outputs = socket.run(code), []
    for message in answer.messages:
        output_hook(outputs, message)
    result = recorded(jupyter, socket, answer)

    def stream(name):
        return "".join(output["text"] for output in outputs if output.get("name") == name)

    def data(kind):
        return [output["data"] for output in outputs if output["output_type"] == kind]

    notices = [f"Notice: {notice['message']}" for notice in result["notices"]]
    assert result["status"] == "ok"
    assert stream("stdout") == result["stdout"]
    assert stream("stderr").splitlines() == [*result["stderr"].splitlines(), *notices]
    assert data("display_data") == result["displays"]
    assert data("execute_result") == [{"text/plain": result["value"]}] * bool(result["value"])


@pytest.mark.parametrize(
    ("spec", "code", "status", "name", "told"),
    [
        ("python3", "1 / 0", "error", "ZeroDivisionError", "division by zero"),
        ("python3", "1 +", "error", "SyntaxError", "invalid syntax"),
        ("python3", "!ls", "denied", "PolicyDenied", "did not run"),
        ("python3", "import os\nos._exit(3)", "crashed", "KernelCrashed", "rolled back"),
        ("brief", ENDLESS, "timeout", "TimeoutError", "limit of 1 s"),
        ("careful", "eval('1')", "pending_approval", "PendingApproval", "waits for an approver"),
    ],
)
def test_every_other_ending_is_an_error_and_then_idle(start, spec, code, status, name, told):
    socket = start(spec)
    socket.run("x = 1")
    answer = socket.run(code)
    assert answer.kinds[-3:] == ["error", "execute_reply", "idle"]
    assert answer.error["ename"] == answer.content["ename"] == name
    assert told in "\n".join(answer.error["traceback"])
    assert answer.content["status"] == "error"
    assert answer.reply["metadata"]["kernelgateway"]["status"] == status


def test_an_error_carries_the_notices_and_the_hint(jupyter, socket):
    jupyter.http.put(f"/v1/conversations/{socket.kernel}/inputs/data.txt", content=b"1")
    answer = socket.run("print('x' * 100_000)\nopen('data.txt')")
    *_, notice, hint = answer.error["traceback"]
    assert notice.startswith("Notice: stdout had 100,001 bytes")
    assert hint.startswith("Hint: ") and "/inputs/data.txt" in hint


def test_a_refused_cell_is_an_error_and_takes_no_number(start):
    socket = start("careful")
    assert socket.run("#" * 1001).error["ename"] == "CodeTooLarge"
    assert socket.run("1").content["execution_count"] == 1


@pytest.mark.parametrize(
    ("spec", "there", "told"), [("python3", "True", "restored"), ("forgetful", "False", "lost")]
)
def test_what_became_of_variables_between_cells_is_told(jupyter, start, spec, there, told):
    socket = start(spec)
    socket.run("x = 1")
    conversation = jupyter.server.gateway.in_memory.get(socket.kernel)
    jupyter.call(conversation.suspend())
    answer = socket.run("'x' in dir()")
    assert answer.value == there
    assert answer.reply["metadata"]["kernelgateway"]["variables"] == told
    assert told in answer.stream("stderr")
    assert socket.run("1").stream("stderr") == ""


def test_a_silent_cell_is_recorded_like_any(jupyter, socket):
    answer = socket.run("quiet = 5\nquiet", silent=True, store_history=False)
    assert answer.kinds == ["busy", "execute_reply", "idle"]
    (cell,) = (c for c in notebook(jupyter, socket)["cells"] if c["id"] == answer.cell)
    assert cell["source"] == "quiet = 5\nquiet"
    assert cell["outputs"][0]["data"] == {"text/plain": "5"}


def test_user_expressions_are_refused_and_not_run(socket):
    answer = socket.run("seen = []", user_expressions={"a": "seen.append(1)"})
    assert answer.content["status"] == "ok"
    assert answer.content["user_expressions"]["a"]["ename"] == "NotSupported"
    assert socket.run("seen").value == "[]"


def test_a_whole_notebook_sent_at_once_runs_in_order(socket):
    ids = [socket.submit("order = []"), *(socket.submit(f"order.append({n})") for n in range(40))]
    assert {socket.answer(id).content["status"] for id in ids} == {"ok"}
    assert socket.run("order == list(range(40))").value == "True"


@pytest.mark.parametrize(("stop", "status"), [(True, "aborted"), (False, "ok")])
def test_stop_on_error_decides_whether_waiting_cells_run(socket, stop, status):
    socket.submit(f"ran = False\n{ENDLESS}", stop_on_error=stop)
    socket.until("stream")
    waiting = socket.submit("ran = True")
    socket.send("interrupt_request", channel="control")
    answer = socket.answer(waiting)
    assert answer.content["status"] == status
    assert bool(answer.all("error")) == stop
    assert socket.run("ran").value == str(not stop)


def test_a_picture_too_large_for_a_frame_is_named_and_can_be_fetched(jupyter, socket):
    answer = socket.run(
        "import os, PIL.Image\nPIL.Image.frombytes('RGB', (600, 600), os.urandom(1_080_000))"
    )
    assert "image/png left out" in answer.value
    assert f"GET /v1/conversations/{socket.kernel}/cells/{answer.cell}" in answer.stream("stderr")
    picture = base64.b64decode(recorded(jupyter, socket, answer)["displays"][0]["image/png"])
    assert picture.startswith(PNG) and len(picture) > 1 << 20


def test_long_text_and_code_stay_within_a_frame(jupyter, start):
    socket = start("wordy")
    answer = socket.run(f"# {'é' * 400_000}\nprint('é' * 400_000)")
    assert answer.stream("stdout") == recorded(jupyter, socket, answer)["stdout"]
    assert answer.stream("stdout").count("é") > 200_000
    assert answer.all("execute_input")[0]["code"].endswith("more characters]")


def test_a_value_too_large_for_a_frame_is_cut_and_named():
    fitter = Fitter()
    (part,) = fitter.output("execute_result", {"data": {"text/plain": f"a{'é' * 400_000}z"}})
    text = part["data"]["text/plain"]
    assert (text[0], text[-1], fitter.left_out) == ("a", "z", {"a text"})
    assert len(json.dumps(part)) < 1 << 20


def test_completion_and_help_work_and_are_recorded(jupyter, socket):
    socket.run("def a_rare_name():\n    'Its help.'")
    completed = socket.ask("complete_request", {"code": "1 + a_rare", "cursor_pos": 10}).content
    assert (completed["matches"], completed["cursor_start"]) == (["a_rare_name"], 4)
    helped = socket.ask("inspect_request", {"code": "a_rare_name", "cursor_pos": 3}).content
    assert helped["found"] and "Its help." in helped["data"]["text/plain"]
    started = [e for e in events(jupyter, socket) if e["type"] == "inspection_started"]
    assert [(e["kind"], e["code"]) for e in started] == [
        ("complete", "1 + a_rare"),
        ("inspect", "a_rare_name"),
    ]


def test_too_many_completions_are_a_shorter_list(start):
    socket = start()
    socket.run("d = {f'{n:0140}': n for n in range(1000)}")
    reply = socket.ask("complete_request", {"code": "d['", "cursor_pos": 3}).content
    assert reply["status"] == "ok"
    assert 100 < len(reply["matches"]) < 1000


def test_a_completion_that_never_ends_is_stopped(start):
    socket = start("brief")
    socket.run("import time\nclass Slow:\n    def __dir__(self): time.sleep(60)\nslow = Slow()")
    reply = socket.ask("complete_request", {"code": "slow.", "cursor_pos": 5}).content
    assert (reply["status"], reply["ename"]) == ("error", "Timeout")
    assert socket.run("1").value == "1"


def test_a_kernels_own_replies_are_checked_for_shape(start):
    socket = start()
    socket.run("kernel = get_ipython().kernel")

    def claiming(method, **reply):
        socket.run(f"kernel.do_{method} = lambda *_: {reply | {'status': 'ok'}!r}")
        return socket.ask(f"{method}_request", {"code": "ab", "cursor_pos": 2}).content

    for wrong in ({"matches": [1]}, {"cursor_end": 3}, {"cursor_start": "0"}):
        reply = {"matches": ["a"], "cursor_start": 0, "cursor_end": 2} | wrong
        assert claiming("complete", **reply)["ename"] == "InvalidReply"
    assert claiming("inspect", found=True, data=[])["ename"] == "InvalidReply"
    data = {"text/html": "<script>1</script>", "text/plain": "\x1b[31mplain"}
    assert claiming("inspect", found=True, data=data)["data"] == {"text/plain": "plain"}


def test_open_webuis_habits(jupyter):
    http, query = jupyter.client(), f"?token={jupyter.token}"
    kernel = http.post(f"/api/kernels{query}").json()["id"]
    header = {"msg_id": "1", "msg_type": "execute_request", "date": "", "version": "5.3"}
    message = {
        "header": header,
        "parent_header": {},
        "channel": "shell",
        "content": {"code": CHART},
    }
    with Socket(jupyter.url, kernel, query=query) as socket:
        socket.ws.send(json.dumps(message))
        (chart,) = socket.answer("1").all("display_data")
    assert base64.b64decode(chart["data"]["image/png"]).startswith(PNG)
    assert http.delete(f"/api/kernels/{kernel}{query}").status_code == 204


def test_smolagents_habits(jupyter):
    created = jupyter.http.post("/api/kernels")
    assert created.status_code == 201

    def run(code):
        header = {"msg_id": "1", "msg_type": "execute_request", "version": "5.0"}
        with Socket(jupyter.url, created.json()["id"], query=f"?token={jupyter.token}") as socket:
            socket.ws.send(json.dumps({"header": header, "content": {"code": code}}))
            return socket.answer("1")

    final = base64.b64encode(json.dumps(list(range(500))).encode()).decode()
    run("class FinalAnswerException(BaseException): pass")
    answer = run(f"print('x' * 100_000)\nraise FinalAnswerException({final!r})")
    assert (answer.error["ename"], answer.error["evalue"]) == ("FinalAnswerException", final)
    assert answer.content["execution_count"] == 2
    jupyter.http.delete(created.headers["Location"])
