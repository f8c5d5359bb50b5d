import asyncio
import hashlib
import inspect
import io
import os
import re
import signal
import subprocess
import sys
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import httpx
import pytest

import kernelgateway
from kernelgateway import client as sdk
from kernelgateway.client.gateway import Options
from kernelgateway.evidence.verify import verify

ENDLESS = "import time\nprint('begun', flush=True)\ntime.sleep(50)"


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import kernelgateway; print(set(sys.modules) - old)"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"{'kernelgateway'}"
    assert all(getattr(kernelgateway, name) is getattr(sdk, name) for name in kernelgateway.__all__)
    assert not hasattr(kernelgateway, "no_such_name")


def test_the_blocking_and_the_async_api_are_the_same():
    assert public(sdk.Client) == public(sdk.AsyncClient)
    assert public(sdk.Conversation) == public(sdk.AsyncConversation) | {"close"}
    assert inspect.signature(sdk.Conversation.run) == inspect.signature(sdk.AsyncConversation.run)
    arguments = set(inspect.signature(sdk.AsyncClient).parameters)
    assert set(Options.__annotations__) == arguments - {"url", "token"}


def test_variables_stay_until_a_restart(conversation):
    assert conversation.run("kept = 6").ok
    assert conversation.run("kept * 7").value == "42"
    conversation.restart()
    failed = conversation.run("kept")
    assert (failed.ok, failed.status, failed.error.name) == (False, "error", "NameError")
    assert conversation.result(failed.id) == failed


def test_a_path_bytes_and_streams_are_uploaded(conversation, tmp_path):
    (tmp_path / "a.bin").write_bytes(content := os.urandom(3 << 20))
    half_read = io.BytesIO(b"skipped" + b"rest")
    half_read.read(7)
    reading, writing = os.pipe()
    os.write(writing, b"piped")
    os.close(writing)
    with open(reading, "rb") as pipe:
        added = [
            conversation.upload(tmp_path / "a.bin"),
            conversation.upload(b"bytes", "né #1?%20.bin"),
            conversation.upload(half_read, "c.bin"),
            conversation.upload(pipe, "d.bin"),
            conversation.upload(b"", "e.bin"),
        ]
    for file, expected in zip(added, [content, b"bytes", b"rest", b"piped", b""], strict=True):
        code = (
            f"import hashlib; print(hashlib.sha256(open({file.path!r}, 'rb').read()).hexdigest())"
        )
        assert conversation.run(code).stdout.strip() == hashlib.sha256(expected).hexdigest()
    assert all(file in conversation.inputs() for file in added)


@pytest.mark.parametrize("name", [None, "", ".", "..", "../../x", "a/../b", "a\n", "\udc80"])
def test_a_bad_name_for_an_input_is_invalid(conversation, name):
    with pytest.raises(sdk.Invalid):
        conversation.upload(b"x", name)


def test_a_text_stream_and_a_missing_file_are_named_as_the_cause(conversation, tmp_path):
    with pytest.raises(sdk.Invalid, match="binary mode"):
        conversation.upload(io.StringIO("x"), "x.txt")
    with pytest.raises(FileNotFoundError):
        conversation.upload(tmp_path / "missing.csv")


def test_a_file_far_over_the_limit_gets_the_gateways_refusal(client):
    with client.start(profile="small") as small, pytest.raises(sdk.TooLarge, match="1000 bytes"):
        small.upload(bytes(30 << 20), "large.bin")


def test_a_302_mb_file_is_refused_by_its_setting_before_a_byte_is_read(conversation, tmp_path):
    class Unread(io.FileIO):
        def read(self, size=-1):
            assert size == 0
            return b""

    with open(tmp_path / "large.csv", "wb") as file:
        file.truncate(302_000_000)
    with Unread(file.name) as file, pytest.raises(sdk.TooLarge, match=r"limits\.input_bytes"):
        conversation.upload(file, "large.csv")


def test_a_slow_stream_of_unknown_size_gets_the_refusal_too(client):
    class Slow:
        pieces = 6

        def read(self, size):
            if not (size and self.pieces):
                return b""
            self.pieces -= 1
            time.sleep(0.3)  # in all, longer than a stranger's refused body is awaited
            return bytes(size)

    with client.start(profile="small") as small, pytest.raises(sdk.TooLarge, match="1000 bytes"):
        small.upload(Slow(), "large.bin")


