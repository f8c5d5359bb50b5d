"""Cells as a model writes them, over every library in the image, awake and across a sleep."""

import re
from pathlib import Path

import pytest

from kernelgateway.gateway.gateway import open_gateway
from tests.conversation.variables import differences
from tests.talks import settings_for

FILES = sorted(Path(__file__).with_name("pairs").glob("*.toml"))
PAIRS = {name: pair for file in FILES for name, pair in differences.read(file).items()}
MODULES = {
    "beautifulsoup4": "bs4",
    "fpdf2": "fpdf",
    "pillow": "PIL",
    "pyyaml": "yaml",
    "python-docx": "docx",
    "python-pptx": "pptx",
    "scikit-learn": "sklearn",
    "tzdata": "zoneinfo",
}


@pytest.fixture(scope="module")
async def gateway(tmp_path_factory):
    settings = settings_for("local", tmp_path_factory.mktemp("data"), differences.PROFILES)
    async with open_gateway(settings) as opened:
        await differences.until_preloaded(opened)
        yield opened


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", PAIRS)
async def test_a_sleep_changes_nothing_or_says_what(gateway, name):
    pair = PAIRS[name]
    outcome = await differences.compare(gateway, pair, pair.get("also_saved", False))
    assert outcome.saved in (None, outcome.awake)
    if "named" in pair:
        assert pair["named"] in outcome.said
        assert "pickle" not in outcome.said
    else:
        assert (outcome.variables, outcome.said) == ("restored", "")
        assert outcome.slept == outcome.awake


def test_the_pairs_use_every_library_of_the_image():
    listed = Path(__file__).parents[3] / "kernel-image/kernelgateway_image/requirements.in"
    for_cells = listed.read_text().partition("\n\n")[2].partition("# Fonts")[0]
    libraries = re.findall(r"(?m)^[a-z][\w-]*", for_cells)
    words = set(re.findall(r"\w+", " ".join(pair["first"] for pair in PAIRS.values())))
    assert {MODULES.get(name, name.replace("-", "_")) for name in libraries} - words == set()
    assert len(PAIRS) >= 100 and len(libraries) > 25
