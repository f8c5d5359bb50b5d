"""A cell cannot tell what its sandbox has preloaded, but by speed."""

import asyncio
import json

import pytest

from kernelgateway.gateway.gateway import open_gateway
from kernelgateway.relay.supervisor import SupervisorClient
from kernelgateway.settings.profile import DEFAULT_PRELOAD
from kernelgateway_runtime.limits import HIDDEN_BYTES
from tests.talks import Talk, engine, eventually, settings_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

LIMITS = {"memory_bytes": "192MiB", "wall_seconds": 300}
PROFILES = {
    "default": {"pool": 1, "preload": DEFAULT_PRELOAD, "limits": LIMITS},
    "plotting": {"pool": 1, "limits": {"wall_seconds": 300}},
    "plain": {"limits": {"wall_seconds": 300}},
}
# A digest for each group, since the names alone would be too long to print.
VIEW = """
def view():
    import hashlib, json, os, random, sys, threading, warnings
    import numpy, pandas
    modules = dict(sys.modules)
    plotting = modules.get("matplotlib")
    seen = {
        "modules": sorted(modules),
        "submodules": sorted(
            name for name, module in modules.items() for parent, _, last in [name.rpartition(".")]
            if getattr(modules.get(parent), "__dict__", {}).get(last, 0) is module
        ),
        "warning filters": warnings.filters,
        "environment": sorted(os.environ.items()),
        "style": plotting and sorted(dict.items(plotting.rcParams)),
        "colour maps": plotting and sorted(plotting.colormaps),
        "plot backends": list(pandas.plotting._core._backends),
        "random": (random.random(), numpy.random.random()),
        "threads": threading.active_count(),
        "files": os.listdir("/tmp") + os.listdir("/outputs"),
        "names": sorted(globals()),
    }
    print(json.dumps({k: hashlib.sha256(repr(v).encode()).hexdigest() for k, v in seen.items()}))
import random, numpy; random.seed(1); numpy.random.seed(1)
"""
STEPS = (
    "import openpyxl",
    "import matplotlib; matplotlib.rcParams['lines.linewidth'] = 7",
    "import scipy",
    "import seaborn as sns",
    "sns.set_theme(); sns.reset_orig()",
    "from sklearn.cluster import KMeans",
)


@pytest.fixture(scope="module")
async def gateway(backend, tmp_path_factory):
    if backend in ("runsc", "kubernetes"):
        pytest.skip("this backend preloads no list")
    settings = settings_for(backend, tmp_path_factory.mktemp("data"), PROFILES)
    async with open_gateway(settings) as opened:
        yield opened


async def preloaded(gateway, profile="default"):
    pool = gateway.services.pool
    await eventually(lambda: pool._warm[profile] and pool._preloaders[profile].is_done, 600)
    return await Talk.start(gateway, profile)


async def printed(talk, code):
    return (await talk.ok(code)).stdout


async def test_each_import_leaves_what_it_leaves_without_preloading(gateway):
    async with await preloaded(gateway) as talk, await Talk.start(gateway, "plain") as plain:
        for step in (VIEW, *STEPS):
            ours, usual = [await printed(one, f"{step}\nview()") for one in (talk, plain)]
            assert json.loads(ours) == json.loads(usual), step


PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]);"
LEFT = "plt.savefig('left.png'); plt.get_fignums(), plt.get_backend(), plt.isinteractive()"
SESSIONS = [
    ["import matplotlib; matplotlib.use('Agg'); matplotlib.get_backend()", PLOT, LEFT],
    ["import os; os.environ['MPLBACKEND'] = 'svg'; import matplotlib as m; m.get_backend()", PLOT],
    ["import matplotlib; matplotlib.rcParams['backend'] = 'pdf'", PLOT, LEFT],
    ["import matplotlib; matplotlib.interactive(False)", PLOT, LEFT],
    ["%matplotlib agg", PLOT, LEFT, "%matplotlib inline", PLOT, LEFT],
    [
        "import matplotlib as m; m.rc('font', family='serif'); m.rcParams['font.family']",
        "from matplotlib.figure import Figure; f = Figure(); f.subplots().set_title('東京'); f",
    ],
    [
        "import pandas as pd; df = pd.DataFrame({'d': pd.date_range('2020', periods=3), 'y': 1})",
        "df.plot(x='d');",
        "import seaborn as sns; sns.set_theme(); sns.barplot(df, x='d', y='y');",
    ],
    ["from PIL import Image; Image.new('L', (2, 2)).save('a.tiff'); Image.open('a.tiff').size"],
]


async def results_of(talk, cells):
    async with talk:
        results = [await talk.run(code) for code in cells]
    return [(r.text, r.displays, [file.sha256 for file in r.artifacts]) for r in results]


async def test_cells_give_the_same_results_at_every_stage_of_preloading(gateway, backend, tmp_path):
    """Without a pool a gateway stays at the first stage, as for its first conversation."""
    async with open_gateway(settings_for(backend, tmp_path, {"default": PROFILES["plain"]})) as new:
        for cells in SESSIONS:
            first = await results_of(await Talk.start(new), cells)
            for profile in ("plotting", "default"):
                assert await results_of(await preloaded(gateway, profile), cells) == first, cells
            assert any(displays for _, displays, _ in first) or len(cells) == 1, cells


