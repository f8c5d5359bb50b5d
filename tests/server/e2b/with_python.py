"""E2B's Python SDK, unmodified, against the gateway that the three variables name."""

import asyncio
import base64
import io
import os
import time
import unittest
from datetime import UTC, datetime

import httpx
from e2b import FileType, SandboxQuery, exceptions
from e2b_code_interpreter import AsyncSandbox, Sandbox

URL = os.environ["E2B_API_URL"]
# Without these, the SDK would call E2B's own hosts.
assert URL.startswith("http://127.0.0.1:") and os.environ["E2B_SANDBOX_URL"] == URL
APPROVER = {"Authorization": f"Bearer {os.environ['APPROVER_TOKEN']}"}


class OneSandbox(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.sandbox = cls.enterClassContext(Sandbox.create(envs={"MODE": "shared"}))
        cls.files = cls.sandbox.files

    def value(self, code, **options):
        execution = self.sandbox.run_code(code, **options)
        assert execution.error is None, execution.error
        return execution.text

    def test_asking_for_less_network_is_no_mistake(self):
        with Sandbox.create(network={"allow_public_traffic": False, "deny_out": ["0.0.0.0/0"]}):
            pass

    def test_output_state_and_errors(self):
        first = self.sandbox.run_code(
            "import sys; x = 41; print('é\u2028'); sys.stderr.write('b');"
        )
        assert first.logs.stdout[0].startswith("é") and first.logs.stderr == ["b"]
        second = self.sandbox.run_code("x + 1")
        assert (second.text, second.execution_count) == ("42", first.execution_count + 1)
        errors = []
        failed = self.sandbox.run_code("1 / 0", on_error=errors.append)
        assert errors == [failed.error] and "1 / 0" in failed.error.traceback
        assert (failed.error.name, failed.error.value) == ("ZeroDivisionError", "division by zero")
        denied = self.sandbox.run_code("import subprocess; subprocess.run(['ls'])").error
        assert denied.name == "PolicyDenied" and "did not run" in denied.traceback

    def test_pictures_json_and_data(self):
        chart, json, frame = self.sandbox.run_code(
            "import matplotlib.pyplot as plt, pandas as pd, IPython\n"
            "plt.plot([1, 2]); plt.show(); display(IPython.display.JSON({'a': 1}))\n"
            "pd.DataFrame({'a': [1, 2], 'b': ['x', None]}, index=['p', 'q'])"
        ).results
        assert base64.b64decode(chart.png).startswith(b"\x89PNG") and not chart.is_main_result
        assert json.json == {"a": 1}
        assert frame.data == {"a": [1, 2], "b": ["x", None]} and frame.is_main_result
        long = self.sandbox.run_code("pd.DataFrame({'a': range(9000)})")
        assert long.results[0].data == {"a": list(range(2500))}
        assert "first 2,500 of 9,000 rows" in long.logs.stderr[0]

    def test_output_streams_and_the_timeout_interrupts(self):
        heard = []
        with self.assertRaises(exceptions.TimeoutException):
            code = "import time; kept = 1; print('begun'); time.sleep(600)"
            self.sandbox.run_code(code, on_stdout=heard.append, timeout=3)
        assert [message.line for message in heard] == ["begun\n"]
        assert self.value("kept", timeout=30) == "1"

    def test_environment_variables(self):
        code = "import os; os.environ['MODE'], os.environ.get('ONCE')"
        assert self.value(code, envs={"MODE": "own", "ONCE": "1"}) == "('own', '1')"
        assert self.value(code) == "('shared', None)"

    def test_code_reads_a_file_where_it_was_written(self):
        for path in ("/home/user/a.csv", "in/一月 b.csv", "/tmp/c", "/mnt/data/d", "/inputs/e"):
            assert not self.files.exists(path)
            assert self.files.write(path, path).path == os.path.join("/home/user", path)
            assert self.value(f"open({path!r}).read()") == repr(path)
            assert self.files.exists(path) and self.files.read(path) == path

    def test_every_way_to_write_and_read(self):
        data = bytes(range(256)) * 4000
        self.files.write("w/stream", io.BytesIO(data))
        self.files.write("w/empty", "")
        written = self.files.write_files(
            [{"path": 'w/"é" 100%.bin', "data": data}, {"path": "w/deep/b", "data": "b"}]
        )
        assert [info.name for info in written] == ['"é" 100%.bin', "b"]
        assert self.files.read('w/"é" 100%.bin', format="bytes") == data
        assert b"".join(self.files.read("w/stream", format="stream")) == data
        self.value("open('/home/user/w/made.txt', 'w').write('é')")
        assert (self.files.read("w/made.txt"), self.files.read("w/empty")) == ("é", "")
        assert {entry.name: (entry.type, entry.size) for entry in self.files.list("w")} == {
            '"é" 100%.bin': (FileType.FILE, len(data)),
            "deep": (FileType.DIR, 0),
            "empty": (FileType.FILE, 0),
            "made.txt": (FileType.FILE, 2),
            "stream": (FileType.FILE, len(data)),
        }
        assert "/home/user/w/deep/b" in [entry.path for entry in self.files.list("w", depth=2)]
        for call in (self.files.read, self.files.list, self.files.get_info):
            self.assertRaises(exceptions.FileNotFoundException, call, "nothing")
        with self.assertRaisesRegex(exceptions.InvalidArgumentException, "/home/user"):
            self.files.write("/etc/x", "")

    def test_the_rest_says_that_it_is_not_supported(self):
        sandbox = self.sandbox
        for what, call in [
            ("shell commands", lambda: sandbox.commands.run("ls")),
            ("shell commands", sandbox.commands.list),
            ("the language 'js'", lambda: sandbox.run_code("1", language="js")),
            ("code contexts", sandbox.create_code_context),
            ("removing", lambda: self.files.remove("a")),
            ("removing", lambda: self.files.make_dir("a")),
            (".*pause", sandbox.pause),
            (".*metrics", sandbox.get_metrics),
            ("the option 'cpuCount'", lambda: Sandbox.create(cpu_count=8)),
        ]:
            with self.assertRaisesRegex(exceptions.SandboxException, f"does not support {what}"):
                call()
        assert "signed URLs" in httpx.get(sandbox.download_url("a")).text
        assert sandbox.get_host(80).endswith(".invalid")


class Lifetime(unittest.TestCase):
    def test_connect_list_and_kill(self):
        metadata = {"chat é": "a&b=%41 c+"}
        made = [Sandbox.create(metadata=metadata, idempotency_key=key) for key in "aab"]
        assert made[0].sandbox_id == made[1].sandbox_id
        pages = Sandbox.list(SandboxQuery(metadata=metadata), limit=1)
        listed = pages.next_items() + pages.next_items()
        assert [info.sandbox_id for info in listed] == [made[2].sandbox_id, made[0].sandbox_id]
        assert listed[0].metadata == metadata and not pages.has_next

        made[0].run_code("x = 1")
        again = Sandbox.connect(made[0].sandbox_id, timeout=9000)
        assert again.run_code("x").text == "1" and again.is_running()
        again.connect(timeout=10)
        assert 8000 < (again.get_info().end_at - datetime.now(UTC)).total_seconds() <= 9000

        assert [each.kill() for each in made] == [True, False, True] and not again.is_running()
        assert Sandbox.list(SandboxQuery(metadata=metadata)).next_items() == []
        self.assertRaises(exceptions.SandboxNotFoundException, Sandbox.connect, again.sandbox_id)
        self.assertRaises(exceptions.TimeoutException, again.run_code, "1")
        self.assertRaises(exceptions.SandboxNotRunningException, again.files.exists, "a")

    def test_the_timeout_ends_a_running_cell(self):
        sandbox = Sandbox.create()
        with self.assertRaisesRegex(exceptions.TimeoutException, "killed"):
            code = "import time; print(1); time.sleep(600)"
            sandbox.run_code(code, on_stdout=lambda _: sandbox.set_timeout(1))
        assert not sandbox.is_running()

    def test_a_wrong_key_template_or_size_is_named(self):
        self.assertRaises(exceptions.AuthenticationException, Sandbox.create, api_key="wrong")
        self.assertRaisesRegex(exceptions.SandboxException, "profiles are", Sandbox.create, "nope")
        with Sandbox.create("small") as small:
            for data in (b"x" * 1001, io.BytesIO(b"x" * 1001)):
                with self.assertRaisesRegex(exceptions.SandboxException, "too large"):
                    small.files.write("a", data)

    def test_a_cell_waits_for_its_approver_or_is_withdrawn(self):
        def waiting():
            found = httpx.get(f"{URL}/v1/approvals", headers=APPROVER).json()["approvals"]
            return [each for each in found if each["conversation"] == sandbox.sandbox_id]

        def approve(_):
            [cell] = waiting()
            url = f"{URL}/v1/conversations/{sandbox.sandbox_id}/cells/{cell['cell']}/approval"
            decision = {"approve": True, "code_sha256": cell["code_sha256"]}
            httpx.post(url, json=decision, headers=APPROVER).raise_for_status()

        with Sandbox.create("careful") as sandbox:
            execution = sandbox.run_code("print(1); 2", on_stderr=approve)
            assert (execution.logs.stdout, execution.text) == (["1\n"], "2")
            self.assertRaises(exceptions.TimeoutException, sandbox.run_code, "3", timeout=1)
            while waiting():
                time.sleep(0.05)


class Asynchronous(unittest.IsolatedAsyncioTestCase):
    async def test_a_whole_chat(self):
        async with await AsyncSandbox.create(metadata={"via": "async"}) as sandbox:
            await sandbox.files.write("a.csv", io.BytesIO(b"n\n40\n2\n"))
            code = "import pandas as pd; df = pd.read_csv('a.csv'); df.to_json('b.json'); df"
            assert (await sandbox.run_code(code)).results[0].data == {"n": [40, 2]}
            assert await sandbox.files.read("b.json") == '{"n":{"0":40,"1":2}}'
            assert [entry.name for entry in await sandbox.files.list(".")] == ["a.csv", "b.json"]
            both = await asyncio.gather(sandbox.run_code("1"), sandbox.run_code("y"))
            assert (both[0].text, both[1].error.name) == ("1", "NameError")
            [found] = await AsyncSandbox.list(SandboxQuery(metadata={"via": "async"})).next_items()
            again = await AsyncSandbox.connect(found.sandbox_id)
            with self.assertRaisesRegex(exceptions.SandboxException, "shell commands"):
                await again.commands.run("ls")
        assert not await again.is_running()


if __name__ == "__main__":
    unittest.main()
