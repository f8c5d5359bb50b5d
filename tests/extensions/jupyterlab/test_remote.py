"""`review --url` with a token that is only a reviewer's, through Jupyter's own API."""

import json
import re
from html import unescape
from urllib.parse import quote

import httpx
import pytest
from click.testing import CliRunner

from kernelgateway.cli import main
from kernelgateway.client import Client
from kernelgateway.evidence.verify import verify
from tests.evidence import sample
from tests.evidence.sample import open_ids
from tests.server.jupyter.sockets import Socket

MAKES_FILES = """\
import os
os.makedirs('deep/er')
open('deep/er/50% #1?.txt', 'w').write('nested')
open('record.ipynb', 'w').write('{"cells": [], "metadata": {}, "nbformat": 4}')
open('page.html', 'w').write('<script>1</script>')
open('gone.txt', 'w').write('x')
"""


@pytest.fixture(scope="module")
def job(gateway):
    agent = gateway.make_token("reviewed", ["agent"], "audited")
    with Client(gateway.url, agent) as client, client.start(model="a/model: 1") as conversation:
        conversation.upload(b"\xff\x00", "raw.bin")
        conversation.upload(b"in a folder", "2024/q1/jan.txt")
        conversation.run(MAKES_FILES)
        conversation.run("os.remove('gone.txt')")
    return conversation.id


@pytest.fixture(scope="module")
def token(gateway):
    return gateway.make_token("auditor", ["reviewer"], "audited")


@pytest.fixture(scope="module")
def review(gateway, job, token, reviewing, tmp_path_factory):
    home = tmp_path_factory.mktemp("jupyter")
    for name in ("server", "lab"):
        (home / f"jupyter_{name}_config.py").write_text(
            "c.ServerApp.jpserver_extensions = {'jupyter_server_terminals': True}\n"
            "c.ServerApp.extra_services = ['jupyter_server.services.nbconvert.handlers']"
        )
    variables = {"KERNELGATEWAY_TOKEN": token, "JUPYTER_CONFIG_DIR": str(home)}
    with reviewing("--url", gateway.url, "--copies", home / "copies", **variables) as started:
        yield started


def at(path):
    return f"/api/contents/{quote(path)}"


def viewed(review, path):
    return review.http.get(f"/review/file/{quote(path)}").json()


def listing(review, path):
    return {model["name"]: model for model in review.http.get(at(path)).json()["content"]}


@pytest.fixture(scope="module")
def folder(review, job):
    (day,) = (name for name, model in listing(review, "").items() if model["type"] == "directory")
    return next(model["path"] for name, model in listing(review, day).items() if job in name)


def start(review, path, name="python3"):
    wanted = {"path": path, "type": "notebook", "kernel": {"name": name}}
    return review.http.post("/api/sessions", json=wanted)


def test_a_conversation_is_a_folder_with_its_notebook_and_files(review, folder, job):
    assert folder.endswith(f" a-model-1 {job}")
    writable = {name: model["writable"] for name, model in listing(review, folder).items()}
    assert writable == {
        "record.ipynb": False,
        "inputs": False,
        "outputs": False,
        "earlier": False,
        "copy.ipynb": True,
    }
    assert set(listing(review, f"{folder}/outputs")) == {"deep", "record.ipynb", "page.html"}
    nested = viewed(review, f"{folder}/outputs/deep/er/50% #1?.txt")
    assert (nested["text"], nested["size"]) == ("nested", "6 bytes")
    assert "no preview" in viewed(review, f"{folder}/inputs/raw.bin")["problem"]
    assert review.http.get(f"/files/{quote(folder)}/inputs/raw.bin").content == b"\xff\x00"
    (deleted,) = listing(review, f"{folder}/earlier")
    assert viewed(review, f"{folder}/earlier/{deleted}/outputs/gone.txt")["text"] == "x"
    assert listing(review, f"{folder}/inputs/2024")["q1"]["type"] == "directory"
    assert viewed(review, f"{folder}/inputs/2024/q1/jan.txt")["text"] == "in a folder"
    day = folder.partition("/")[0]
    (index,) = review.http.get(at(f"{day}/conversations.ipynb")).json()["content"]["cells"]
    assert f"(../{quote(folder)}/record.ipynb)" in index["source"]


