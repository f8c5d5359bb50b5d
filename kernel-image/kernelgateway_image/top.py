"""The quick stage: the supervisor, the IPython extension and the manifest, over a base."""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from kernelgateway_image import CLOSED_FOLDER, host, tree

PACKAGES = ("kernelgateway_runtime", "kernelgateway_supervisor", "kernelgateway_ipython")
MANIFEST = "etc/kernelgateway/image.json"
# Where models have learnt to save files in other sandboxes, and to find uploads in one of them.
OTHER_SANDBOXES_FOLDERS = {
    "content": "outputs",
    "home/sandbox": "outputs",
    "home/user": "outputs",
    "mnt/data": "outputs",
    "mnt/outputs": "outputs",
    "mnt/user-data/outputs": "outputs",
    "mnt/user-data/uploads": "inputs",
    "workspace": "outputs",
}

# Maps paths under site-packages to their contents.
Sources = dict[str, bytes]


def read_sources() -> Sources:
    """Read once, so that the key and the image agree even if a file changes meanwhile."""
    sources = {}
    for name in PACKAGES:
        spec = find_spec(name)
        if spec is None or spec.origin is None:
            raise host.BuildError(f"the Python package {name} is not installed")
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            inner = path.relative_to(folder)
            if "__pycache__" not in inner.parts and path.name[0] != "." and path.is_file():
                sources[f"{name}/{inner.as_posix()}"] = path.read_bytes()
    return sources


def key(base_key: str, sources: Sources) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in sources.items()}
    facts = (base_key, hashes, Path(__file__).read_bytes())
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def build(folder: Path, lower: Sequence[Path], sources: Sources) -> None:
    """Fills an empty folder with `layer`, what this stage adds, and `rootfs`, the whole image.

    `lower` is the base, and then the stage of extra packages if there is one.
    """
    build_layer(folder / "layer", lower[-1], sources)
    for part in (*(stage / "rootfs" for stage in lower), folder / "layer"):
        _link_tree(str(part), str(folder / "rootfs"))


def build_layer(layer: Path, base: Path, sources: Sources) -> None:
    for name, content in sources.items():
        tree.write(layer / host.SITE / name, content)
    (layer / CLOSED_FOLDER).mkdir()
    (layer / "shared").mkdir()
    for name, folder in OTHER_SANDBOXES_FOLDERS.items():
        link = layer / name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(layer / folder, link.parent))
    tree.byte_compile(layer, PYTHONNODEBUGRANGES="1")  # no traceback shows our own code's columns
    tree.set_modes(layer)

    contents = json.loads((base / "contents.json").read_bytes())
    digest = tree.digest(contents.pop("listing") | tree.listing(layer))
    tree.write(layer / MANIFEST, json.dumps({"digest": digest, **contents}, indent=2).encode())
    tree.set_modes(layer)
    (layer / CLOSED_FOLDER).chmod(0o744)


def _link_tree(source: str, target: str) -> None:
    os.makedirs(target, exist_ok=True)
    os.chmod(target, 0o755)
    for entry in os.scandir(source):
        path = f"{target}/{entry.name}"
        if entry.is_dir(follow_symlinks=False):
            _link_tree(entry.path, path)
            continue
        try:
            os.link(entry.path, path, follow_symlinks=False)
        except FileExistsError:
            raise host.BuildError(f"a wheel already provides {entry.path}") from None
        except OSError:  # Some file systems have no hard links.
            shutil.copy(entry.path, path, follow_symlinks=False)
