"""`extra_packages`: a layer over the default image."""

import os
import re
import tomllib
from pathlib import Path

import pytest
from pydantic import ValidationError

from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.sandbox import image
from kernelgateway.settings import Profile
from kernelgateway_image import host, top, tree
from tests.talks import Talk, settings_for

MANUAL = (Path(__file__).parents[2] / "docs/image.md").read_text()

pytestmark = pytest.mark.skipif(not image.can_assemble(), reason="needs Linux with glibc")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """A cache that holds the default base and nothing else."""
    base = image.ensure_stages().base
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / base.name).symlink_to(base)
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path))
    return tmp_path / "images"


@pytest.mark.slow
def test_the_layer_holds_only_what_the_base_lacks_and_is_in_the_digest(own_cache):
    steps, wanted = [], ("numpy-financial==1.0.0", "pandas", "rapidfuzz")
    stages = image.ensure_stages(image.Recipe(None, wanted), steps.append)
    assert [step.partition("==")[0] for step in steps] == [
        "Adding numpy-financial",
        "Adding the supervisor",
    ]
    added = os.listdir(stages.extra / "rootfs" / host.SITE)
    assert {name.partition("-")[0] for name in added} == {"numpy_financial", "rapidfuzz"}

    rootfs = stages.top / "rootfs"
    manifest, listing = image.read_manifest(rootfs), tree.listing(rootfs)
    del listing[top.MANIFEST]
    assert manifest.digest == tree.digest(listing)
    assert {"numpy-financial", "rapidfuzz", "pandas"} <= set(manifest.packages)
    assert image.ensure_stages(image.Recipe(None, wanted[::-1]), steps.append) == stages
    assert len(steps) == 2


@pytest.mark.parametrize(
    ("package", "cause"), [("pandas<2", "pandas<2"), ("odfpy==1.4.1", "no usable wheels")]
)
def test_a_package_that_does_not_fit_is_named_and_leaves_nothing(own_cache, package, cause):
    with pytest.raises(Unavailable, match=f"(?s)extra_packages.*failed.*{cause}"):
        image.ensure_image(image.Recipe(extra_packages=(package,)))
    assert [entry.name.partition("-")[0] for entry in own_cache.glob("*/")] == ["base"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["local", "gvisor", "docker"])
async def test_only_the_profile_that_asks_for_a_package_has_it(backend, tmp_path):
    example = tomllib.loads(re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1])["profiles"]
    settings = settings_for(backend, tmp_path, {**example, "plain": {}})
    code = "import numpy_financial; round(numpy_financial.irr([-100, 110]), 6)"
    async with open_gateway(settings) as gateway:
        async with await Talk.start(gateway) as talk:
            assert await talk.value(code) == "0.1"
        async with await Talk.start(gateway, "plain") as talk:
            assert (await talk.run(code)).error.name == "ModuleNotFoundError"


@pytest.mark.parametrize(
    "profile",
    [
        *({"extra_packages": [text]} for text in ("", "a b", "--no-index", "./a.whl", "a\n-e .")),
        {"extra_packages": ["a @ file:///a.whl"]},
        {"extra_packages": ["a; os_name == 'posix'"]},
        {"extra_packages": ["a"], "image": "ready"},
    ],
)
def test_a_setting_that_cannot_be_built_is_refused(profile):
    with pytest.raises(ValidationError, match="extra_packages"):
        Profile(**profile)
