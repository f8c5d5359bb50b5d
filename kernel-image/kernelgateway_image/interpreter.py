"""Copies the host's base interpreter, and the libraries that the image needs, under /usr."""

import json
import shutil
from pathlib import Path

from kernelgateway_image import elf, host, tree
from kernelgateway_image.originals import Originals

PYTHON = "usr/bin/python3"

_PROBE = """
import json, os, site, sys
print(json.dumps({
    "stdlib": os.path.dirname(os.__file__),
    "extensions": next(path for path in sys.path if path.endswith("lib-dynload")),
    "sites": site.getsitepackages(["/usr"]),
    "prefix": sys.base_prefix,
}))
"""
_LEFT_OUT = shutil.ignore_patterns(
    *("site-packages", "dist-packages", "sitecustomize*", "usercustomize*", "__pycache__"),
    *("ensurepip", "venv", "config-3*", "EXTERNALLY-MANAGED*", "lib2to3", "lib-dynload"),
    *("test", "tests", "_test*", "_xxtest*", "_ctypes_test*", "xx*", "*.orig"),
    *("idlelib", "tkinter", "_tkinter*", "turtle.py", "turtledemo"),
)
# Loaded by name at run time, so no file links them. Before 2.34, glibc reads /etc/passwd with
# libnss_files.
_LOADED_BY_NAME = "libseccomp.so.2 libgcc_s.so.1 libnss_files.so.2"
# Wheels count on the system for these. Others, such as GPU drivers, often serve optional parts.
_ESSENTIAL = ("libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")

_FIND_LIBRARY = '''

def find_library(name):
    """The sandbox image has no ldconfig or compiler to ask, and one folder of libraries."""
    found = (file for file in os.listdir("/usr/lib") if file.startswith(f"lib{name}.so"))
    return min(found, default=None)
'''


def install(root: Path, originals: Originals) -> None:
    python = host.interpreter()
    loader = elf.loader(python)
    if "musl" in loader.name:
        raise host.BuildError(f"{python} is linked against musl, and the image needs glibc")
    libraries = elf.linked(loader, python, also=_LOADED_BY_NAME)
    if "libseccomp.so.2" not in libraries:
        raise host.BuildError(
            "this host has no libseccomp.so.2: install libseccomp2 (Debian, Ubuntu) or libseccomp"
        )

    extensions = _copy_standard_library(root)
    originals.copy(python, root / PYTHON)
    # Every distribution's loader searches one of these without a cache.
    for link, target in {"lib": "usr/lib", "lib64": "usr/lib", "usr/lib64": "lib"}.items():
        (root / link).symlink_to(target)
    originals.copy(loader, root / loader.relative_to("/"))

    copy_libraries(root, libraries, originals)
    for extension in extensions:
        originals.note(extension)
        # The original, because its search path may be relative to where it stands.
        copy_libraries(root, elf.linked(loader, extension), originals)
    for locale in Path("/usr/lib/locale").glob("C.[uU]*8"):
        shutil.copytree(locale, root / locale.relative_to("/"), copy_function=shutil.copyfile)


def add_libraries_of_wheels(root: Path, originals: Originals) -> list[str]:
    """Returns the libraries that a wheel links, but that neither the host nor a wheel has."""
    loader = elf.loader(host.interpreter())
    own = [path for path in tree.files(root / host.SITE) if elf.kind(path) == "library"]
    needed: set[str] = set()
    for path in own:
        libraries = elf.linked(loader, path)
        copy_libraries(root, libraries, originals)
        needed.update(libraries)
    absent = sorted(needed - {path.name for path in (*own, *(root / "usr/lib").iterdir())})
    if essential := [name for name in absent if name in _ESSENTIAL]:
        raise host.BuildError(f"this host has no {', '.join(essential)}, which the wheels link")
    return absent


def executables(root: Path) -> list[Path]:
    """Python and its loader: the only files that may be executed."""
    loader = elf.loader(root / PYTHON).relative_to("/")
    return [root / PYTHON, (root / loader).resolve()]


def _copy_standard_library(root: Path) -> list[Path]:
    """Returns the originals of the extension modules that it copied."""
    found = json.loads(host.run_python("Inspecting the interpreter", _PROBE, root))
    stdlib = root / host.STDLIB
    for source, target in (found["stdlib"], stdlib), (found["extensions"], stdlib / "lib-dynload"):
        shutil.copytree(source, target, ignore=_LEFT_OUT, copy_function=shutil.copyfile)
        # Folders are copied with their modes, and some installations are read-only.
        tree.set_modes(target)

    (root / host.SITE).mkdir()
    if f"/{host.SITE}" not in found["sites"]:
        (stdlib / "dist-packages").symlink_to("site-packages")  # Debian's name for it
    for settings in stdlib.glob("_sysconfigdata*.py"):
        settings.write_bytes(settings.read_bytes().replace(found["prefix"].encode(), b"/usr"))
    with (stdlib / "ctypes/util.py").open("a") as file:
        file.write(_FIND_LIBRARY)
    return [
        Path(found["extensions"], path.name) for path in sorted(stdlib.glob("lib-dynload/*.so"))
    ]


def copy_libraries(root: Path, libraries: dict[str, Path | None], originals: Originals) -> None:
    """The first library of each name stays, as in a process: the interpreter's own come first."""
    for name, source in libraries.items():
        target = root / "usr/lib" / name
        if source and not target.exists() and not source.resolve().is_relative_to(root):
            originals.copy(source, target)
