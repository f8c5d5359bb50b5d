"""tqdm as plain text, on the cell's own thread."""

import sys
from typing import Any


def start_no_monitor(std: Any) -> None:
    std.tqdm.monitor_interval = 0


def choose_text_bars(module: Any) -> None:
    std = sys.modules["tqdm.std"]
    module.tqdm, module.trange = std.tqdm, std.trange
