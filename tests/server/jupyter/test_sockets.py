"""The WebSocket itself: other messages, bad frames, slow clients, and the ways it ends."""

import json
import struct

import pytest
import websocket
from hypothesis import given
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed, InvalidStatus

from kernelgateway.errors import Invalid
from kernelgateway.server.jupyter import messages
from tests.gateways import RunningGateway
from tests.server.jupyter.sockets import ENDLESS, Socket, channels


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.until("nothing")
    return closed.value.rcvd.code


def test_kernel_info_is_answered_while_the_sandbox_is_busy(jupyter, socket):
    running = socket.submit(ENDLESS)
    socket.until("stream")
    info = socket.ask("kernel_info_request").content
    python = jupyter.http.get("/v1/profiles/default").json()["python"]
    assert (info["protocol_version"], info["language_info"]["version"]) == ("5.3", python)
    assert socket.receive()["content"] == {"execution_state": "busy"}
    assert socket.ask("interrupt_request", channel="control").reply["channel"] == "control"
    assert socket.answer(running).error["ename"] == "KeyboardInterrupt"


@pytest.mark.parametrize(
    "kind", ["debug", "create_subshell", "list_subshell", "delete_subshell", "history", "unheard"]
)
def test_other_requests_are_refused_with_their_reply(socket, kind):
    answer = socket.ask(f"{kind}_request", {"seq": 4, "command": "evaluate"}, "control")
    assert answer.kinds == ["busy", f"{kind}_reply", "idle"]
    assert (answer.content["status"], answer.content["ename"]) == ("error", "NotSupported")
    if kind == "debug":
        assert (answer.content["success"], answer.content["request_seq"]) == (False, 4)


def test_a_comm_is_closed_at_once_even_with_buffers(socket):
    header = {"msg_id": "c", "msg_type": "comm_open"}
    message = json.dumps({"header": header, "content": {"comm_id": "w"}}).encode()
    socket.ws.send(struct.pack("!III", 2, 12, 12 + len(message)) + message + b"\xff")
    assert socket.answer("c").all("comm_close") == [{"comm_id": "w", "data": {}}]
    assert socket.ask("comm_info_request").content == {"status": "ok", "comms": {}}


@pytest.mark.parametrize(
    "frame",
    [
        "",
        "[]",
        b"\xff\x00",
        b"\0\0\0\2\xff\xff\xff\xff\0\0\0\0",
        pytest.param("[" * 100_000, id="deep"),
        '{"header": null}',
        '{"header": {"msg_id": 1, "msg_type": "execute_request"}}',
        '{"header": {"msg_id": "1", "msg_type": "execute_request", "date": NaN}}',
        pytest.param(json.dumps({"header": {"msg_id": "1" * 5000, "msg_type": "a"}}), id="long"),
    ],
)
def test_a_malformed_frame_is_named_and_the_socket_goes_on(socket, frame):
    socket.ws.send(frame)
    assert socket.until("error")["content"]["ename"] == "InvalidMessage"
    assert socket.run("1").value == "1"


@pytest.mark.parametrize("content", [[1], {"code": 1}, {"code": "1", "user_expressions": [1]}])
def test_malformed_content_gets_an_error_and_idle(socket, content):
    answer = socket.ask("execute_request", content)
    assert answer.kinds == ["busy", "error", "execute_reply", "idle"]
    assert answer.error["evalue"].startswith("content")


def test_a_lone_surrogate_is_escaped_as_in_rest(socket):
    assert socket.run("len('\ud800')").value == "1"
    assert socket.ask("complete_request", {"code": "'\ud800'; prin"}).content["status"] == "ok"


_JSON = st.recursive(
    st.none() | st.floats() | st.text(st.characters(exclude_categories=()), max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["header", "msg_id", "msg_type"]), inner)
    ),
)


@given(st.binary() | _JSON.map(json.dumps))
def test_any_frame_is_refused_or_can_be_answered(frame):
    try:
        request = messages.parse(frame)
    except Invalid as refused:
        assert refused.code == "invalid_message"
    else:
        answer = json.loads(messages.encode("s", request, "shell", "status", {}, None).encode())
        assert answer["parent_header"] == json.loads(frame)["header"]


