"""Prints the tables of docs/performance.md and docs/tables.md."""

import tempfile
from pathlib import Path

import click

from tests.benchmarks import (
    exports,
    figures,
    growth,
    interfaces,
    limits,
    replicas_cost,
    replicas_soak,
    rollback,
    sharing,
    sleep,
    soak,
    sources,
    speed,
    tables,
)

PARTS = {
    "speed": speed,
    "interfaces": interfaces,
    "rollback": rollback,
    "sleep": sleep,
    "sharing": sharing,
    "growth": growth,
    "exports": exports,
    "limits": limits,
    "tables": tables,
    "figures": figures,
    "sources": sources,
    "soak": soak,
    "replicas-cost": replicas_cost,
    "replicas-soak": replicas_soak,
}
BACKENDS = ("local", "gvisor", "docker", "runsc")


@click.command()
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--backend", "backends", multiple=True, type=click.Choice(BACKENDS), default=BACKENDS)
@click.option("--cells", type=int, help="In a soak.")
@click.option("--faults", default=replicas_soak.FAULTS, help="In the soak of replicas.")
@click.option("--stops", default=soak.STOPS, help="In the soak. Every other one is a SIGKILL.")
@click.option("--sleepers", default=sleep.SLEEPERS, help="Sleeping conversations.")
@click.option("--only", multiple=True, type=click.Choice(list(speed.MEASURES)), help="Of `speed`.")
def main(parts, backends, only, cells, faults, stops, sleepers):
    sizes = {
        "speed": (only,),
        "soak": (cells or soak.CELLS, stops),
        "replicas-soak": (cells or replicas_soak.CELLS, faults),
        "sleep": (sleepers,),
    }
    # Not in /tmp, which is often in memory: the record's flushes must reach a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        for part in parts:
            PARTS[part].main(
                backends, lambda: Path(tempfile.mkdtemp(dir=root)), *sizes.get(part, ())
            )


main()