@pytest.fixture
def year(tmp_path):
    for name in ("jan.csv", "q2/apr.csv", ".env", ".git/config"):
        (path := tmp_path / "2024" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("day,amount\n2024-01-15,1.50\n")
    return tmp_path / "2024"


def test_a_folder_is_uploaded_under_its_name_without_what_is_hidden(client, year, caplog):
    with client.start() as talk:
        assert [file.name for file in talk.upload(year)] == ["2024/jan.csv", "2024/q2/apr.csv"]
        assert "left out: '2024/.env', '2024/.git'." in caplog.text
        assert [file.name for file in talk.upload(year / "q2", "")] == ["apr.csv"]
        assert [file.name for file in talk.upload(f"{year}/q2/", "a/b/")] == ["a/b/apr.csv"]

        description = talk.tool_description()
        assert "Rows: 1. Columns: 'day' (date), 'amount' (decimal)." in description
        assert description.count("Columns: as in '/inputs/2024/jan.csv'.") == 3
        read = re.search("read it with: (.*q2/apr.*)", description)[1]
        assert talk.run(f"import pandas as pd; float({read}.amount.sum())").value == "1.5"

        talk.upload(b"k,n\na,10\nb,20\nc,5\nRazem,35\n", "t.csv")
        advice = re.search("To set what a note asks for: (.*)", talk.tool_description())[1]
        code = advice.replace("path, option=value", "'/inputs/t.csv', totals_rows='skip'")
        assert talk.run(f"{code}.n.sum().item()").value == "35"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "z.csv").symlink_to(folder / "jan.csv"), "z.csv is a link"),
        (lambda folder: (folder / "z").symlink_to(folder), "z is a link"),
        (lambda folder: os.mkfifo(folder / "z"), "not a regular file"),
        (lambda folder: (folder / "z\n").touch(), "control character"),
        (lambda folder: (folder / "JAN.csv").touch(), "only in case"),
        (lambda folder: (folder / ("z/" * 17)).mkdir(parents=True), "16 folders deep"),
        (lambda folder: os.truncate(folder / "q2/apr.csv", 302_000_000), "limits.input_bytes"),
        (lambda folder: [path.unlink() for path in folder.rglob("*.csv")], "holds no file"),
    ],
)
def test_a_folder_with_one_fault_is_not_uploaded_in_part(conversation, year, spoil, cause):
    spoil(year)
    before = conversation.inputs()
    with pytest.raises(sdk.Refusal, match=cause):
        conversation.upload(year)
    assert conversation.inputs() == before


def test_output_arrives_in_the_calling_thread_while_the_cell_runs(conversation):
    heard = []

    def on_output(output):
        heard.append((output.text, threading.current_thread()))
        conversation.interrupt()

    assert conversation.run(ENDLESS, on_output=on_output).status == "interrupted"
    assert heard == [("begun\n", threading.current_thread())]


def test_ctrl_c_interrupts_the_cell_and_keeps_the_conversation(conversation):
    conversation.run("survivor = 1")
    with pytest.raises(KeyboardInterrupt):
        conversation.run(ENDLESS + "\nsurvivor = 2", on_output=lambda _: press_ctrl_c())
    assert conversation.run("survivor").value == "1"


def press_ctrl_c():
    signal.default_int_handler(signal.SIGINT, None)


async def test_cancelling_stops_a_running_cell_and_never_sends_a_waiting_one(gateway):
    async with sdk.connect_async(gateway.url, gateway.token) as conversation:
        begun = asyncio.Event()
        running = asyncio.create_task(
            conversation.run(ENDLESS + "\nlate = 1", on_output=lambda _: begun.set())
        )
        waiting = asyncio.create_task(conversation.run("late = 2"))
        await begun.wait()
        waiting.cancel()
        running.cancel()
        assert (await conversation.run("'late' in dir()")).value == "False"
        assert (await conversation.info()).cells == 2

        async def failing(_):
            raise httpx.ReadError("the listener's own")

        with pytest.raises(httpx.ReadError, match="the listener's own"):
            await conversation.run(ENDLESS, on_output=failing)
        await conversation.run("order = []")
        await asyncio.gather(*(conversation.run(f"order.append({n})") for n in range(20)))
        assert (await conversation.run("print(order)")).stdout == f"{list(range(20))}\n"