def test_without_a_key_the_verdict_is_consistency_and_no_sandbox_starts(gateway, review, folder):
    before = gateway.call(open_ids(gateway.server.gateway.record, "audited"))
    verdict, sheet, *_ = review.http.get(at(f"{folder}/record.ipynb")).json()["content"]["cells"]
    assert "**Consistent only.**" in verdict["source"] and "Verified" not in verdict["source"]
    assert sheet["source"].startswith("# Evidence sheet")
    assert gateway.call(open_ids(gateway.server.gateway.record, "audited")) == before == []


def test_opening_is_logged_as_a_read_and_a_folders_refresh_is_not(
    gateway, token, review, folder, job
):
    def reads():
        logged = gateway.client(token).get(f"/v1/conversations/{job}/reads").json()["reads"]
        return [read["caller"] for read in logged if read["what"] != "reads"]

    before = reads()
    review.http.get(at(f"{folder}/record.ipynb"))
    for path in (folder, f"{folder}/outputs", f"{folder}/inputs"):
        listing(review, path)
    assert sorted(reads()) == sorted([*before, "auditor"])


def test_a_download_is_an_inert_attachment_and_the_notebooks_verifies(review, folder, job):
    page = review.http.get(f"/files/{quote(folder)}/outputs/page.html")
    assert page.content == b"<script>1</script>"
    assert page.headers["Content-Type"] == "application/octet-stream"
    assert page.headers["Content-Disposition"].startswith("attachment")
    assert page.headers["X-Content-Type-Options"] == "nosniff"
    assert "sandbox" in page.headers["Content-Security-Policy"]
    notebook = review.http.get(f"/files/{quote(folder)}/record.ipynb").content
    assert verify(notebook, keys=[]).conversation == job


def test_an_artifact_cannot_pass_for_a_record(review, folder):
    imitation = at(f"{folder}/outputs/record.ipynb")
    assert review.http.get(imitation, params={"type": "notebook"}).status_code == 403
    assert review.http.get(imitation).status_code == 403
    assert review.http.get(imitation, params={"content": 0}).json()["type"] == "file"


def test_only_the_reviewers_own_notebooks_can_be_changed_or_run(review, folder):
    model = review.http.get(at(f"{folder}/copy.ipynb")).json()
    for path in (
        f"{folder}/record.ipynb",
        f"{folder}/outputs/a.ipynb",
        f"{folder}/a.py",
        "a.ipynb",
    ):
        assert review.http.put(at(path), json=model).status_code == 403
        assert review.http.delete(at(path)).status_code == 403
        assert "read-only" in start(review, path).json()["message"]
    assert review.http.post("/api/kernels", json={"name": "python3"}).status_code == 403


def test_paths_that_the_tree_does_not_have_are_missing(gateway, review, folder, job):
    foreign = gateway.http.post("/v1/conversations").json()["id"]
    gateway.http.delete(f"/v1/conversations/{foreign}")
    for path in (
        "etc/passwd",
        "2026-13-45",
        f"{folder}/../../conversations.ipynb",
        f"{folder}/outputs/gone.txt",
        folder.replace("a-model-1", "trusted-model"),
        folder.replace(job, foreign),
    ):
        assert review.http.get(f"/api/contents/{quote(path, safe='')}").status_code == 404


