"""What becomes of files, variables and timeouts later, with requests as the SDKs make them."""

import io
import json
import tarfile
import time

import pytest
from click.testing import CliRunner

from kernelgateway.cli import main
from tests.gateways import RunningGateway

SECRET = "correct-horse-battery"
READ_ALL = "[open(path).read() for path in ('a.csv', '/home/user/d/b', '/tmp/c')]"
HASHED = "import os, zlib; [zlib.crc32(os.getenv(name, '').encode()) for name in ('API_KEY', 'N')]"


class Sandbox:
    def __init__(self, gateway, id=None, token=None, **options):
        self.gateway, self.token = gateway, token or gateway.token
        self.id = id or self.ask("POST", "/v2/sandboxes", json=options).json()["sandboxID"]
        self.path = f"/v1/conversations/{self.id}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ask("DELETE", f"/sandboxes/{self.id}")

    def ask(self, method, path, headers=(), **options):
        ours = {"X-API-Key": self.token, "E2b-Sandbox-Id": getattr(self, "id", "")}
        return self.gateway.http.request(method, path, headers=ours | dict(headers), **options)

    def write(self, path, data):
        return self.ask("POST", "/files", params={"path": path}, content=data)

    def read(self, path):
        return self.ask("GET", "/files", params={"path": path})

    def run(self, code, **variables):
        """The last line of each type."""
        reply = self.ask("POST", "/execute", json={"code": code, "env_vars": variables})
        lines = map(json.loads, reply.raise_for_status().iter_lines())
        return {line["type"]: line for line in lines}

    def value(self, code, **variables):
        lines = self.run(code, **variables)
        assert "error" not in lines, lines
        return lines["result"]["text"]

    def fork(self, token=None):
        forked = self.gateway.client(token or self.token).post(f"{self.path}/fork").json()
        verdicts = [each["verdict"] for each in forked["comparisons"]]
        return Sandbox(self.gateway, forked["id"], token), verdicts

    def artifacts(self):
        listed = self.gateway.http.get(f"{self.path}/artifacts").json()["artifacts"]
        return [artifact["name"] for artifact in listed]


def fill(sandbox):
    for path, data in (("a.csv", "a"), ("/home/user/d/b", "b"), ("/tmp/c", "c")):
        sandbox.write(path, data).raise_for_status()


def test_written_files_are_inputs_that_a_fork_finds_at_their_paths(gateway):
    with Sandbox(gateway) as sandbox:
        fill(sandbox)
        result = gateway.http.post(f"{sandbox.path}/cells", json={"code": READ_ALL}).json()
        assert (result["value"], result["notices"]) == ("['a', 'b', 'c']", [])
        assert sandbox.artifacts() == []
        notebook = gateway.http.get(f"{sandbox.path}/notebook").text
        assert "Opened `home/user/a.csv`, `home/user/d/b`, `tmp/c`" in notebook
        child, verdicts = sandbox.fork()
        with child:
            assert verdicts == ["same"]


def test_the_latest_write_wins_whether_it_was_the_sdks_or_the_codes(gateway):
    append = "print(end='+', file=open('a.txt', 'a'), flush=True); open('a.txt').read()"
    with Sandbox(gateway) as sandbox:
        for data in ("one", "two", "two"):
            sandbox.write("a.txt", data)
            assert (sandbox.read("a.txt").text, sandbox.artifacts()) == (data, [])
            assert sandbox.value(append) == f"'{data}+'"
            assert sandbox.read("a.txt").text == f"{data}+"
        assert sandbox.read("/inputs/home/user/a.txt").text == "two"

        sandbox.write("a.txt", "three")
        assert "Replaced since" in sandbox.run("import os")["stderr"]["text"]
        moved = sandbox.run("os.rename('a.txt', 'b.txt')")
        assert "will be back" in moved["stderr"]["text"] and sandbox.read("b.txt").text == "three"
        sandbox.write("/tmp/c", "c")
        assert "Read-only" in sandbox.run("open('/tmp/c', 'w')")["error"]["value"]
        child, verdicts = sandbox.fork()
        with child:
            assert set(verdicts) == {"same"}


