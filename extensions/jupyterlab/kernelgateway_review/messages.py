"""Carries a copy's messages to its fork. Every cell that the browser sends gets an ending."""

import asyncio
import contextlib
import json
from typing import Any

from jupyter_client.jsonutil import json_default
from jupyter_server.gateway.connections import GatewayWebSocketConnection
from jupyter_server.gateway.gateway_client import GatewayClient
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.httputil import url_concat
from tornado.ioloop import IOLoop
from tornado.websocket import WebSocketClientConnection, WebSocketError, websocket_connect

_PING_SECONDS = 10
_NOT_SENT = "The gateway cannot be reached, so this cell did not run."
_LOST = "The connection to the gateway broke. Your copy's record shows whether this cell ran."


class Relay(GatewayWebSocketConnection):
    """It connects when there is something to send, so it outlasts an outage and a token."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._sending = asyncio.Lock()
        self._token: str | None = None
        self._unanswered: dict[str, dict[str, Any]] = {}  # the headers of cells, by their ids

    async def connect(self) -> None:
        pass

    def handle_incoming_message(self, message: str | bytes) -> None:
        if isinstance(message, str):  # only widgets send bytes, and a gateway has none
            IOLoop.current().spawn_callback(self._send, json.loads(message))

    async def _send(self, message: dict[str, Any]) -> None:
        header = message["header"]
        if is_cell := header["msg_type"] == "execute_request":
            message["content"]["wait_for_approval"] = True
        async with self._sending:
            try:
                socket = await self._socket()
            except (OSError, HTTPClientError, WebSocketError):
                if is_cell:
                    self._end(header, _NOT_SENT)
                return
            if is_cell:
                self._unanswered[header["msg_id"]] = header
            with contextlib.suppress(WebSocketError):  # `_receive` ends the cell
                await socket.write_message(json.dumps(message))

    async def _socket(self) -> WebSocketClientConnection:
        gateway = GatewayClient.instance()
        # The gateway hangs up on a message that comes after the socket's token has expired.
        if self.ws and (self._token == gateway.auth_token or self._unanswered):
            return self.ws
        if outdated := self.ws:
            self.ws = None
            outdated.close()
        self._token = gateway.auth_token
        url = f"{gateway.ws_url}/api/kernels/{self.kernel_id}/channels"
        url = url_concat(url, {"session_id": self.session.session})
        request = HTTPRequest(url, **gateway.load_connection_args())  # type: ignore[no-untyped-call]
        self.ws = socket = await websocket_connect(request, ping_interval=_PING_SECONDS)
        IOLoop.current().spawn_callback(self._receive, socket)
        return socket

    async def _receive(self, socket: WebSocketClientConnection) -> None:
        while not self.disconnected and (text := await socket.read_message()) is not None:
            message = json.loads(text)
            if message["content"].get("execution_state") == "idle":
                self._unanswered.pop(message["parent_header"].get("msg_id"), None)
            self.handle_outgoing_message(str(text))
        socket.close()
        if socket is self.ws:
            self.ws = None
            while self._unanswered:
                self._end(self._unanswered.popitem()[1], _LOST)

    def _end(self, cell: dict[str, Any], reason: str) -> None:
        error: dict[str, Any] = {"ename": "Unavailable", "evalue": reason, "traceback": [reason]}
        for channel, kind, content in [
            ("iopub", "error", error),
            ("shell", "execute_reply", {"status": "error", "execution_count": None, **error}),
            ("iopub", "status", {"execution_state": "idle"}),
        ]:
            message = self.session.msg(kind, content, cell) | {"channel": channel}
            self.handle_outgoing_message(json.dumps(message, default=json_default))
