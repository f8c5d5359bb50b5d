"""Puts the sandbox image into a Docker engine, with no registry.

A host that can assemble the image imports its base once and commits each top over it. Any other
host has the engine build the Dockerfile.
"""

import hashlib
import io
import json
import logging
import os
import platform
import re
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import docker
from docker.credentials import StoreError
from docker.errors import APIError, DockerException, ImageNotFound, NotFound
from filelock import FileLock

import kernelgateway_image
from kernelgateway.sandbox import image
from kernelgateway_image import ENTRYPOINT, ENVIRONMENT, UID, base, host, originals, top, tree

log = logging.getLogger(__name__)

REPOSITORY = "kernelgateway-sandbox"

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_CHUNK_BYTES = 1 << 20
# Recent builder stages stay: they are the engine's cache of the base.
_OLD_BUILDERS = {"dangling": True, "label": "kernelgateway.stage=builder", "until": "720h"}
# Where the Dockerfile expects each of the top's packages.
_CONTEXT_FOLDERS = {
    "kernelgateway_runtime": "kernel-image",
    "kernelgateway_supervisor": "kernel-image",
    "kernelgateway_ipython": "extensions/ipython",
}


def ensure_docker_image(
    client: docker.DockerClient,
    recipe: image.Recipe = image.DEFAULT_RECIPE,
    progress: image.Progress | None = None,
) -> str:
    """A reference to the image in the engine, built if need be. Blocks."""
    report = progress or log.info
    with image.build_failures(DockerException):
        machine = _ARCHITECTURES.get(platform.machine(), platform.machine())
        if image.can_assemble() and client.version()["Arch"] == machine:
            return _import_stages(client, image.ensure_stages(recipe, report), report)
        return build_dockerfile(client, recipe, report)


def build_dockerfile(
    client: docker.DockerClient,
    recipe: image.Recipe,
    report: image.Progress,
    base_image: str | None = None,
    network_mode: str | None = None,
) -> str:
    files, arguments = build_context(recipe.requirements)
    if recipe.extra_packages:
        arguments["EXTRA_PACKAGES"] = " ".join(recipe.extra_packages)
    if recipe.with_shell:
        arguments["WITH_SHELL"] = "1"
    if base_image:
        arguments["BASE"] = base_image
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    reference = f"{REPOSITORY}:built-{_short_hash(repr((hashes, arguments)))}"
    if _exists(client, reference):
        return reference

    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    context.seek(0)
    _survive_credential_helpers(client.api, report)
    output = ""
    for event in client.api.build(
        fileobj=context,
        custom_context=True,
        dockerfile="kernel-image/Dockerfile",
        tag=reference,
        buildargs=arguments,
        network_mode=network_mode,
        rm=True,
        forcerm=True,
        decode=True,
        timeout=3600,
    ):
        if error := _error_in(event):
            raise host.BuildError(f"{error}\n{output}".strip())
        text = re.sub(r"\x1b\[\d+m", "", event.get("stream", ""))
        if text.startswith(("Step ", "STEP ")):
            report(text.strip()[:100])
            output = ""
        output = (output + text)[-4000:]

    _remove(client, _references(client, "built-")[image.KEPT["top"] :], sparing=reference)
    with suppress(OSError):  # The image is built: a busy or slow prune must not fail it.
        client.images.prune(_OLD_BUILDERS)
    return reference


def _survive_credential_helpers(api: Any, report: image.Progress) -> None:
    """Before a build, docker-py asks every credential helper for all that it holds.

    One that is missing or locked must not stop the build, whose default base is public.
    """

    def set_auth_headers(headers: dict[str, str]) -> None:
        try:
            type(api)._set_auth_headers(api, headers)
        except (StoreError, DockerException, ValueError, KeyError) as error:
            report(f"A Docker credential helper failed, so the build has no credentials: {error}")

    api._set_auth_headers = set_auth_headers


def _error_in(event: dict[str, Any]) -> str | None:
    """Once the engine has begun to answer, it reports a failure in the body."""
    detail = event.get("errorDetail") or {}
    # Docker has deprecated `error`.
    return detail.get("message") or event.get("error") or (str(detail) if detail else None)


