"""docs/reference/metrics.md, from Prometheus's registry."""

import importlib

from prometheus_client import REGISTRY

from tests.reference.markdown import names, page, table

INTRODUCTION = """\
`GET /metrics` gives these as Prometheus text. [Monitoring](../monitoring.md#metrics) says which to
alert on. On Linux the standard `process_*` metrics give the gateway's own memory, CPU time and
descriptors."""


def write():
    importlib.import_module("kernelgateway.server.routes")  # which imports every metric
    rows = [
        (
            f"`{family.name}{'_total' * (family.type == 'counter')}`",
            family.type,
            names(collector._labelnames),
            family.documentation,
        )
        for collector in REGISTRY._collector_to_names
        for family in collector.collect()
        if family.name.startswith("kernelgateway")
    ]
    return page("Metrics", INTRODUCTION, table("metric, type, labels, meaning", sorted(rows)))
