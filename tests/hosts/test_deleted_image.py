"""An image that is deleted under a running gateway."""

import asyncio
import shutil

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import open_gateway
from tests.talks import CALLER, Talk, engine, settings_for

pytestmark = pytest.mark.slow


@pytest.fixture
def profiles(tmp_path, monkeypatch):
    """With a cache of its own, and an image that is quick to build."""
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "requirements.txt").touch()
    return {"default": {"requirements": tmp_path / "requirements.txt"}}


async def once_available(talk, code):
    async with asyncio.timeout(240):
        while (result := await talk.run(code)).status == "unavailable":
            assert "being built again" in result.text
            await asyncio.sleep(0.5)
    return result


@pytest.mark.parametrize("backend", ["local", "gvisor"])
async def test_a_deleted_cache_is_no_fault_of_the_cell_and_is_built_again(
    backend, tmp_path, profiles
):
    async with open_gateway(settings_for(backend, tmp_path / "data", profiles)) as gateway:
        talk = await Talk.start(gateway)
        await talk.ok("open('kept.txt', 'w').write('kept')")
        shutil.rmtree(tmp_path / "cache")

        result = await talk.run("import wave")
        assert result.status == "unavailable"
        assert "image was deleted" in result.text
        with pytest.raises(Unavailable, match="being built again"):
            await Talk.start(gateway)
        healed = await once_available(talk, "import wave; open('kept.txt').read()")
        assert healed.value == "'kept'"


async def test_an_image_that_is_deleted_from_the_engine_is_put_back(tmp_path, profiles):
    async with open_gateway(settings_for("docker", tmp_path / "data", profiles)) as gateway:
        talk = await Talk.start(gateway)
        with engine() as client:
            (tag,) = client.images.get(talk.supervisor.sandbox.enforced.image_reference).tags
            try:
                client.images.remove(tag, force=True)
                with pytest.raises(Unavailable, match="being built again"):
                    await Talk.start(gateway)
                await talk.conversation.restart(CALLER)
                assert (await once_available(talk, "6 * 7")).value == "42"
            finally:
                for found in client.images.list(f"{tag.partition('top-')[0]}*"):
                    client.images.remove(found.tags[0], force=True)
