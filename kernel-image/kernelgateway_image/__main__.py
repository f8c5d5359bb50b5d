"""Assembles FOLDER/rootfs with no cache. The Dockerfile's builder stage runs this."""

import argparse
import sys
import tempfile
from pathlib import Path

from kernelgateway_image import base, host, top


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m kernelgateway_image", description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("--requirements", type=lambda name: Path(name).resolve())
    arguments = parser.parse_args()
    try:
        arguments.folder.mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            base.build(Path(scratch), arguments.requirements, lambda step: print(step, flush=True))
            top.build(arguments.folder, Path(scratch), top.read_sources())
    except (host.BuildError, OSError) as error:
        sys.exit(f"The sandbox image could not be built: {error}")


if __name__ == "__main__":
    main()
