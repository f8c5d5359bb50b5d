"""A real gateway on a small disk of its own, which something else fills."""

import sys
from pathlib import Path

import pytest

from kernelgateway.evidence.verify import verify
from kernelgateway.record.folder.check_folder import check
from tests.components import run_on_a_small_disk
from tests.gateways import RunningGateway

PRINT = "import os; print(os.urandom(200_000).hex())"


def fill(disk):
    with (disk / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError, match="space"):
        while True:
            filler.write(bytes(4096))


def on_a_small_disk(disk):
    with RunningGateway(data_dir=disk / "data", profiles={"default": {"pool": 0}}) as gateway:
        chats = []
        for number in range(3):
            at = "/v1/conversations/" + gateway.http.post("/v1/conversations", json={}).json()["id"]
            gateway.http.put(f"{at}/inputs/a.bin", content=bytes([number]) * (3 << 20))
            # The first has more events than the reserve could hold at once.
            for _ in range(1 if number else 20):
                assert gateway.http.post(f"{at}/cells", json={"code": PRINT}).is_success
            chats.append(at)
        gateway.make_token("leaver", ["agent"])
        assert gateway.http.get("/healthz").status_code == 200

        def exported_and_purged(at):
            fill(disk)
            probe = gateway.http.get("/healthz")
            assert (probe.status_code, probe.json()["error"]["code"]) == (503, "disk_full")
            assert gateway.http.get("/livez").status_code == 200
            assert verify(gateway.http.get(f"{at}/notebook").content, keys=[]).entries
            fill(disk)
            purged = gateway.http.delete(f"{at}/record")
            assert purged.status_code == 204, purged.text

        exported_and_purged(chats[0])
        fill(disk)
        gateway.stop()
        fill(disk)
        gateway.start()
        exported_and_purged(chats[1])
        assert gateway.http.get("/healthz").status_code == 200
        (disk / "filler").unlink()
        assert gateway.http.post(f"{chats[2]}/cells", json={"code": "1"}).json()["value"] == "1"
    found = check(disk / "data")
    assert (found.conversations, found.problems) == (1, [])


@pytest.mark.slow
def test_on_a_full_disk_the_probe_says_so_and_exports_purges_and_restarts_work(tmp_path):
    run_on_a_small_disk(__name__, tmp_path)


if __name__ == "__main__":
    on_a_small_disk(Path(sys.argv[1]))
