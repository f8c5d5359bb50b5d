import asyncio
import re
import socket
import tomllib
import zipfile
from pathlib import Path

import pytest
from pydantic import ValidationError

from kernelgateway.files.artifacts import admit
from kernelgateway.files.scanner import scan
from kernelgateway.settings.files import Scanner
from kernelgateway.settings.gateway import Settings
from kernelgateway.settings.profile import Profile


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"ordinary text")
    return path


async def test_without_a_scanner_the_verdict_says_so(path):
    assert (await scan(None, path)).verdict == "not scanned"


@pytest.mark.parametrize("address", ["address", "tcp_address"])
async def test_clamd_tells_clean_from_infected(clamd, path, address):
    settings = Scanner(address=getattr(clamd, address))
    assert (await scan(settings, path)).verdict == "clean"
    path.write_bytes(b"x" * 600_000 + clamd.marker)
    found = await scan(settings, path)
    assert found.verdict == "infected" and clamd.signature in found.detail


async def test_an_empty_file_is_clean(clamd, path):
    path.write_bytes(b"")
    assert (await scan(Scanner(address=clamd.address), path)).verdict == "clean"


@pytest.mark.parametrize("limit", ["file_bytes", "stream_bytes"])
async def test_a_file_beyond_clamds_limits_is_never_clean(clamd, path, limit):
    path.write_bytes(bytes(getattr(clamd, limit) + (2 << 20)))
    found = await scan(Scanner(address=clamd.address), path)
    assert found.verdict == "failed" and "limits" in found.detail


async def test_a_file_over_max_bytes_is_never_clean(clamd, path):
    assert (await scan(Scanner(address=clamd.address, max_bytes=5), path)).verdict == "failed"


async def test_a_silent_scanner_fails_in_time(path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        found = await scan(Scanner(address=address, timeout_seconds=0.1), path)
    assert found.verdict == "failed" and "0.1 s" in found.detail


@pytest.mark.parametrize(
    "reply", [b"", b"OK\0", b"\xff\x1b" * 5000], ids=["none", "other", "noise"]
)
async def test_only_clamds_own_ok_is_clean(path, reply):
    async def answer(reader, writer):
        await reader.readuntil(b"text\0\0\0\0")
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        found = await scan(Scanner(address=f"127.0.0.1:{server.sockets[0].getsockname()[1]}"), path)
    assert found.verdict == "failed" and found.detail.isprintable()


async def test_a_hit_inside_an_archive_withholds_it(clamd, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("inner.txt", clamd.marker)
    file, notices = await admit("a.zip", 1, "0", path, Profile(), Scanner(address=clamd.address))
    assert file.scan.verdict == "infected" and clamd.signature in file.withheld
    assert [notice.code for notice in notices] == ["artifact_withheld"]


async def test_a_scanner_that_is_down_withholds_the_file(path, tmp_path):
    scanner = Scanner(address=str(tmp_path / "absent"))
    file, _ = await admit("a.txt", 1, "0", path, Profile(), scanner)
    assert file.scan.verdict == "failed" and "could not be reached" in file.withheld


@pytest.mark.parametrize("address", ["", "clamd", "relative/socket", ":3310", "host:99999"])
def test_an_address_is_a_path_or_a_port(address):
    with pytest.raises(ValidationError, match="host:port"):
        Scanner(address=address)


def test_the_manuals_settings_load():
    page = (Path(__file__).parents[2] / "docs" / "files.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    settings = Settings.model_validate(tomllib.loads("".join(blocks)))
    assert settings.scanner.max_bytes == 200 << 20
    assert "image/*" in settings.profiles["default"].artifact_types