def test_a_replaced_file_and_one_that_comes_back_are_told_of(gateway):
    with Sandbox(gateway) as sandbox:
        sandbox.write("a.txt", "one")
        sandbox.run("import os; text = open('a.txt').read()")
        sandbox.write("b.txt", "new")
        assert "stderr" not in sandbox.run("text")
        sandbox.write("a.txt", "two")
        assert "Replaced since the last cell" in sandbox.run("text")["stderr"]["text"]
        sandbox.run("with open('a.txt', 'w') as file: file.write('edited')")
        assert "as it was uploaded" in sandbox.run("os.remove('a.txt')")["stderr"]["text"]
        assert sandbox.read("a.txt").text == "two"


def test_a_tar_archive_holds_a_written_files_data(gateway):
    with Sandbox(gateway) as sandbox:
        sandbox.write("data/a.csv", "a")
        sandbox.value("import shutil; shutil.make_archive('out', 'gztar', 'data')")
        with tarfile.open(fileobj=io.BytesIO(sandbox.read("out.tar.gz").content)) as archive:
            assert archive.extractfile("./a.csv").read() == b"a"


def test_an_operation_gets_no_module_and_no_variable_from_a_caller(gateway):
    look = "print(os.path.exists('module.py'), os.getenv('MODE'), file=sys.stderr)"
    with Sandbox(gateway, envVars={"MODE": "on"}) as sandbox:
        sandbox.write("module.py", "")
        sandbox.write("~/a.csv", "n\n1\n")
        sandbox.run(f"import os, sys; get_ipython().events.register('pre_execute', lambda: {look})")
        operation = {"operation": "describe", "input": "tmp/a.csv"}
        result = gateway.http.post(f"{sandbox.path}/operations", json=operation).json()
        assert (result["status"], result["stderr"]) == ("ok", "False None\n")
        assert sandbox.run("open(os.path.expanduser('~/a.csv'))")["stderr"]["text"] == "True on\n"


def test_no_value_of_a_variable_is_on_the_record_or_reaches_a_reviewers_fork(gateway):
    with Sandbox(gateway, envVars={"API_KEY": SECRET, "MODE": "production"}) as sandbox:
        sandbox.run("import os; once = os.environ['MY_TOKEN']", MY_TOKEN=SECRET[::-1])
        shown = sandbox.value("os.environ['API_KEY'], os.environ['MODE'], once")
        assert shown == "('[redacted]', 'production', '[redacted]')"
        notebook = gateway.http.get(f"{sandbox.path}/notebook").text
        assert "`API_KEY`, `MODE`, `MY_TOKEN`" in notebook
        for file in gateway.data_dir.glob("record.db*"):
            notebook += file.read_text(errors="replace")
        assert SECRET not in notebook and SECRET[::-1] not in notebook

        own, verdicts = sandbox.fork()
        other, _ = sandbox.fork(gateway.make_token("e2b-reviewer", ["reviewer"]))
        with own, other:
            assert verdicts == ["same", "equivalent"]  # a masked text cannot be called the same
            assert own.value(HASHED) == sandbox.value(HASHED)
            lines = other.run(HASHED)
            assert lines["result"]["text"] == "[0, 0]"
            assert "not set: API_KEY, MODE" in lines["stderr"]["text"]


@pytest.mark.slow
def test_files_variables_and_timeouts_outlast_a_restart():
    recovering = {"recover_variables": True, "save_variables": False}
    with RunningGateway(profiles={"default": recovering}) as gateway:
        sandbox = Sandbox(gateway, envVars={"API_KEY": SECRET})
        sandbox.run("open('a.csv', 'w').write('older')")
        fill(sandbox)
        sandbox.run(f"files = {READ_ALL}")
        before = sandbox.value(f"{HASHED.replace('[', 'first = [')}; first", N="1")
        hasty = Sandbox(gateway, timeout=3)
        gateway.stop()
        gateway.start()
        assert sandbox.value("first") == before
        assert sandbox.value(HASHED, N="1") == before
        assert sandbox.value(READ_ALL) == sandbox.value("files") == "['a', 'b', 'c']"
        while hasty.ask("GET", "/health").status_code != 502:
            time.sleep(0.05)


