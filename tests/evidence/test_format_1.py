"""What the first release wrote. Every later one must open it, so these files never change."""

import json
import shutil

import pytest

from kernelgateway.evidence.verify import verify
from tests.evidence import independent_verifier
from tests.evidence import sample as s
from tests.evidence.released import Released
from tests.gateways import RunningGateway

RELEASED = Released("format-1")
FIXTURES, KEY, TOKEN = RELEASED.folder, RELEASED.key, RELEASED.token
kept, route = RELEASED.kept, RELEASED.route


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = shutil.copytree(FIXTURES / "data", tmp_path_factory.mktemp("format-1") / "data")
    with RunningGateway(data_dir=folder, profiles={"default": {"pool": 0}}) as gateway:
        yield gateway.client(TOKEN)


@pytest.mark.parametrize("name", ["sample", "saved-by-jupyterlab", "open", "replay"])
def test_a_notebook_still_verifies(name):
    verified = verify(kept(name), keys=[KEY])
    assert verified.ended == (name != "open")
    assert len(independent_verifier.check(kept(name), KEY)) == len(verified.entries)


def test_a_gateway_lists_the_folder_and_serves_the_same_notebooks(http):
    assert len(http.get("/v1/conversations").json()["conversations"]) == 3
    for name in ("sample", "replay"):
        assert http.get(f"{route(name)}/notebook").json() == json.loads(kept(name))
    assert http.get(f"{route('sample')}/artifacts/exceptions.csv").content == s.EXCEPTIONS


def test_a_gateway_continues_a_conversation_with_its_inputs_files_and_variables(http):
    code = "total, open('total.txt').read(), len(open('/inputs/invoices.csv').readlines())"
    result = http.post(f"{route('open')}/cells", json={"code": code, "recover": True}).json()
    assert (result["value"], result["variables"]) == ("(25.5, '25.5', 4)", "replayed"), result
    assert http.delete(route("open")).status_code == 204

    # The folder comes without its private key, so the gateway has made another.
    key = http.get("/v1/signing-key").content
    notebook = http.get(f"{route('open')}/notebook").content
    now = verify(notebook, keys=[key])
    assert json.loads(notebook)["metadata"]["kernelgateway"]["format"] == 2
    assert len(independent_verifier.check(notebook, key)) == len(now.entries)
    before = verify(kept("open"), keys=[KEY]).entries
    assert now.ended and now.entries[: len(before)] == before
