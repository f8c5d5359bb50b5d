"""Prepares matplotlib for a read-only root: its settings, its fallback fonts, its font cache."""

import json
import os
from pathlib import Path

from kernelgateway_image import ENVIRONMENT, host

_WRITABLE = "os.access(str(configdir), os.W_OK)"
_FAMILY = "Noto Sans CJK JP"
_OWN_FONTS = "matplotlib/mpl-data/fonts/ttf"
_CJK_FONTS = "noto_cjk_sans_jp_*/*.otf"
_SCRIPT_FONTS = ("fontpkg_noto_*/files/*.ttf", "fontpkg_hind_*/files/*-Regular.ttf")
# Themes, seaborn's among them, replace font.family and so would lose the fallbacks.
_KEEP_FALLBACKS = """

def _find_with_fallbacks(self, prop, *args, _find=FontManager._find_fonts_by_props, **kwargs):
    weight = FontProperties._from_any(prop).get_weight()
    names = {bold!r} if weight_dict.get(weight, weight) >= 600 else {regular!r}
    found = _find(self, prop, *args, **kwargs)
    fallbacks = (os.path.realpath(cbook._get_data_path("fonts/ttf", name)) for name in names)
    return found + [path for path in fallbacks if path not in map(str, found)]


FontManager._find_fonts_by_props = _find_with_fallbacks
"""


def prepare(root: Path) -> None:
    site = root / host.SITE
    package = site / "matplotlib"
    if not package.is_dir():
        return
    folder = root / ENVIRONMENT["MPLCONFIGDIR"].lstrip("/")
    folder.mkdir(parents=True)
    _accept_read_only_folder(package / "__init__.py")

    cjk = sorted(site.glob(_CJK_FONTS))
    scripts = sorted(font for pattern in _SCRIPT_FONTS for font in site.glob(pattern))
    # Cells name these by Debian's paths, and Pillow and ReportLab search there.
    _link(sorted(site.glob(f"{_OWN_FONTS}/DejaVu*.ttf")), root / "usr/share/fonts/truetype/dejavu")
    _link([*cjk, *scripts], root / "usr/share/fonts/truetype/noto")
    # The cache names fonts among matplotlib's own by relative paths, which hold in the image too.
    _link([*cjk, *scripts], site / _OWN_FONTS)
    if cjk:
        (folder / "matplotlibrc").write_text(f"font.family: sans-serif, {_FAMILY}\n")
    cjk_names = [font.name for font in cjk]  # bold sorts before regular
    script_names = [font.name for font in scripts]
    regular = ["DejaVuSans.ttf", *cjk_names[-1:], *script_names]
    bold = ["DejaVuSans-Bold.ttf", *cjk_names[:1], *script_names]
    with (package / "font_manager.py").open("a") as module:
        module.write(_KEEP_FALLBACKS.format(regular=regular, bold=bold))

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


def _link(fonts: list[Path], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for font in fonts:
        (folder / font.name).symlink_to(os.path.relpath(font, folder))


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