def test_threads_share_a_conversation(conversation):
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(conversation.run, [f"{n} * 2" for n in range(8)])
    assert [result.value for result in results] == [str(n * 2) for n in range(8)]


def test_an_artifact_is_its_own_version_and_a_name_is_the_newest(conversation, tmp_path):
    write = "import os; os.makedirs('é ?', exist_ok=True); open('é ?/#%41.txt', 'w').write({!r})"
    [first] = conversation.run(write.format("first")).artifacts
    [second] = conversation.run(write.format("second")).artifacts
    assert second in conversation.artifacts()
    assert conversation.read(first) == b"first"
    saved = conversation.download("/outputs/é ?/#%41.txt", tmp_path / "new")
    assert (saved, saved.read_text()) == (tmp_path / "new/é ?/#%41.txt", "second")
    with pytest.raises(FileExistsError):
        conversation.download(first, tmp_path / "new", replace=False)
    with pytest.raises(sdk.NotFound):
        conversation.download("none/missing.txt", tmp_path / "new")
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "new", saved.parent, saved]
    assert saved.read_text() == "second"


def test_an_artifacts_name_never_leads_out_of_the_folder(conversation, tmp_path):
    code = "import os; os.mkdir('sub'); open('sub/a.txt', 'w').close(); open('b.txt', 'w').close()"
    plain, nested = sorted(conversation.run(code).artifacts, key=lambda file: file.name)
    (folder := tmp_path / "folder").mkdir()
    (outside := tmp_path / "outside").mkdir()
    (canary := outside / "canary").write_text("untouched")
    (folder / "sub").symlink_to(outside)
    (folder / "b.txt").symlink_to(canary)
    for name in ("sub/a.txt", "../outside/a.txt", str(canary), "..\\a.txt", "x/../../a", ""):
        with pytest.raises(sdk.Invalid) as refused:
            conversation.download(nested.model_copy(update={"name": name}), folder)
        assert refused.value.code == "unsafe_name"
    assert not conversation.download(plain, folder).is_symlink()
    assert (list(outside.iterdir()), canary.read_text()) == ([canary], "untouched")


def test_a_conversation_is_attached_forked_ended_and_exported(client, gateway, tmp_path):
    with client.start(model="first-model", metadata={"job": 7}) as conversation:
        cell = conversation.run("n = 1; open('n.txt', 'w').write('1')")
        with sdk.Client(gateway.url, gateway.token) as other:
            assert other.attach(conversation.id).run("n += 1; n").value == "2"
        with conversation.fork(cell.id) as fork:
            assert [(c.original, c.verdict) for c in fork.comparisons] == [(cell.id, "same")]
            assert fork.run("n").value == "1"
    info = conversation.info()
    assert (info.state, info.model, info.metadata) == ("ended", "first-model", {"job": 7})
    with pytest.raises(sdk.Conflict, match="has ended"):
        conversation.run("n")
    notebook = conversation.notebook(tmp_path / "a/audit.ipynb").read_bytes()
    files = [conversation.download("n.txt", tmp_path)]
    assert verify(notebook, keys=[client.signing_key()], files=files).ended
    bundle = zipfile.ZipFile(conversation.bundle(tmp_path / "all.zip"))
    assert f"files/{cell.artifacts[0].sha256}" in bundle.namelist()


def test_a_listing_follows_pages_and_filters(client, monkeypatch):
    monkeypatch.setattr("kernelgateway.client.gateway._PAGE", 2)
    ids = []
    for _ in range(3):
        with client.start(model="listed") as conversation:
            ids.insert(0, conversation.id)
    soon = datetime.now() + timedelta(minutes=1)
    assert [info.id for info in client.conversations(model="listed", until=soon)] == ids
    assert [info.id for info in client.conversations(model="listed", limit=1)] == ids[:1]
    assert client.conversations(model="listed", since=soon) == []


