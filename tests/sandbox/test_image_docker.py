"""The image in a real engine: imported from the cache, and built from the Dockerfile."""

import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import uuid
from contextlib import closing
from pathlib import Path

import docker
import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import docker_image, image
from kernelgateway_image import ENTRYPOINT, ENVIRONMENT, UID, host, top, tree
from kernelgateway_image.originals import Originals
from tests.components import missing

PROJECT = Path(__file__).parents[2]
DOCKERFILE = (PROJECT / "kernel-image/Dockerfile").read_text()
MANUAL = (PROJECT / "docs/image.md").read_text()


@pytest.fixture(scope="module")
def client():
    try:
        engine = docker.from_env(timeout=300)
    except docker.errors.DockerException as error:
        missing(f"no Docker engine answers: {error}")
    with closing(engine):
        yield engine


def manifest_in(client, reference):
    """Checks the image's settings, starts it, and returns its manifest."""
    config = client.images.get(reference).attrs["Config"]
    assert (config["User"], config["WorkingDir"]) == (f"{UID}:{UID}", "/")
    assert (config["Entrypoint"], config.get("Cmd")) == (ENTRYPOINT, None)
    assert dict(item.split("=", 1) for item in config["Env"]) == ENVIRONMENT
    code = (
        "import os, ipykernel, pyseccomp, kernelgateway_ipython, kernelgateway_supervisor;"
        f"assert os.getuid() == {UID} and os.listdir('/usr/bin') == ['python3'];"
        f"print(open('/{top.MANIFEST}').read())"
    )
    options = {"network_mode": "none", "read_only": True, "remove": True, "stderr": True}
    entrypoint = [*ENTRYPOINT[:3], "-c", code]
    return json.loads(client.containers.run(reference, entrypoint=entrypoint, **options))


def test_the_engine_gets_the_cached_image_as_a_base_and_a_thin_top(client):
    reference = docker_image.ensure_docker_image(client)
    expected = image.read_manifest(image.ensure_image())
    assert manifest_in(client, reference) == expected.model_dump()
    thin, _ = client.images.get(reference).history()
    assert thin["Size"] < 2_000_000

    steps = []
    assert docker_image.ensure_docker_image(client, progress=steps.append) == reference
    assert steps == []


def test_an_image_leaves_the_engine_once_it_has_left_the_cache(client, tmp_path):
    stages = [image.Stages(tmp_path / "base-a", tmp_path / f"top-{name}") for name in "abc"]
    tree.write(tmp_path / "base-a/rootfs/name", str(tmp_path).encode())
    for stage in stages:
        tree.write(stage.top / "layer/name", stage.top.name.encode())
    steps = []
    references = [docker_image._import_stages(client, stage, steps.append) for stage in stages[:2]]
    prefix = references[0].partition(":")[2].partition("top-")[0]
    try:
        shutil.rmtree(stages[0].top)
        references.append(docker_image._import_stages(client, stages[2], steps.append))
        assert [docker_image._exists(client, one) for one in references] == [False, True, True]
        assert steps.count("Importing the image into Docker") == 1
    finally:
        for reference in docker_image._references(client, prefix):
            client.images.remove(reference)


def test_a_base_that_was_built_again_replaces_the_old_one_in_the_engine(client, tmp_path):
    base, library, steps = tmp_path / "base-a", tmp_path / "libssl.so", []
    for version in ("old", "updated"):
        library.write_text(version)
        copied = Originals()
        copied.copy(library, base / "rootfs/libssl.so")
        copied.save(base)
        tree.write(tmp_path / f"top-{version}/layer/name", str(tmp_path).encode())
        stages = image.Stages(base, tmp_path / f"top-{version}")
        reference = docker_image._import_stages(client, stages, steps.append)
    found = docker_image._references(client, reference.partition(":")[2].partition("top-")[0])
    for reference in found:
        client.images.remove(reference)
    assert steps.count("Importing the image into Docker") == 2
    assert sum("base-a" in reference for reference in found) == 1