def build_context(requirements: Path | None) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files that the Dockerfile copies, laid out as in a checkout, and its arguments."""
    package = Path(kernelgateway_image.__file__).parent
    # A wheel has it inside the package, and a checkout beside it.
    dockerfile = package / "Dockerfile"
    if not dockerfile.exists():
        dockerfile = package.parent / "Dockerfile"
    files = {"kernel-image/Dockerfile": dockerfile.read_bytes()}
    for path in (*sorted(package.glob("*.py")), package / "requirements.txt"):
        files[f"kernel-image/{package.name}/{path.name}"] = path.read_bytes()
    for name, content in top.read_sources().items():
        files[f"{_CONTEXT_FOLDERS[name.partition('/')[0]]}/{name}"] = content
    if requirements is None:
        return files, {}

    paths = base.requirement_files(requirements.resolve())
    folder = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(folder).as_posix() for path in paths]
    for name, path in zip(names, paths, strict=True):
        files[f"requirements/{name}"] = path.read_bytes()
    return files, {"REQUIREMENTS_FOLDER": "requirements", "REQUIREMENTS": names[0]}


def _import_stages(
    client: docker.DockerClient, stages: image.Stages, report: image.Progress
) -> str:
    # Tags name their cache, so that an image goes only when its cache entry has gone: users who
    # share an engine leave each other's images alone.
    cache = stages.base.parent
    prefix = f"{_short_hash(str(cache))[:8]}-"
    settings = _short_hash(repr((UID, ENTRYPOINT, ENVIRONMENT)))[:8]
    base_tag = f"{prefix}{stages.base.name}.{originals.fingerprint(stages.base)}"
    top_tag = f"{prefix}{stages.top.name}.{settings}"
    reference = f"{REPOSITORY}:{top_tag}"
    if _exists(client, reference):
        return reference

    with FileLock(cache / "docker.lock"):
        if not _exists(client, f"{REPOSITORY}:{base_tag}"):
            report("Importing the image into Docker")
            _import_base(client, stages.base / "rootfs", base_tag)
        if not _exists(client, reference):
            report("Adding the supervisor in Docker")
            layers = [stages.extra / "rootfs"] if stages.extra else []
            _commit_top(client, base_tag, [*layers, stages.top / "layer"], top_tag)
        gone = [other for other in _references(client, prefix) if _has_left(cache, other)]
        _remove(client, gone, sparing=reference)
    return reference


def _has_left(cache: Path, reference: str) -> bool:
    """Whether an image's cache entry is gone, or is a base that has been built again since."""
    name, _, mark = reference.partition(":")[2].partition("-")[2].partition(".")
    is_replaced = name.startswith("base-") and mark != originals.fingerprint(cache / name)
    return is_replaced or not (cache / name).exists()


def _import_base(client: docker.DockerClient, rootfs: Path, tag: str) -> None:
    # Podman ignores a tag that is given apart from the repository.
    reply = client.api.import_image(_archive(rootfs), f"{REPOSITORY}:{tag}", stream_src=True)
    for line in reply.splitlines():
        if error := _error_in(json.loads(line)):
            raise host.BuildError(f"the engine refused the import: {error}")


def _commit_top(client: docker.DockerClient, base_tag: str, layers: list[Path], tag: str) -> None:
    name = f"kernelgateway-image-{tag}"
    with suppress(NotFound):  # An interrupted build leaves it behind.
        client.api.remove_container(name)
    # The container never starts. The image takes its files and its settings.
    client.api.create_container(
        f"{REPOSITORY}:{base_tag}",
        name=name,
        user=f"{UID}:{UID}",
        entrypoint=ENTRYPOINT,
        environment=ENVIRONMENT,
        working_dir="/",
        detach=True,
        use_config_proxy=False,
    )
    try:
        for layer in layers:
            client.api.put_archive(name, "/", _archive(layer))
        client.api.commit(name, REPOSITORY, tag)
    finally:
        client.api.remove_container(name)


def _archive(root: Path) -> Iterator[bytes]:
    """A tar of a folder, owned by root, in pieces: the base is too large to hold in memory."""
    pending = bytearray()
    for path in tree.walk(root):
        member = tarfile.TarInfo(str(path.relative_to(root)))
        status = path.lstat()
        member.mode = status.st_mode & 0o777
        if path.is_symlink():
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif path.is_dir():
            member.type = tarfile.DIRTYPE
        else:
            member.size = status.st_size
        pending += member.tobuf()
        if member.size:
            with path.open("rb") as file:
                while chunk := file.read(_CHUNK_BYTES):
                    pending += chunk
                    if len(pending) >= _CHUNK_BYTES:
                        yield bytes(pending)
                        pending.clear()
            pending += bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _exists(client: docker.DockerClient, reference: str) -> bool:
    try:
        client.images.get(reference)
    except ImageNotFound:
        return False
    return True


def _references(client: docker.DockerClient, prefix: str) -> list[str]:
    """Our images whose tags have this prefix, newest first."""
    found = sorted(client.api.images(REPOSITORY), key=lambda one: -one["Created"])
    # Podman puts the name of a registry in front.
    tags = (tag.rpartition("/")[2] for one in found for tag in one["RepoTags"] or [])
    return [tag for tag in tags if tag.startswith(f"{REPOSITORY}:{prefix}")]


def _remove(client: docker.DockerClient, references: Iterable[str], sparing: str) -> None:
    for reference in references:
        if reference != sparing:
            with suppress(APIError):  # The engine keeps an image that a container uses.
                client.api.remove_image(reference)


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]
