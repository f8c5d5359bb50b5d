"""Builds one stage of the image, with no cache. The Dockerfile's builder stage runs this."""

import argparse
import sys
from functools import partial
from pathlib import Path

from kernelgateway_image import base, extra, host, top


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernelgateway_image", description=__doc__)
    stages = parser.add_subparsers(dest="stage", required=True)
    first = stages.add_parser("base", help="the interpreter and the wheels, in FOLDER/rootfs")
    first.add_argument("folder", type=Path)
    first.add_argument("requirements", type=lambda name: Path(name).resolve(), nargs="?")
    added = stages.add_parser("extra", help="packages or a shell over a base, in FOLDER/rootfs")
    added.add_argument("folder", type=Path)
    added.add_argument("base", type=Path)
    added.add_argument("packages", type=str.split, help="one argument, with spaces between them")
    added.add_argument("--shell", action="store_true")
    second = stages.add_parser("top", help="the files that go over a base, in FOLDER")
    second.add_argument("folder", type=Path)
    second.add_argument("base", type=Path)
    arguments = parser.parse_args()
    progress = partial(print, flush=True)
    try:
        arguments.folder.mkdir(parents=True)
        if arguments.stage == "base":
            base.build(arguments.folder, arguments.requirements, progress)
        elif arguments.stage == "extra":
            extra.build(
                arguments.folder, arguments.base, arguments.packages, arguments.shell, progress
            )
        else:
            top.build_layer(arguments.folder, arguments.base, top.read_sources())
    except (host.BuildError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