def test_an_engine_that_does_not_answer_is_named(tmp_path):
    absent = docker.DockerClient(f"unix://{tmp_path}/sock", version="1.41")
    with closing(absent), pytest.raises(Unavailable, match="Connection"):
        docker_image.ensure_docker_image(absent)


def test_the_dockerfile_has_the_settings_that_backends_use():
    final = DOCKERFILE.partition("FROM scratch")[2].replace("\\\n", "")
    settings = dict(line.split(" ", 1) for line in final.splitlines() if line)
    assert dict(item.split("=", 1) for item in settings["ENV"].split()) == ENVIRONMENT
    assert json.loads(settings["ENTRYPOINT"]) == ENTRYPOINT
    assert settings["USER"] == f"{UID}:{UID}"


@pytest.fixture(scope="module")
def debian(client, tmp_path_factory):
    """A base with Debian's Python, which reaches packages the way that this host does."""
    if not shutil.which("mmdebstrap"):
        missing("mmdebstrap is not installed")
    archive = tmp_path_factory.mktemp("debian") / "base.tar"
    command = ["mmdebstrap", "--quiet", "--variant=essential", "--include=python3-pip"]
    command += ["--include=libseccomp2,libstdc++6"]
    command += [f"--customize-hook=upload {ssl.get_default_verify_paths().cafile} /trusted.pem"]
    subprocess.run([*command, "bookworm", archive], check=True)
    passed = re.compile(r"(?i)(PIP|UV)_.*INDEX.*|.*_PROXY")
    variables = {name: value for name, value in os.environ.items() if passed.fullmatch(name)}
    variables |= {"SSL_CERT_FILE": "/trusted.pem", "PIP_CERT": "/trusted.pem"}
    changes = [f"ENV {name}={json.dumps(value)}" for name, value in variables.items()]
    tag = uuid.uuid4().hex
    changes.append(f"LABEL kernelgateway.test={tag}")
    client.api.import_image(str(archive), "kernelgateway-test-debian", tag, changes=changes)
    archive.unlink()
    yield f"kernelgateway-test-debian:{tag}"
    client.images.remove(f"kernelgateway-test-debian:{tag}")
    client.images.prune({"dangling": True, "label": f"kernelgateway.test={tag}"})


@pytest.mark.slow
def test_the_dockerfile_gives_one_image_from_a_checkout_and_from_the_package(
    client, debian, tmp_path, monkeypatch
):
    for name in ("kernel-image", "extensions/ipython"):
        shutil.copytree(PROJECT / name, tmp_path / name)
    sources = top.read_sources()  # Both builds get the same, even if the checkout is being edited.
    monkeypatch.setattr(top, "read_sources", lambda: sources)
    shutil.copy(PROJECT / ".dockerignore", tmp_path)
    requirements = tmp_path / "kernel-image/mine/requirements.txt"
    tree.write(requirements, re.search(r"```text\n(.*?)```", MANUAL, re.DOTALL)[1].encode())
    example = re.search(r"```sh\n(docker build.*?)```", MANUAL, re.DOTALL)[1]
    command = shlex.split(example.replace("\\\n", ""))
    references = [f"{debian}-built"]
    command[command.index("-t") + 1] = references[0]
    command += ["--network=host", "--force-rm", f"--build-arg=BASE={debian}"]
    extra = ("humanize>=4,<5", "inflection")
    command += [f"--build-arg=EXTRA_PACKAGES={' '.join(extra)}"]
    try:
        subprocess.run(command, cwd=tmp_path, check=True)
        references.append(
            docker_image.build_dockerfile(
                client, image.Recipe(requirements, extra), print, debian, "host"
            )
        )
        first, second = (manifest_in(client, reference) for reference in references)
        assert first == second
        assert {"tabulate", "humanize", "inflection"} <= set(first["packages"])
        assert first["programs"] == []

        requirements.write_text("not a requirement!")
        with pytest.raises(host.BuildError, match="not a requirement!"):
            docker_image.build_dockerfile(client, image.Recipe(requirements), print, debian, "host")
    finally:
        for reference in references:
            if docker_image._exists(client, reference):
                client.images.remove(reference)