def test_a_pending_cell_is_decided_and_awaited(client, gateway):
    token = gateway.make_token("sdk-approver", ["approver"])
    with client.start(profile="careful") as careful, sdk.Client(gateway.url, token) as approver:
        good, bad = careful.run("6 * 7"), careful.run("1 / 0")
        assert careful.result(good.id, wait=0.05).status == "pending_approval"
        waiting = {approval.cell: approval for approval in approver.approvals()}
        with pytest.raises(sdk.Forbidden):
            client.decide(waiting[good.id], approve=True)
        with pytest.raises(sdk.Conflict):
            approver.decide(waiting[good.id].model_copy(update={"code": "1"}), approve=True)
        with ThreadPoolExecutor() as threads:
            awaited = threads.submit(careful.result, good.id, wait=float("inf"))
            approver.decide(waiting[bad.id], approve=False, reason="Not today.")
            approver.decide(waiting[good.id], approve=True)
        assert awaited.result().value == "42"
        assert "Not today." in careful.result(bad.id).text


def test_fixed_operations_give_their_answer_or_the_reason(client):
    with client.start(profile="tables") as tables:
        tables.upload(b"item,price\na,0.10\nb,0.20\n", "t.csv")
        assert tables.operate("total", input="t.csv", columns=["price"]).answer["total"] == "0.30"
        where = [{"column": "price", "test": ">", "value": 0.15}]
        assert tables.operate("filter", input="t.csv", where=where).answer["matched_rows"] == 1
        with pytest.raises(sdk.Invalid, match="cost"):
            _ = tables.operate("total", input="t.csv", columns=["cost"]).answer
        with pytest.raises(sdk.Invalid, match="columns"):
            tables.operate("total", input="t.csv")
        assert tables.run("1").status == "denied"
        with pytest.raises(sdk.Forbidden):
            tables.tool_description()


def test_mistakes_are_refusals_that_name_their_cause(client, conversation, gateway, no_gateway):
    url, token = gateway.url, gateway.token
    for kind, words, mistake in [
        (sdk.Unauthenticated, "wrong", lambda: sdk.connect(url, "not-the-token")),
        (sdk.Unauthenticated, "KERNELGATEWAY_TOKEN", lambda: sdk.Client(url)),
        (sdk.Unauthenticated, "ASCII", lambda: sdk.Client(url, "a\nb")),
        (sdk.Invalid, "like http", lambda: sdk.Client("127.0.0.1:8888", token)),
        (sdk.Invalid, "no query", lambda: sdk.Client(f"{url}/?token=x", token)),
        (sdk.Invalid, "needs a URL", lambda: sdk.Client(token=token)),
        (sdk.Invalid, "give no URL", lambda: sdk.Client(url, token, backend="local")),
        (sdk.Invalid, "timeout", lambda: sdk.Client(url, token, timeout=0)),
        (sdk.Invalid, "profiles are", lambda: client.start(profile="none")),
        (sdk.Invalid, "JSON", lambda: client.start(metadata={"a": object()})),
        (sdk.Invalid, "timeout", lambda: conversation.run("1", timeout=-1)),
        (sdk.Invalid, "key", lambda: conversation.run("1", idempotency_key="é")),
        (sdk.Invalid, "wait", lambda: conversation.result("x", wait=-1)),
        (sdk.Invalid, "too long", lambda: conversation.upload(b"", "n" * 70_000)),
        (sdk.Invalid, "too long", lambda: client.conversations(model="m" * 70_000)),
        (sdk.Invalid, "UTF-8", lambda: client.conversations(model="\ud800")),
        (sdk.NotFound, "conversation", lambda: client.attach("..")),
        (sdk.NotFound, "cell", lambda: conversation.result("../../..")),
        (sdk.TooLarge, "limit", lambda: conversation.run("#" * (1 + (1 << 20)))),
    ]:
        with pytest.raises(kind, match=words):
            mistake()
    closed = sdk.connect(url, token)
    closed.close()
    closed.close()
    with pytest.raises(sdk.Conflict, match="closed"):
        closed.run("1")
    assert client.attach(closed.id).info().state == "ended"