def test_a_duplicate_of_the_record_is_a_plain_copy_and_is_never_trusted(review, folder):
    made = review.http.post(at(folder), json={"copy_from": f"{folder}/record.ipynb"}).json()["path"]
    model = review.http.get(at(made)).json()
    _, *cells = model["content"]["cells"]
    assert "your own copy" in json.dumps(model) and "Evidence sheet" not in json.dumps(model)
    assert [cell["source"] for cell in cells] == [MAKES_FILES, "os.remove('gone.txt')"]

    cells[0]["metadata"]["trusted"] = True
    assert review.http.put(at(made), json=model).status_code == 200
    assert review.http.patch(at(made), json={"path": f"{folder}/mine.ipynb"}).status_code == 200
    mine = at(f"{folder}/mine.ipynb")
    assert review.http.post(f"{mine}/trust").status_code == 403
    for broken in (None, {}, {"cells": 1}):
        assert review.http.put(mine, json=model | {"content": broken}).status_code == 400
    assert review.http.get(mine).json()["content"]["cells"][1]["metadata"] == {}
    assert review.http.delete(mine).status_code == 204
    assert "mine.ipynb" not in listing(review, folder)


def test_a_kernel_of_any_name_is_a_recorded_sandbox_with_the_inputs(gateway, token, review, folder):
    assert list(review.http.get("/api/kernelspecs").json()["kernelspecs"]) == ["python3"]
    session = start(review, f"{folder}/copy.ipynb", "bash").json()
    kernel = session["kernel"]["id"]
    with Socket(review.origin, kernel, review.token) as socket:
        seen = socket.run("import os\nsorted(os.listdir('/inputs')), os.listdir('/outputs')")
    assert seen.value == "(['2024', 'raw.bin'], [])"
    in_a_traceback = {"path": "/outputs/a.py", "kernel": kernel}
    assert review.http.get("/api/resolvePath", params=in_a_traceback).status_code in (200, 404)
    assert review.http.delete(f"/api/sessions/{session['id']}").status_code == 204
    fork = gateway.client(token).get(f"/v1/conversations/{kernel}").json()
    assert (fork["caller"], fork["cells"], fork["state"]) == ("auditor", 1, "ended")


@pytest.mark.parametrize(
    "path",
    [
        *("/api/terminals", "/lsp/status", "/api/nbconvert", "/nbconvert/html/conversations.ipynb"),
        *("/lab/api/extensions", "/lab/api/plugins", "/lab/api/build"),
        *("/lab/api/news", "/lab/api/update", "/view/conversations.ipynb"),
    ],
)
def test_nothing_runs_installs_or_fetches_here_whatever_the_users_settings(review, path):
    reply = review.http.get(path)
    # Under /lab, a path without a handler gives JupyterLab's own page.
    assert "jupyter-config-data" in reply.text if "/lab/" in path else reply.status_code == 404


def test_jupyterlab_needs_its_own_token_and_never_shows_the_gateways(review, folder, token):
    with httpx.Client(base_url=review.origin, trust_env=False, verify=False, timeout=60) as anyone:
        assert anyone.get(at(folder)).status_code == 403
        assert anyone.get(f"/files/{quote(folder)}/record.ipynb").status_code == 302
    assert review.http.get(at(folder), headers={"Host": "other.example"}).status_code == 403
    page = review.http.get("/lab")
    assert review.token in page.text and token not in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'self'; ")


@pytest.mark.parametrize(
    "route",
    ["/files/{}/record.ipynb", "/review/record/{}/record.ipynb", "/review/file/{}/inputs/raw.bin"],
)
def test_a_page_on_another_port_causes_no_read(review, folder, route):
    with httpx.Client(base_url=review.origin, trust_env=False, verify=False, timeout=60) as browser:
        browser.get(review.url, follow_redirects=True)
        path, query = route.format(quote(folder)), {"_xsrf": browser.cookies["_xsrf"]}
        for site, status in [("same-origin", 200), ("same-site", 403)]:
            reply = browser.get(path, params=query, headers={"Sec-Fetch-Site": site})
            assert reply.status_code == status


def test_a_start_that_cannot_work_names_the_cause(gateway, tmp_path):
    def said(*arguments, token="wrong"):
        environment = {"KERNELGATEWAY_TOKEN": token, "KERNELGATEWAY_URL": None}
        result = CliRunner().invoke(main, ["review", *map(str, arguments)], env=environment)
        assert result.exit_code in (2, 3)
        return result.stderr

    assert "token is wrong" in said("--url", gateway.url)
    assert "holds no record" in said("--data-dir", tmp_path)
    assert "Give its --url" in said("--data-dir", gateway.data_dir)
    assert "JupyterHub starts" in said("--url", gateway.url, "--hub")
    assert "cannot go with --url" in said("--url", gateway.url, "--data-dir", tmp_path)
    port = httpx.URL(gateway.url).port
    assert "Cannot listen" in said("--url", gateway.url, "--port", port, token=gateway.token)
    assert list(tmp_path.iterdir()) == []


