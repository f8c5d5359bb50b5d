"""The optional stage: a profile's `extra_packages`, as a layer over a base that stays as it is."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from kernelgateway_image import host, interpreter, tree, wheels


def key(base_key: str, packages: Sequence[str]) -> str:
    facts = (base_key, sorted(set(packages)), Path(__file__).read_bytes())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def build(
    folder: Path, base: Path, packages: Sequence[str], progress: Callable[[str], None]
) -> None:
    """Fills an empty folder with `rootfs`, which holds only what the base lacks.

    Its `contents.json` describes the base and this layer together.
    """
    root = folder.resolve() / "rootfs"
    root.mkdir()
    contents = json.loads((base / "contents.json").read_bytes())
    if lacking := _resolve(packages, contents["packages"], folder.resolve()):
        progress(f"Adding {', '.join(lacking)}")
        site = root / host.SITE
        command = wheels.uv_pip("install", "--target", site, "--no-deps", "-r", "-")
        host.run("Installing extra_packages", command, root, os.environ, "\n".join(lacking))
        wheels.trim(site)
        in_base = {path.rpartition("/")[2] for path in contents["listing"]}
        if absent := sorted(set(interpreter.add_libraries_of_wheels(root)) - in_base):
            progress(
                f"This host has no {', '.join(absent)}: modules that link them will not import"
            )
        for library in (root / "usr/lib").iterdir():
            if library.is_file() and f"usr/lib/{library.name}" in contents["listing"]:
                library.unlink()
        tree.byte_compile(root)
        contents["packages"] = dict(sorted((contents["packages"] | wheels.versions(root)).items()))
    tree.set_modes(root)
    for path, entry in tree.listing(root).items():
        if contents["listing"].setdefault(path, entry) != entry:
            raise host.BuildError(f"extra_packages would replace the image's own /{path}")
    (folder / "contents.json").write_text(json.dumps(contents))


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
