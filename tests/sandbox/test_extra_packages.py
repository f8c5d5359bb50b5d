"""`extra_packages`: a layer over the default image."""

import os

import pytest

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox import image
from kernelgateway_image import host, top, tree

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
    steps, wanted = [], ["numpy-financial==1.0.0", "pandas", "rapidfuzz"]
    stages = image.ensure_stages(None, steps.append, wanted)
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
    assert image.ensure_stages(None, steps.append, wanted[::-1]) == stages and len(steps) == 2


@pytest.mark.parametrize(
    ("package", "cause"), [("pandas<2", "pandas<2"), ("odfpy==1.4.1", "no usable wheels")]
)
def test_a_package_that_does_not_fit_is_named_and_leaves_nothing(own_cache, package, cause):
    with pytest.raises(Unavailable, match=f"(?s)extra_packages.*failed.*{cause}"):
        image.ensure_image(extra_packages=[package])
    assert [entry.name.partition("-")[0] for entry in own_cache.glob("*/")] == ["base"]
