"""What the notebook says of downloads, forks, limits and images is what happened."""

import json

import pytest
from click.testing import CliRunner

from kernelgateway.access.tokens import Caller, Role
from kernelgateway.cli.evidence.verify import verify as verify_command
from kernelgateway.evidence.verify import verify
from kernelgateway.files.blobs import CHUNK_BYTES
from kernelgateway.wording.markdown import prose
from tests.server.calls import conversation_on, run


@pytest.fixture(scope="module")
def reviewer(gateway):
    return gateway.client(gateway.make_token("evidence-reviewer", ["reviewer"]))


@pytest.fixture
def chat(gateway):
    with conversation_on(gateway.http) as path:
        yield path


def pages(http, path):
    """The evidence sheet, and all that the notebook says below it."""
    cells = http.get(f"{path}/notebook").json()["cells"]
    sheet, *notes = ["".join(c["source"]) for c in cells if c["cell_type"] == "markdown"]
    return sheet, "\n".join(notes)


def test_a_reviewers_copy_is_no_delivery(gateway, reviewer, chat):
    run(gateway.http, chat, "open('a.txt', 'w').write('a'); open('empty.txt', 'w').close()")
    assert reviewer.get(f"{chat}/artifacts/a.txt").text == "a"
    sheet, notes = pages(reviewer, chat)
    assert "No download is recorded" in sheet
    assert "`evidence-reviewer` took a reviewer's copy of `a.txt`" in notes

    assert gateway.http.get(f"{chat}/artifacts/empty.txt").status_code == 200
    answer = pages(reviewer, chat)[0].partition("4. Is the")[2]
    assert "**Yes.**" in answer and "empty.txt" in answer and "`a.txt`" not in answer


def test_a_download_that_breaks_off_or_is_damaged_is_not_shown_as_done(gateway, chat):
    made = run(gateway.http, chat, f"open('large.txt', 'w').write('e' * {2 * CHUNK_BYTES + 7})")
    core, caller = gateway.server.gateway, Caller("someone", "default", frozenset([Role.agent]))

    async def take_the_first_chunk():
        conversation = await core.find(caller, chat.rpartition("/")[2])
        chunks = conversation.download(caller, await conversation.artifact("large.txt"))
        await anext(chunks)
        await chunks.aclose()

    gateway.call(take_the_first_chunk())
    stored = core.record.blobs.path(made["artifacts"][0]["sha256"])
    whole = stored.read_bytes()
    stored.chmod(0o600)
    stored.write_bytes(b"x" + whole[1:])
    assert gateway.http.get(f"{chat}/artifacts/large.txt").status_code == 503
    stored.write_bytes(whole)
    assert "No download is recorded" in pages(gateway.http, chat)[0]
    reads = gateway.http.get(f"{chat}/reads").json()["reads"]
    assert reads[0]["what"] == "the start of the artifact large.txt"

    assert gateway.http.get(f"{chat}/artifacts/large.txt").content == whole
    assert pages(gateway.http, chat)[1].count("downloaded `large.txt`") == 1


def test_a_persons_code_in_a_fork_is_not_the_models_and_the_list_marks_forks(gateway, reviewer):
    with conversation_on(gateway.http, model="the-model") as parent:
        run(gateway.http, parent, "by_the_model = 1")
        for http, asked in [(reviewer, {}), (gateway.http, {"keep_model": False})]:
            fork = http.post(f"{parent}/fork", json=asked).json()
            path = f"/v1/conversations/{fork['id']}"
            run(http, path, "by_a_person = 1")
            http.delete(path)
            events = [entry.event for entry in verify(notebook(http, path), keys=[]).entries]
            models = [event.model for event in events if hasattr(event, "model")]
            assert models == [None, "the-model", None]
            assert (fork["relation"], fork["parent"]) == ("fork", parent.rpartition("/")[2])
        assert gateway.http.get(parent).json()["parent"] is None


def notebook(http, path):
    return http.get(f"{path}/notebook").content


def test_each_cell_is_shown_against_the_limits_that_held_it(gateway):
    with conversation_on(gateway.http, profile="small") as path:
        fits = run(gateway.http, path, "import time; a = b'x' * (250 << 20); time.sleep(0.05)")
        assert fits["status"] == "ok"
        assert 250 << 20 <= fits["usage"]["peak_memory_bytes"] <= 300 << 20
        run(gateway.http, path, "del a")
        run(gateway.http, path, "time.sleep(50)", timeout=0.25)
        run(gateway.http, path, "import os; os._exit(1)")
        notes = pages(gateway.http, path)[1]
    assert "Its time limit was 0.25 s, in place of 7 s." in notes
    assert "wall-clock limit of 0.25 s" in notes
    (crash,) = [line for line in notes.splitlines() if "crashed" in line]
    assert "peak memory" not in crash


def test_verify_answers_whether_the_image_is_approved(gateway, chat, tmp_path):
    saved = tmp_path / "a.ipynb"
    saved.write_bytes(notebook(gateway.http, chat))
    (digest,) = verify(saved.read_bytes(), keys=[]).images
    assert digest in json.loads(saved.read_text())["cells"][0]["source"]

    def answer(*images):
        arguments = [str(saved), "--consistency-only", *(f"--image={image}" for image in images)]
        done = CliRunner().invoke(verify_command, arguments)
        return done.exit_code, done.output.splitlines()[-1]

    other = "sha256:" + "0" * 64
    assert answer(other) == (1, f"Not approved. A sandbox ran the image {digest}.")
    bare = digest.removeprefix("sha256:").upper()
    assert answer(other, digest) == answer(bare) == (0, "Every sandbox ran an approved image.")


def test_a_message_of_several_lines_is_shown_without_escapes_or_markup():
    assert prose("It was denied.\n# Use *pandas*") == (
        "It was denied. <code>&#35; Use &#42;pandas&#42;</code>"
    )
