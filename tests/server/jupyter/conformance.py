"""Jupyter's own `jupyter_kernel_test`, against the gateway at KERNELGATEWAY_URL.

The suite expects a client on ZeroMQ. `Client` is jupyter_client's, with channels on a WebSocket.
"""

import json
import os
import queue
import threading
import unittest
from typing import ClassVar

import httpx
import jupyter_kernel_test
from jupyter_client.blocking import BlockingKernelClient
from jupyter_client.jsonutil import json_default
from websocket import create_connection

URL = os.environ["KERNELGATEWAY_URL"]
HEADERS = {"Authorization": f"token {os.environ['KERNELGATEWAY_TOKEN']}"}


class Channel(queue.Queue):
    def __init__(self, socket):
        super().__init__()
        self.socket = socket

    def send(self, message):
        self.socket.send(json.dumps(message, default=json_default))

    def get_msg(self, timeout=None):
        return self.get(timeout=timeout)


class Client(BlockingKernelClient):
    def __init__(self, url):
        super().__init__()
        socket = create_connection(url.replace("http", "ws", 1), header=HEADERS)
        self._shell_channel, self._iopub_channel = Channel(socket), Channel(socket)
        threading.Thread(target=self._read, args=[socket], daemon=True).start()

    def get_shell_msg(self, timeout=None):
        return self.shell_channel.get_msg(timeout)

    def _read(self, socket):
        """A reply is handed over after its `idle`, for which the suite waits only 0.1 s."""
        replies = []
        while frame := socket.recv():
            message = json.loads(frame)
            if message.pop("channel") == "shell":
                replies.append(message)
                continue
            self.iopub_channel.put(message)
            if replies and message["content"] == {"execution_state": "idle"}:
                self.shell_channel.put(replies.pop())


class Conformance(jupyter_kernel_test.KernelTests):
    language_name = "python"
    file_extension = ".py"
    code_hello_world = "print('hello, world')"
    code_stderr = "import sys; print('oh', file=sys.stderr)"
    completion_samples: ClassVar = [{"text": "zi", "matches": {"zip"}}]
    complete_code_samples = ("1", "print('hello, world')", "def f(x):\n  return x*2\n\n\n")
    incomplete_code_samples = ("print('''hello", "def f(x):\n  x*2")
    invalid_code_samples = ("import = 7q",)
    code_generate_error = "raise ValueError('no')"
    code_execute_result: ClassVar = [{"code": "6 * 7", "result": "42"}]
    code_display_data: ClassVar = [
        {"code": "import PIL.Image; display(PIL.Image.new('L', (2, 2)))", "mime": "image/png"}
    ]
    code_inspect_sample = "zip"
    code_clear_output = "from IPython.display import clear_output; clear_output()"

    @classmethod
    def setUpClass(cls):
        cls.http = httpx.Client(headers=HEADERS, timeout=60)
        cls.url = f"{URL}/api/kernels/{cls.http.post(f'{URL}/api/kernels').json()['id']}"
        cls.kc = Client(f"{cls.url}/channels")

    @classmethod
    def tearDownClass(cls):
        cls.http.delete(cls.url)


if __name__ == "__main__":
    unittest.main(verbosity=2)