def links(page, words):
    return [f"/review{unescape(link)}" for link in re.findall(f'href="([^"]*)">{words}<', page)]


def test_the_start_page_filters_and_pages_through_every_conversation(gateway, review, folder):
    async def record_many():
        for number in range(105):
            changes = {"tenant": "audited", "user": "<u>", "metadata": {"ticket": f"T-{number:03}"}}
            started = sample.started().model_copy(update=changes)
            await gateway.server.gateway.record.append(f"many-{number}", started, sample.ended())

    def tickets(page):
        return re.findall(r"</span> T-(\d+)</a>", page)

    gateway.call(record_many())
    reply = review.http.get("/review", params={"user": "<u>"})
    assert "<u>" not in reply.text and "&lt;u&gt;" in reply.text
    policy = reply.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    pages = [reply.text]
    while older := links(pages[-1], "Older"):
        pages.append(review.http.get(older[0]).text)
    assert [t for page in pages for t in tickets(page)] == [f"{n:03}" for n in range(104, -1, -1)]
    assert "1 to 50, and there are more" in pages[0] and "101 to 105, and no more" in pages[2]
    assert tickets(review.http.get(links(pages[2], "Newer")[0]).text) == tickets(pages[1])

    day = folder.partition("/")[0]
    for query, found in [
        ({"search": "t-007"}, ["007"]),
        ({"metadata": '{"ticket": "T-008"}', "from": day, "to": "2999-01-01"}, ["008"]),
        ({"search": "t-007", "to": "2020-01-01"}, []),
        ({"search": "t-007", "user": "<U>"}, ["007"]),
        ({"search": "t-007", "user": "nobody"}, []),
        ({"search": "t-007", "status": "timeout"}, []),
    ]:
        assert tickets(review.http.get("/review", params=query).text) == found


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("from=soon", "2026-01-31"),
        ("after=x", "cursor"),
        ("metadata=[", "JSON"),
        ("status=x", "status"),
    ],
)
def test_a_search_that_cannot_work_names_the_cause(review, query, cause):
    reply = review.http.get(f"/review?{query}")
    assert reply.status_code == 400 and cause in reply.text.partition('id="found"')[2]


def test_a_reviewer_who_is_no_approver_is_told_so(review):
    assert "role approver" in review.http.get("/review/approvals").text
    refused = review.http.post("/review/approvals/a/b", data={"decision": "approved"})
    assert refused.status_code == 403


def test_a_live_folder_follows_uploads_and_a_copy_outlives_a_purge(gateway, review):
    with Client(gateway.url, gateway.make_token("live", ["agent"], "audited")) as client:
        conversation = client.start()
        folder = review.folder(conversation.id)
        assert listing(review, f"{folder}/inputs") == {}
        for content in ("old", "new"):
            conversation.upload(content.encode(), "a.txt")
            assert viewed(review, f"{folder}/inputs/a.txt")["text"] == content
    copy = at(f"{folder}/copy.ipynb")
    assert review.http.put(copy, json=review.http.get(copy).json()).is_success
    admin = gateway.client(gateway.make_token("purger", ["admin"], "audited"))
    assert admin.delete(f"/v1/conversations/{conversation.id}/record").status_code == 204

    assert "your own copy" in review.http.get(copy).text
    day, name = folder.split("/")
    assert name in listing(review, day) and list(listing(review, folder)) == ["copy.ipynb"]
    assert quote(f"{folder}/copy.ipynb") in review.http.get("/review/copies").text
    assert "no longer has" in start(review, f"{folder}/copy.ipynb").json()["message"]
