"""Engines and Docker settings that the test engine does not have, played by a loopback server."""

import hashlib
import json
from contextlib import closing

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import docker_image
from kernelgateway.sandbox.choice import choose_backend
from kernelgateway.sandbox.docker import connect
from kernelgateway.sandbox.image import Recipe
from kernelgateway.settings import Profile, Settings
from kernelgateway_image.host import BuildError
from tests.loopback import loopback_server

LIMITS = {"MemoryLimit": True, "PidsLimit": True}


@pytest.fixture
def engine(tmp_path, monkeypatch):
    def answer(path, body):
        reply = 200, {"Content-Type": "application/json"}, json.dumps(body).encode()
        server.routes[path] = server.routes[f"/v1.41{path}"] = reply

    with loopback_server() as server:
        server.answer, server.address = answer, f"tcp://127.0.0.1:{server.port}"
        answer("/version", {"ApiVersion": "1.41"})
        monkeypatch.setenv("DOCKER_HOST", server.address)
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        yield server


@pytest.mark.parametrize(("info", "taken"), [(LIMITS, "docker"), ({"PidsLimit": True}, "local")])
async def test_auto_takes_only_an_engine_that_can_enforce_limits(engine, tmp_path, info, taken):
    engine.answer("/info", info)
    assert (await choose_backend(Settings(data_dir=tmp_path), "owner", None)).name == taken


async def test_podman_is_not_trusted_with_a_runtime_that_it_would_ignore(engine, tmp_path):
    engine.answer("/version", {"ApiVersion": "1.41", "Components": [{"Name": "Podman Engine"}]})
    engine.answer("/info", LIMITS | {"DefaultRuntime": "crun", "Runtimes": {"runsc": {}}})
    engine.answer("/containers/json", [])
    engine.answer("/volumes", {"Volumes": []})
    backend = await choose_backend(Settings(data_dir=tmp_path), "owner", None)
    await backend.open()
    with pytest.raises(Unavailable, match="Podman's Docker API ignores runtime = 'runsc'"):
        await backend.prepare(Profile(runtime="runsc"))
    await backend.close()


def test_the_current_context_names_the_engine(engine, tmp_path, monkeypatch):
    monkeypatch.delenv("DOCKER_HOST")
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    (tmp_path / "config.json").write_text('{"currentContext": "desktop"}')
    folder = tmp_path / "contexts/meta" / hashlib.sha256(b"desktop").hexdigest()
    folder.mkdir(parents=True)
    endpoints = {"docker": {"Host": engine.address, "SkipTLSVerify": False}}
    context = {"Name": "desktop", "Metadata": {}, "Endpoints": endpoints}
    (folder / "meta.json").write_text(json.dumps(context))
    with closing(connect()) as client:
        assert client.api.base_url == engine.url


@pytest.mark.filterwarnings("ignore:docker-credential")
@pytest.mark.parametrize("helper", [None, "echo locked; exit 1", "echo not JSON"])
@pytest.mark.parametrize(
    "settings", [{"credsStore": "test"}, {"credHelpers": {"registry.invalid": "test"}}]
)
def test_a_build_outlives_its_credential_helper_and_gives_the_engines_error(
    engine, tmp_path, monkeypatch, settings, helper
):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    if helper:
        (program := tmp_path / "docker-credential-test").write_text(f"#!/bin/sh\n{helper}\n")
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(docker_image, "_exists", lambda *_: False)
    engine.answer("/build", {"errorDetail": {"message": "no space left"}})
    steps = []
    with closing(connect()) as client, pytest.raises(BuildError, match=r"^no space left$"):
        docker_image.build_dockerfile(client, Recipe(), steps.append)
    assert "A Docker credential helper failed" in steps[0]