def test_a_frame_far_above_the_limit_on_code_closes_the_socket(start):
    socket = start("careful")
    socket.submit("#" * 140_000)
    assert close_code(socket) == 1009


def test_the_queue_is_bounded(start):
    socket = start()
    socket.submit(ENDLESS)
    socket.until("stream")
    ids = [socket.submit("#" * 1_000_000) for _ in range(18)]
    assert socket.answer(ids[-1]).error["ename"] == "QueueFull"


def test_a_stalled_client_is_cut_off_and_holds_nothing_up(jupyter, start):
    socket = start("wordy")
    url = channels(jupyter.url, socket.kernel, f"?token={jupyter.token}")
    stalled = websocket.create_connection(url, http_no_proxy=["*"])

    def connections():
        return jupyter.http.get(f"/api/kernels/{socket.kernel}").json()["connections"]

    assert connections() == 2
    for _ in range(40):
        assert socket.run("print('é' * 500_000)").content["status"] == "ok"
        if connections() == 1:
            break
    assert connections() == 1
    stalled.shutdown()


def test_a_client_that_connects_again_gets_the_rest_of_its_answer(jupyter, socket):
    with Socket(jupyter.url, socket.kernel, jupyter.token, "?session_id=tab") as first:
        running = first.submit(ENDLESS)
        first.until("stream")
    with Socket(jupyter.url, socket.kernel, jupyter.token, "?session_id=tab") as second:
        second.send("interrupt_request", channel="control")
        assert second.answer(running).kinds[-3:] == ["error", "execute_reply", "idle"]
    assert "execute_reply" not in socket.answer(running).kinds


def test_a_kernels_sockets_are_limited(jupyter, start):
    kernel = start().kernel
    others = [Socket(jupyter.url, kernel, jupyter.token) for _ in range(15)]
    with pytest.raises(InvalidStatus, match="429"):
        Socket(jupyter.url, kernel, jupyter.token)
    for other in others:
        other.ws.close()


def test_a_restart_drops_variables_and_waiting_cells(jupyter, start):
    socket = start()
    socket.submit(f"x = 1\n{ENDLESS}", stop_on_error=False)
    socket.until("stream")
    waiting = socket.submit("x = 2")
    socket.ask("kernel_info_request")
    assert jupyter.http.post(f"/api/kernels/{socket.kernel}/restart").json()["id"] == socket.kernel
    assert "restarted" in socket.answer(waiting).error["evalue"]
    assert socket.run("'x' in dir()").value == "False"


@pytest.mark.parametrize("way", ["message", "kernels", "conversations"])
def test_the_end_of_a_conversation_closes_its_sockets(jupyter, start, way):
    socket = start()
    if way == "message":
        assert socket.ask("shutdown_request", channel="control").content["status"] == "ok"
    elif way == "kernels":
        assert jupyter.http.delete(f"/api/kernels/{socket.kernel}").status_code == 204
    else:
        jupyter.http.delete(f"/v1/conversations/{socket.kernel}")
        assert socket.run("1").error["ename"] == "ConversationEnded"
    assert close_code(socket) == 1000
    assert jupyter.http.get(f"/api/kernels/{socket.kernel}").status_code == 404
    assert jupyter.http.get(f"/v1/conversations/{socket.kernel}").json()["state"] == "ended"


def test_a_shutdown_answers_the_running_cell_before_it_closes():
    with RunningGateway(shutdown_seconds=0, profiles={"default": {"pool": 0}}) as gateway:
        kernel = gateway.http.post("/api/kernels").json()["id"]
        with Socket(gateway.url, kernel, gateway.token) as socket:
            running = socket.submit(ENDLESS)
            socket.until("stream")
            gateway.stop(wait=False)
            assert socket.answer(running).error["ename"] == "KeyboardInterrupt"
            assert close_code(socket) == 1001