@pytest.mark.slow
def test_a_replay_has_the_files_and_needs_the_values_only_elsewhere(gateway, tmp_path, monkeypatch):
    def replay(data_dir, *more, **variables):
        words = ["replay", "a.zip", "--backend", "local", "--data-dir", str(data_dir), *more]
        return CliRunner().invoke(main, words, env=variables, catch_exceptions=False)

    with Sandbox(gateway, envVars={"API_KEY": SECRET}) as sandbox:
        fill(sandbox)
        sandbox.value(READ_ALL)
        sandbox.value(HASHED, N="1")
    (tmp_path / "a.zip").write_bytes(gateway.http.get(f"{sandbox.path}/bundle").content)
    monkeypatch.chdir(tmp_path)
    assert replay(gateway.data_dir).exit_code == 0
    without = replay("elsewhere")
    assert without.exit_code == 1 and "--env API_KEY --env N" in without.output
    assert "not set here" in replay("elsewhere", "--env", "API_KEY", API_KEY=None).output
    given = replay("elsewhere", "--env", "API_KEY", "--env", "N", API_KEY=SECRET, N="1")
    assert given.exit_code == 0 and "--env" not in given.output


def test_only_its_tenant_reaches_a_sandbox_and_only_its_starter_reads_inputs(gateway):
    with Sandbox(gateway) as sandbox:
        fill(sandbox)
        stranger = Sandbox(gateway, sandbox.id, gateway.make_token("e2b-far", ["agent"], "far"))
        assert stranger.ask("POST", f"/v2/sandboxes/{sandbox.id}/connect").status_code == 404
        assert stranger.read("a.csv").status_code == stranger.write("x", "").status_code == 502
        assert stranger.ask("GET", "/v2/sandboxes").json() == []
        colleague = Sandbox(gateway, sandbox.id, gateway.make_token("e2b-near", ["agent"]))
        assert colleague.read("a.csv").status_code == 403
        assert gateway.client().post("/execute", json={"code": "1"}).status_code == 401
        assert sandbox.read("a.csv").text == "a"
        reads = gateway.http.get(f"{sandbox.path}/reads").json()["reads"]
        assert [read["what"] for read in reads].count("input home/user/a.csv") == 1


def test_a_bad_request_is_named_and_changes_nothing(gateway):
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="%b"\r\n\r\nx\r\n'

    def form(body):
        kind = {"Content-Type": "multipart/form-data; boundary=b"}
        return sandbox.ask("POST", "/files", kind, content=body)

    def run(**variables):
        return sandbox.ask("POST", "/execute", json={"code": "1", "env_vars": variables})

    with Sandbox(gateway) as sandbox:
        sandbox.run("open('made.txt', 'w').write('x')")
        for reply, cause in [
            (form(part % b"a"), "ends too soon"),
            (form(b"--b\r\nno header\r\n"), "cannot be read"),
            (form(part % b"\xff" + b"--b--\r\n"), "cannot be read"),
            (form(part % b"a" + part % b"/etc/b" + b"--b--\r\n"), "not a file in one of"),
            (sandbox.write("../../etc/a", "x"), "not a file in one of"),
            (sandbox.write("", "x"), "is a folder"),
            (sandbox.write("made.txt/a", "x"), "is a file"),
            (sandbox.write("a\nb", "x"), "control character"),
            (sandbox.read("/tmp"), "is a folder"),
            (sandbox.read("/tmp/chart.png"), "only those in /home/user"),
            (run(**{"A=B": "x"}), "cannot name a variable"),
            (run(A="\0"), "null character"),
            (run(A="x" * 40_000), "32768 bytes"),
            (sandbox.ask("POST", "/v2/sandboxes", json={"timeout": -1}), "timeout"),
        ]:
            assert 400 <= reply.status_code < 500 and cause in reply.json()["message"], cause
        assert gateway.http.get(f"{sandbox.path}/inputs").json() == {"inputs": []}
        assert gateway.http.get(sandbox.path).json()["cells"] == 1


@pytest.mark.parametrize(
    ("template", "network", "status"),
    [
        ("base", {"allowPublicTraffic": False}, 201),
        ("base", {"allowPublicTraffic": True, "denyOut": ["0.0.0.0/0"], "allowOut": []}, 201),
        ("base", {"allowOut": ["example.com"]}, 501),
        ("open", {"denyOut": ["0.0.0.0/0"]}, 501),  # its tool and its URL would stay open
    ],
)
def test_a_network_option_passes_if_the_profile_meets_it(gateway, template, network, status):
    reply = gateway.http.post("/sandboxes", json={"templateID": template, "network": network})
    assert reply.status_code == status, reply.text
    if reply.is_success:
        gateway.http.delete(f"/sandboxes/{reply.json()['sandboxID']}")
