"""A profile's `shared` folder, on every backend."""

import hashlib

import pytest

from kernelgateway.events import SandboxStarted
from kernelgateway.evidence.verify import verify
from kernelgateway.gateway.gateway import open_gateway
from tests.talks import Talk, engine_holds, notices, settings_for

FILES = {
    "house.py": b"def net(gross): return gross / 1.25",
    "random.py": b"raise SystemExit",
    "rates/Łódź 2024.csv": b"currency,rate\nPLN,4.3\n",
}
HASHES = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}


@pytest.fixture
def settings(backend, tmp_path):
    for name, content in (FILES | {".env": b"KEY=1", ".git/config": b""}).items():
        (path := tmp_path / "house" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o600)
    return settings_for(backend, tmp_path / "data", {"default": {"shared": tmp_path / "house"}})


async def test_shared_files_are_read_only_importable_and_on_the_record(backend, settings, tmp_path):
    async with open_gateway(settings) as gateway:
        talk = await Talk.start(gateway)
        await talk.ok("import house, os, pandas, random; net = house.net(100)")
        assert (
            await talk.value("sorted(os.listdir('/shared'))")
            == "['house.py', 'random.py', 'rates']"
        )
        rate = "float(pandas.read_csv('/shared/rates/Łódź 2024.csv').rate[0])"
        assert await talk.value(f"net, {rate}") == "(80.0, 4.3)"
        for path in ("/shared/house.py", "/shared/new"):
            refused = await talk.run(f"open({path!r}, 'w')")
            assert refused.error.name in ("OSError", "PermissionError")

        # An edit reaches no sandbox until a restart, so the hashes stay true.
        (tmp_path / "house/house.py").write_text("def net(gross): return gross / 2")
        later = await Talk.start(gateway)
        assert await later.value("import house; house.net(100)") == "80.0"
        assert [each.enforced.shared for each in await later.events(SandboxStarted)] == [HASHES]
        notebook = await gateway.record.notebook(later.conversation.id)
        verify(notebook, keys=[gateway.record.public_key_pem])
        assert f"`house.py` with SHA-256 `{HASHES['house.py']}`".encode() in notebook
        assert len(list(settings.data_dir.rglob("house.py"))) == 1
        owner = gateway.record.owner
    assert list(settings.data_dir.rglob("house.py")) == []
    assert backend not in ("docker", "runsc") or engine_holds(owner) == []

    async with open_gateway(settings) as gateway:
        talk = await Talk.resume(gateway, talk.conversation.id)
        result = await talk.ok("net, 'gross / 2' in open('/shared/house.py').read()")
        assert result.value == "(80.0, True)"
        (told,) = (notice for notice in result.notices if notice.code == "shared_changed")
        assert ": '/shared/house.py'. " in told.message
        assert "shared_changed" not in notices(await talk.ok("1"))
        assert b"which **changed**" in await gateway.record.notebook(talk.conversation.id)


async def test_a_profile_without_the_setting_sees_no_shared_file(talk):
    assert await talk.value("os.listdir('/shared'), '/shared' in sys.path") == "([], False)"
