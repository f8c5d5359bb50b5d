"""What the release of format 2 wrote. Every later one must open it, so these files never change."""

import json
import shutil

import pytest

from kernelgateway.evidence.verify import verify
from kernelgateway.record.folder.check_folder import check
from tests.evidence import independent_verifier
from tests.evidence import sample as s
from tests.evidence.released import Released
from tests.gateways import RunningGateway

RELEASED = Released("format-2")
FIXTURES, KEY, TOKEN = RELEASED.folder, RELEASED.key, RELEASED.token
kept, route = RELEASED.kept, RELEASED.route


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = shutil.copytree(FIXTURES / "data", tmp_path_factory.mktemp("format-2") / "data")
    assert check(folder).problems == []
    with RunningGateway(data_dir=folder, profiles={"default": {"pool": 0}}) as gateway:
        yield gateway.client(TOKEN)


@pytest.mark.parametrize("name", ["sample", "saved-by-nbformat", "open", "fork"])
def test_a_notebook_still_verifies(name):
    verified = verify(kept(name), keys=[KEY])
    assert json.loads(kept(name))["metadata"]["kernelgateway"]["format"] == 2
    assert verified.ended == (name != "open")
    assert len(independent_verifier.check(kept(name), KEY)) == len(verified.entries)


def test_a_gateway_with_another_key_lists_the_folder_and_serves_the_same_notebooks(http):
    assert len(http.get("/v1/conversations").json()["conversations"]) == 3
    for name in ("sample", "fork"):
        assert http.get(f"{route(name)}/notebook").json() == json.loads(kept(name))
    assert http.get(f"{route('sample')}/artifacts/exceptions.csv").content == s.EXCEPTIONS


def test_a_gateway_continues_a_conversation_with_its_key_inputs_files_and_variables(http):
    found = http.post("/v1/conversations", json={"key": "chat-1", "user": "user-1"})
    assert (found.status_code, f"/v1/conversations/{found.json()['id']}") == (200, route("open"))
    code = "total, open('total.txt').read(), len(open('/inputs/invoices.csv').readlines())"
    result = http.post(f"{route('open')}/cells", json={"code": code, "recover": True}).json()
    assert result["value"] == "(25.5, '25.5', 4)", result
    # A later image may not load the saved state, and then runs the cells again.
    assert result["variables"] in ("restored", "replayed")
    names = "[name for name in globals() if not name.isidentifier()]"  # settings are no variables
    assert http.post(f"{route('open')}/cells", json={"code": names}).json()["value"] == "[]"
    assert http.delete(route("open")).status_code == 204

    # The folder comes without its private key, so the gateway has made another.
    key = http.get("/v1/signing-key").content
    now = verify(http.get(f"{route('open')}/notebook").content, keys=[key])
    before = verify(kept("open"), keys=[KEY]).entries
    assert now.ended and now.entries[: len(before)] == before
