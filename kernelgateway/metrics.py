"""What Prometheus can read. No label holds a tenant, a name or anything that a cell wrote."""

from collections.abc import Iterable
from typing import get_args

from prometheus_client import Counter, Gauge, Histogram

from kernelgateway.events import CellFinished
from kernelgateway.results import Status
from kernelgateway.wording.packages import WELL_KNOWN_MODULES

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 60, 300)
_BYTES = tuple(
    mebibytes << 20 for mebibytes in (16, 32, 64, 128, 192, 256, 384, 512, 1024, 2048, 4096)
)

CELLS = Counter("kernelgateway_cells", "Cells, by how they ended.", ["profile", "status"])
CELL_SECONDS = Histogram(
    "kernelgateway_cell_seconds", "From a cell's turn to its result.", ["profile"], buckets=_SECONDS
)
CPU_SECONDS = Counter("kernelgateway_cell_cpu_seconds", "CPU time that cells used.", ["profile"])
MEMORY_BYTES = Histogram(
    "kernelgateway_cell_memory_bytes", "Peak memory of cells.", ["profile"], buckets=_BYTES
)
NOTICES = Counter("kernelgateway_notices", "All that was cut, removed or refused.", ["code"])
DENIALS = Counter("kernelgateway_denials", "Cells and broker calls that were denied.", ["rule"])
MISSING_IMPORTS = Counter(
    "kernelgateway_missing_imports", "Modules that cells looked for in vain.", ["module"]
)
SANDBOXES = Gauge("kernelgateway_sandboxes", "Live sandboxes, warm and starting ones included.")
WARM = Gauge("kernelgateway_pool_sandboxes", "Warm sandboxes that wait.", ["profile"])
QUOTAS = Counter("kernelgateway_quota_refusals", "Refusals for a quota or a share.", ["code"])
STARTS = Counter("kernelgateway_sandbox_starts", "Starts of sandboxes.", ["profile", "outcome"])


def start_at_zero(profiles: Iterable[str]) -> None:
    """Prometheus sees no increase in a series that first appears at 1, so no alert would fire."""
    for profile in profiles:
        for status in set(get_args(Status)) - {"pending_approval"}:
            CELLS.labels(profile, status)
        for outcome in ("ok", "failed"):
            STARTS.labels(profile, outcome)
        for metric in (CELL_SECONDS, CPU_SECONDS, MEMORY_BYTES, WARM):
            metric.labels(profile)


def count_cell(profile: str, finished: CellFinished, seconds: float) -> None:
    CELLS.labels(profile, finished.status).inc()
    CELL_SECONDS.labels(profile).observe(seconds)
    CPU_SECONDS.labels(profile).inc(finished.usage.cpu_seconds)
    if finished.usage.peak_memory_bytes:
        MEMORY_BYTES.labels(profile).observe(finished.usage.peak_memory_bytes)
    for notice in finished.notices:
        NOTICES.labels(notice.code).inc()


def count_missing_imports(modules: Iterable[str]) -> None:
    """A cell chooses the names, so only those on a fixed list become labels."""
    for module in modules:
        MISSING_IMPORTS.labels(module if module in WELL_KNOWN_MODULES else "other").inc()
