"""Run by the host's Python for the `local` backend: enters the image and becomes the template."""

import os
import sys

from kernelgateway_supervisor.namespaces import enter_image


def main() -> None:
    root, inputs, uid = sys.argv[1:]
    os.umask(0o022)
    try:
        enter_image(root, inputs, int(uid))
    except OSError as error:
        sys.exit(str(error))
    python = "/usr/bin/python3"
    os.execv(python, [python, "-P", "-s", "-m", "kernelgateway_supervisor.template"])