async def test_an_import_reads_no_file_and_leaves_rollback_on(gateway, backend):
    async with await preloaded(gateway) as talk:
        await talk.ok(
            "import sys; opened = []\n"
            "sys.addaudithook(lambda event, what: event == 'open' and opened.append(what[0]))\n"
            f"import {', '.join(DEFAULT_PRELOAD)}\n"
            "code = [path for path in map(str, opened) if path.endswith(('.py', '.pyc'))]"
        )
        assert await talk.value("code") == "[]"
        if backend != "gvisor":
            killed = await talk.run("import os; os.kill(os.getpid(), 9)")
            assert killed.variables == "rolled_back"
        assert await talk.value("scipy.stats.norm.cdf(0) == 0.5") == "np.True_"


async def test_the_import_system_works_as_usual(gateway):
    async with await preloaded(gateway) as talk:
        await talk.ok(
            "import importlib, importlib.util, pathlib, pkgutil, sys\n"
            "assert importlib.util.find_spec('seaborn').origin.endswith('seaborn/__init__.py')\n"
            "assert 'seaborn' not in sys.modules\n"
            "assert pkgutil.get_data('docx', 'templates/default.docx').startswith(b'PK')\n"
            "pathlib.Path('/tmp/xlsxwriter.py').write_text('mine = True')\n"
            "sys.path.insert(0, '/tmp'); importlib.invalidate_caches()\n"
            "import xlsxwriter, openpyxl; assert xlsxwriter.mine\n"
            "del openpyxl.Workbook; assert importlib.reload(openpyxl).Workbook\n"
            "assert type(openpyxl.__spec__.loader).__name__ == 'SourceFileLoader'"
        )


async def test_what_is_preloaded_takes_nothing_from_the_memory_limit(gateway):
    async with await preloaded(gateway) as talk:
        await talk.ok("import psutil; assert psutil.virtual_memory().available > 60 << 20")
        await talk.ok("block = b'x' * (60 << 20); import time; time.sleep(0.05)")
        assert (
            await talk.run("more = b'x' * (200 << 20); time.sleep(5)")
        ).status == "out_of_memory"


async def test_a_library_that_cannot_be_preloaded_is_named_and_imports_as_usual(
    backend, tmp_path, caplog
):
    if backend not in ("local", "docker"):
        pytest.skip("only a pool goes on without its list")
    profiles = {"default": {"pool": 1, "preload": ["not_installed", "this"]}}
    settings = settings_for(backend, tmp_path, profiles)
    async with open_gateway(settings) as gateway, await preloaded(gateway) as talk:
        assert "this prints when it is imported" in caplog.text
        assert "Beautiful is better" in await printed(talk, "import this")


async def test_a_chart_follows_a_change_of_font_after_its_fonts_were_remembered(gateway):
    async with await preloaded(gateway) as talk:
        await talk.ok(
            "import matplotlib.pyplot as plt\n"
            "def width(): return plt.figure().text(0, 0, 'iiii').get_window_extent().width\n"
            "narrow = width(); plt.rcParams['font.sans-serif'] = ['DejaVu Sans Mono']\n"
            "assert width() > 1.5 * narrow; plt.close('all')"
        )


def shares_of(supervisor):
    with engine() as client:
        found = client.api.inspect_container(f"kernelgateway-{supervisor.sandbox.id}")
    return found["HostConfig"]["CpuShares"]


async def test_a_loading_container_gives_way_until_it_is_wanted(backend, tmp_path, monkeypatch):
    if backend != "docker":
        pytest.skip("only containers give way")
    loading, go_on, preload = asyncio.Queue(), asyncio.Event(), SupervisorClient.preload

    async def held(supervisor, library):
        loading.put_nowait(supervisor)
        await go_on.wait()
        return await preload(supervisor, library)

    monkeypatch.setattr(SupervisorClient, "preload", held)
    async with open_gateway(settings_for(backend, tmp_path, {"default": {"pool": 1}})) as gateway:
        supervisor = await loading.get()
        assert shares_of(supervisor) == 64
        starting = asyncio.create_task(Talk.start(gateway))
        await eventually(lambda: shares_of(supervisor) == 1024)
        go_on.set()
        async with await starting as talk:
            await talk.ok("pass")
            assert (talk.supervisor, shares_of(supervisor)) == (supervisor, 1024)
        # With no list it still loads matplotlib, which must take nothing from a cell.
        limits = gateway.settings.profiles["default"].limits
        room = int(supervisor.sandbox.enforced.details["cgroup_memory_bytes"])
        assert room == limits.memory_bytes + limits.rollback_bytes + HIDDEN_BYTES


async def test_a_saved_figure_has_its_usual_pixels_when_they_are_read(core):
    async with await Talk.start(core) as talk:
        result = await talk.ok(
            "import io, numpy as np, matplotlib.pyplot as plt\n"
            "canvas = plt.figure(figsize=(1, 1), dpi=50).canvas\n"
            "plt.savefig(io.BytesIO(), dpi=20, transparent=True); plt.close()\n"
            "pixels = np.asarray(canvas.buffer_rgba()); pixels.shape, int(pixels.min())"
        )
        assert result.value == "((50, 50, 4), 255)"
