"""Tells programs from shared libraries, and finds what they link."""

import re
import struct
from pathlib import Path
from typing import Literal

from kernelgateway_image import host

_ET_EXEC, _ET_DYN, _PT_INTERP = 2, 3, 3
_LINKED = re.compile(r"^\t(?:(\S+) => )?(?:(/.*) \(0x[0-9a-f]+\)|not found)$", re.MULTILINE)


def kind(path: Path) -> Literal["program", "library"] | None:
    with path.open("rb") as file:
        header = file.read(18)
    if len(header) < 18 or not header.startswith(b"\x7fELF"):
        return None
    elf_type = int.from_bytes(header[16:], "little" if header[5] == 1 else "big")
    if elf_type not in (_ET_EXEC, _ET_DYN):
        return None
    # A position-independent program has a library's type, and libc has a program's entry point.
    return "library" if elf_type == _ET_DYN and ".so" in path.suffixes else "program"


def loader(program: Path) -> Path:
    """The dynamic loader, at the path where the kernel will look for it."""
    data = program.read_bytes()
    if data.startswith(b"\x7fELF\x02"):
        table, size, count = struct.unpack_from("=Q14xHH", data, 32)
        for entry in range(table, table + size * count, size):
            segment, offset, length = struct.unpack_from("=I4xQ16xQ", data, entry)
            if segment == _PT_INTERP:
                return Path(data[offset : offset + length].rstrip(b"\0").decode())
    raise host.BuildError(f"{program} is not a dynamically linked 64-bit Linux program")


def linked(loader: Path, path: Path, also: str = "") -> dict[str, Path | None]:
    """The libraries that a file links, and those in `also` that exist: where each is, or None.

    The loader only lists them: none of their code runs.
    """
    env = {**host.loader_environment(), "LD_TRACE_LOADED_OBJECTS": "1", "LD_PRELOAD": also}
    listing = host.run(f"Listing the libraries of {path.name}", [loader, path], path.parent, env)
    return {
        Path(name or found).name: Path(found) if found else None
        for name, found in _LINKED.findall(listing)
    }
