"""Installs wheels into the image, and takes out their programs and their bulk."""

import os
import re
import shutil
from importlib.metadata import distributions
from pathlib import Path

from kernelgateway_image import elf, host, tree

LOCK = Path(__file__).with_name("requirements.txt")

# Only where it is known to be safe: some packages import from a folder named "tests".
_BULK = (
    *(f"{name}/**/tests" for name in ("matplotlib", "mpl_toolkits", "numpy", "pandas", "pyarrow")),
    *(f"{name}/**/tests" for name in ("certifi", "psutil", "scipy", "sklearn", "zmq")),
    *(f"{name}/**/tests" for name in ("mpmath", "statsmodels", "sympy")),
    *("sympy/**/benchmarks", "statsmodels/examples", "statsmodels/sandbox/examples"),
    *("joblib/test", "tornado/test", "pyarrow/include", "pyarrow/src", "share/jupyter"),
    # The kernel has no debugger, and completes names without Jedi's stubs.
    *("debugpy/_vendored", "jedi/third_party"),
)
_INSTALLERS = ("bin", "pip", "pip-*.dist-info", "uv", "uv-*.dist-info")
# These name the host's paths, or the time of the build.
_TRACES = (".lock", "*.dist-info/direct_url.json", "*.dist-info/uv_*.json", "**/__pycache__")
_NOT_FOR_PYTHON = {".a", ".bat", ".cmd", ".exe", ".sh"}


def install(root: Path, requirements: Path | None) -> None:
    site = root / host.SITE
    command = uv_pip("install", "--target", site)
    if requirements is None:
        command += ["--require-hashes", "-r", LOCK]
        host.run("Installing the wheels", command, root, os.environ)
    else:
        command += ["-r", requirements, "-r", "-"]
        added = f"{_locked('ipykernel')}\n{_locked('pyseccomp')}\ncloudpickle\ntzdata\n"
        added += "charset-normalizer\nnumpy\npyarrow\npython-calamine\nxlrd\n"  # to read tables
        host.run(f"Installing {requirements}", command, requirements.parent, os.environ, added)
    trim(site)


def uv_pip(*arguments: str | Path) -> list[str | Path]:
    """A `uv pip` command that takes only wheels for the image's interpreter."""
    command = [_uv(), "pip", *arguments, "--quiet", "--color", "never"]
    command += ["--python", host.interpreter(), "--only-binary", ":all:"]
    # The build changes modes and contents, which must not reach uv's cache through a hard link.
    return [*command, "--link-mode", "copy"]


def versions(root: Path) -> dict[str, str]:
    found = distributions(path=[str(root / host.SITE)])
    return dict(sorted((re.sub(r"[-_.]+", "-", one.name).lower(), one.version) for one in found))


def _uv() -> str:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise host.BuildError("the Python package uv is not installed") from None
    return find_uv_bin()


def _locked(name: str) -> str:
    """A package's line in the lock, with its hashes."""
    lines = LOCK.read_text().replace("\\\n", "").splitlines()
    return next(line for line in lines if line.startswith(f"{name}=="))


def trim(site: Path) -> None:
    for pattern in (*_BULK, *_INSTALLERS, *_TRACES):
        for path in list(site.glob(pattern)):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    for path in tree.files(site):
        if path.suffix in _NOT_FOR_PYTHON or elf.kind(path) == "program":
            path.unlink()
    # The hashes of the removed scripts depend on the host interpreter's path.
    for record in site.glob("*.dist-info/RECORD"):
        rows = record.read_bytes().splitlines(keepends=True)
        kept = [row for row in rows if (site / os.fsdecode(row.split(b",")[0])).exists()]
        record.write_bytes(b"".join(sorted(kept)))
