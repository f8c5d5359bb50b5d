"""Run by the host's Python for the `local` backend.

With `UID ROOT INPUTS LIBRARY...` it enters the image and becomes the template. With `UID` alone it
finds out whether this host allows sandboxes, and exits with 0 if so.
"""

import os
import sys

from kernelgateway_supervisor import namespaces

_PYTHON = "/usr/bin/python3"


def main() -> None:
    uid, *arguments = sys.argv[1:]
    os.umask(0o022)
    os.environ.pop("LD_LIBRARY_PATH", None)  # only the host's Python may need it
    try:
        if not arguments:
            sys.exit(namespaces.probe(int(uid)))
        root, inputs, *libraries = arguments
        namespaces.enter_image(root, inputs, int(uid))
    except OSError as error:
        sys.exit(str(error))
    try:
        template = "kernelgateway_supervisor.template"
        os.execv(_PYTHON, [_PYTHON, "-P", "-s", "-m", template, *libraries])
    except OSError as error:
        sys.exit(f"{error.strerror}: the image's {_PYTHON}")
