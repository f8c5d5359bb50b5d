"""The optional stage: a profile's `extra_packages` and its shell, as a layer over a base."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from kernelgateway_image import host, interpreter, shell, tree, wheels
from kernelgateway_image.originals import Originals


def key(base_key: str, packages: Sequence[str], with_shell: bool) -> str:
    code = [Path(file).read_bytes() for file in (__file__, shell.__file__)]
    facts = (base_key, sorted(set(packages)), with_shell, code)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def build(
    folder: Path,
    base: Path,
    packages: Sequence[str],
    with_shell: bool,
    progress: Callable[[str], None],
) -> None:
    """Fills an empty folder with `rootfs`, which holds only what the base lacks.

    Its `contents.json` describes the base and this layer together.
    """
    root, copied = folder.resolve() / "rootfs", Originals()
    root.mkdir()
    contents = json.loads((base / "contents.json").read_bytes())
    if lacking := _resolve(packages, contents["packages"], folder.resolve()):
        _add_packages(root, lacking, contents, copied, progress)
    programs = []
    if with_shell:
        progress("Adding a shell")
        programs = shell.install(root, copied)
    for library in root.glob("usr/lib/*"):
        if library.is_file() and f"usr/lib/{library.name}" in contents["listing"]:
            library.unlink()
    tree.set_modes(root)
    for path in programs:
        if not path.is_symlink():
            path.chmod(0o755)
        contents["programs"].append(f"/{path.relative_to(root)}")
    for name, entry in tree.listing(root).items():
        if contents["listing"].setdefault(name, entry) != entry:
            raise host.BuildError(f"extra_packages would replace the image's own /{name}")
    copied.save(folder)
    (folder / "contents.json").write_text(json.dumps(contents))


def _add_packages(
    root: Path,
    pinned: list[str],
    contents: dict[str, Any],
    copied: Originals,
    progress: Callable[[str], None],
) -> None:
    progress(f"Adding {', '.join(pinned)}")
    site = root / host.SITE
    command = wheels.uv_pip("install", "--target", site, "--no-deps", "-r", "-")
    host.run("Installing extra_packages", command, root, os.environ, "\n".join(pinned))
    wheels.trim(site)
    in_base = {path.rpartition("/")[2] for path in contents["listing"]}
    if absent := sorted(set(interpreter.add_libraries_of_wheels(root, copied)) - in_base):
        progress(f"This host has no {', '.join(absent)}: modules that link them will not import")
    tree.byte_compile(root)
    contents["packages"] = dict(sorted((contents["packages"] | wheels.versions(root)).items()))


def _resolve(packages: Sequence[str], installed: dict[str, str], folder: Path) -> list[str]:
    """What must be added, each as `name==version`, with the installed versions held fixed."""
    if not packages:
        return []
    fixed = folder / "installed.txt"
    fixed.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))
    resolved = folder / "resolved.txt"
    command = wheels.uv_pip("compile", "-", "--constraint", fixed, "--output-file", resolved)
    command += ["--no-header", "--no-annotate"]
    what = f"Fitting extra_packages ({', '.join(packages)}) to the versions that the image has"
    host.run(what, command, folder, os.environ, "\n".join(packages))
    return [line for line in resolved.read_text().split() if line.split("==")[0] not in installed]
