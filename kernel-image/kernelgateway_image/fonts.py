"""Prepares matplotlib for a read-only root: its settings, its fallback font, its font cache."""

import json
from pathlib import Path

from kernelgateway_image import ENVIRONMENT, host

_WRITABLE = "os.access(str(configdir), os.W_OK)"
_FAMILY = "Noto Sans CJK JP"
# Themes, seaborn's among them, replace font.family and so would lose the fallback.
_KEEP_FALLBACK = f"""

def _find_with_fallback(self, prop, *args, _find=FontManager._find_fonts_by_props, **kwargs):
    fallback = FontProperties._from_any(prop).copy()
    fallback.set_family({_FAMILY!r})
    fallback.set_weight(700 if weight_dict.get(w := fallback.get_weight(), w) >= 600 else 400)
    found = _find(self, prop, *args, **kwargs)
    return found + [path for path in _find(self, fallback, *args, **kwargs) if path not in found]


FontManager._find_fonts_by_props = _find_with_fallback
"""


def prepare(root: Path) -> None:
    site = root / host.SITE
    package = site / "matplotlib"
    if not package.is_dir():
        return
    folder = root / ENVIRONMENT["MPLCONFIGDIR"].lstrip("/")
    folder.mkdir(parents=True)
    _accept_read_only_folder(package / "__init__.py")

    # The cache names fonts among matplotlib's own by relative paths, which hold in the image too.
    fallbacks = sorted(site.glob("noto_cjk_sans_jp_*/*.otf"))
    for font in fallbacks:
        (package / "mpl-data/fonts/ttf" / font.name).symlink_to(
            Path("../../../..", font.relative_to(site))
        )
    if fallbacks:
        (folder / "matplotlibrc").write_text(f"font.family: sans-serif, {_FAMILY}\n")
        with (package / "font_manager.py").open("a") as module:
            module.write(_KEEP_FALLBACK)

    host.run_python(
        "Building matplotlib's font cache",
        "import matplotlib.font_manager",
        root,
        PYTHONPATH=str(site),
        MPLCONFIGDIR=str(folder),
        MPL_IGNORE_SYSTEM_FONTS="1",
        HOME=str(folder),
    )
    (cache,) = folder.glob("fontlist-*.json")
    fonts = json.loads(cache.read_bytes())
    for kind in ("afmlist", "ttflist"):
        # Older versions of matplotlib list the host's fonts whatever they are told.
        own = [font for font in fonts[kind] if not font["fname"].startswith("/")]
        fonts[kind] = sorted(own, key=lambda font: font["fname"])
    cache.write_text(json.dumps(fonts))


def _accept_read_only_folder(module: Path) -> None:
    """Given a folder that it cannot write, matplotlib warns and rebuilds its cache in /tmp.

    No setting turns that off.
    """
    source = module.read_text(encoding="utf-8")
    if _WRITABLE not in source:
        raise host.BuildError(
            "this version of matplotlib cannot be given a read-only font cache: "
            "use the version of the default image"
        )
    module.write_text(source.replace(_WRITABLE, "os.access(configdir, os.R_OK)"), encoding="utf-8")
