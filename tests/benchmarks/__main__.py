"""Prints the tables of docs/performance.md and docs/tables.md."""

import tempfile
from pathlib import Path

import click

from tests.benchmarks import exports, growth, limits, rollback, soak, speed, tables

PARTS = {
    "speed": speed,
    "rollback": rollback,
    "growth": growth,
    "exports": exports,
    "limits": limits,
    "tables": tables,
    "soak": soak,
}
BACKENDS = ("local", "docker", "runsc")


@click.command()
@click.argument("parts", nargs=-1, required=True, type=click.Choice(list(PARTS)))
@click.option("--backend", "backends", multiple=True, type=click.Choice(BACKENDS), default=BACKENDS)
def main(parts, backends):
    # Not in /tmp, which is often in memory: the record's flushes must reach a disk.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as root:
        for part in parts:
            PARTS[part].main(backends, lambda: Path(tempfile.mkdtemp(dir=root)))


main()
