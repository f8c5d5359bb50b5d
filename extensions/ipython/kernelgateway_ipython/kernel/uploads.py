"""Notices a cell that misses an upload without an error, or that has an old copy of a module."""

import glob
import os
import re
import sys

from kernelgateway_ipython.kernel import remarks

_QUOTED_FILE = re.compile(r"""(?<=['"])[^'"\n]{1,200}\.[A-Za-z]\w{0,7}(?=['"])""")
_MOST_NAMES = 50

# The version of each uploaded module's file, as it was when the module was imported.
_versions: dict[str, tuple[int, int]] = {}


def remark_on_bare_names(code: str) -> None:
    """`try`, `glob` and `exists` hide that an upload is not in the working folder."""
    for name in _QUOTED_FILE.findall(code)[:_MOST_NAMES] if "inputs" not in code else ():
        meant = glob.glob(f"/inputs/{os.path.basename(name)}")
        for path in sorted(meant) if meant and not glob.glob(name) else ():
            remarks.add("bare_name", path)


def on_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    path = getattr(arguments[0], "co_filename", "") if event == "exec" else ""
    if path.startswith("/inputs/") and os.path.isfile(path):
        _versions[path] = _version(path)


def drop_replaced_modules() -> None:
    """The next `import` then loads the new upload."""
    for path in [path for path, version in _versions.items() if _version(path) != version]:
        del _versions[path]
        for name, module in list(sys.modules.items()):
            if getattr(module, "__dict__", {}).get("__file__") == path:
                del sys.modules[name]
                remarks.add("module_replaced", name)


def _version(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_ctime_ns
