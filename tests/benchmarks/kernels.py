"""The one Jupyter WebSocket client that measures both servers."""

import http.client
import json
import socket
import time
import uuid

import websocket


class Kernel:
    def __init__(self, server):
        self._server = server
        # The last cell's status, and the output of all cells.
        self.status, self.printed, self.pictures = None, "", 0
        self._headers = {"Authorization": f"token {server.token}"}
        self.id = json.loads(self._request("POST", "/api/kernels", b"{}"))["id"]
        self._socket = websocket.create_connection(
            f"ws://127.0.0.1:{server.port}/api/kernels/{self.id}/channels",
            header=self._headers,
            timeout=300,
            suppress_origin=True,
            skip_utf8_validation=True,
            socket=socket.create_connection(("127.0.0.1", server.port), 300),
        )
        self._socket.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.shutdown()
        self._request("DELETE", f"/api/kernels/{self.id}")

    def run(self, code, expected=None):
        """Seconds until both the reply and `idle`. With `expected`, the cell must print that."""
        id = uuid.uuid4().hex
        header = {"msg_id": id, "msg_type": "execute_request", "session": self.id, "version": "5.3"}
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        request = {"header": header, "parent_header": {}, "metadata": {}, "content": content}
        frame = json.dumps(request | {"channel": "shell"})
        status, idle, printed = None, False, ""
        begun = time.perf_counter()
        self._socket.send(frame)
        while not (status and idle):
            # Linux forgets this option. Without it the peer waits 40 ms for an acknowledgement.
            self._socket.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            message = json.loads(self._socket.recv())
            if message["parent_header"].get("msg_id") == id:
                kind, content = message["msg_type"], message["content"]
                status = content["status"] if kind == "execute_reply" else status
                idle |= content.get("execution_state") == "idle"
                printed += content["text"] if content.get("name") == "stdout" else ""
                self.pictures += "image/png" in content.get("data", ())
        seconds = time.perf_counter() - begun
        self.status, self.printed = status, self.printed + printed
        assert expected is None or (status, printed) == ("ok", expected), (status, printed)
        return seconds

    def upload(self, name, data):
        """Gives the path at which a cell finds it. The peer has no uploads, but shares our disk."""
        if self._server.backend == "peer":
            (self._server.folder / name).write_bytes(data)
            return name
        self._request("PUT", f"/v1/conversations/{self.id}/inputs/{name}", data)
        return f"/inputs/{name}"

    def interrupt(self):
        self._request("POST", f"/api/kernels/{self.id}/interrupt", b"{}")

    def _request(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self._server.port, timeout=300)
        try:
            connection.request(method, path, body, self._headers)
            reply = connection.getresponse()
            answer = reply.read()
            assert reply.status < 300, answer
            return answer
        finally:
            connection.close()
