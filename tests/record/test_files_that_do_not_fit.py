"""A real gateway on a small disk, which a cell's files overfill."""

import asyncio
import sys
from pathlib import Path

import pytest

import kernelgateway
from kernelgateway.files.blobs import stored_files
from tests.components import run_on_a_small_disk
from tests.gateways import RunningGateway
from tests.talks import eventually

FILES = "import os\nfor n in range({}): open(f'{{n}}.txt', 'w').write(os.urandom(2 << 20).hex())"


def on_a_small_disk(disk):
    with (
        RunningGateway(data_dir=disk / "data", profiles={"default": {"pool": 0}}) as gateway,
        kernelgateway.connect(gateway.url, gateway.token) as chat,
    ):
        failed = chat.run(FILES.format(15))
        assert failed.status == "unavailable" and "disk is full" in failed.text, failed.text
        asyncio.run(eventually(lambda: not list(stored_files(disk / "data/files"))))
        assert len(chat.run(FILES.format(3)).artifacts) == 3
        chat.purge()
        assert not list(stored_files(disk / "data/files"))


@pytest.mark.slow
def test_a_cell_whose_files_do_not_fit_leaves_none_of_them(tmp_path):
    run_on_a_small_disk(__name__, tmp_path)


if __name__ == "__main__":
    on_a_small_disk(Path(sys.argv[1]))
