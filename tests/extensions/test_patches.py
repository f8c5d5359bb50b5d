"""The table of library patches, on versions that a patch does not fit."""

import subprocess
import sys

import pytest

from kernelgateway.events import CellFinished
from kernelgateway.gateway.gateway import open_gateway
from tests.talks import Talk, notices, settings_for

RENAMED = """
import sys
sys.path.insert(0, '/tmp')
open('/tmp/duckdb.py', 'w').write('VERSION = 99')
import duckdb
duckdb.VERSION
"""
ANALYSIS = """
import pandas as pd, matplotlib
matplotlib.use('Agg')
import matplotlib.pyplot as plt
df = pd.read_csv('/inputs/a.csv')
df.plot.bar(x='name', title='Sales')
plt.savefig('a.png')
plt.show()
print(pd.__version__, matplotlib.__version__)
df
"""


async def test_a_patch_that_fails_is_named_once_and_the_import_works(tmp_path):
    settings = settings_for("local", tmp_path)
    async with open_gateway(settings) as gateway, await Talk.start(gateway) as talk:
        result = await talk.ok(RENAMED)
        assert (result.value, notices(result)) == ("99", ["patch_skipped"])
        assert "duckdb: it plans for the host's memory" in result.text
        assert (await talk.ok("import duckdb")).notices == []
        first, _ = await talk.events(CellFinished)
        assert notices(first) == ["patch_skipped"]


def test_a_failed_patch_for_safety_stops_the_start():
    script = """
from kernelgateway_ipython.libraries import patches
import urllib.request
del urllib.request.AbstractHTTPHandler
patches.install()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "RuntimeError: urllib.request cannot be patched" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="they have wheels only for Python 3.11")
async def test_the_oldest_pandas_and_matplotlib_work(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELGATEWAY_CACHE_DIR", str(tmp_path / "cache"))
    (oldest := tmp_path / "oldest.txt").write_text("pandas==1.5.3\nmatplotlib==3.7.0\nnumpy<2\n")
    settings = settings_for("local", tmp_path / "data", {"default": {"requirements": oldest}})
    async with open_gateway(settings) as gateway, await Talk.start(gateway) as talk:
        await talk.upload("a.csv", b"name,amount\na,1234567890.12\nb,5\n")
        result = await talk.ok(ANALYSIS)
    assert (result.stdout, result.stderr, result.notices) == ("1.5.3 3.7.0\n", "", [])
    assert "1234567890.12" in result.value and "image/png" in result.displays[0]
