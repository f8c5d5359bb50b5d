"""Run by the host's Python for the `local` backend.

With `UID ROOT INPUTS` it enters the image and becomes the template. With `UID` alone it finds out
whether this host allows sandboxes, and exits with 0 if so.
"""

import os
import sys

from kernelgateway_supervisor import namespaces

_PYTHON = "/usr/bin/python3"


def main() -> None:
    uid, *folders = sys.argv[1:]
    os.umask(0o022)
    try:
        if not folders:
            sys.exit(namespaces.probe(int(uid)))
        root, inputs = folders
        namespaces.enter_image(root, inputs, int(uid))
    except OSError as error:
        sys.exit(str(error))
    try:
        os.execv(_PYTHON, [_PYTHON, "-P", "-s", "-m", "kernelgateway_supervisor.template"])
    except OSError as error:
        sys.exit(f"{error.strerror}: the image's {_PYTHON}")
