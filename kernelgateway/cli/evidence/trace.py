"""`kernelgateway trace`."""

from pathlib import Path

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.evidence import trust
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.evidence.figures.trace import one_figure, trace
from kernelgateway.wording.figures import is_founded


# A negative figure looks like an option.
@click.command("trace", context_settings={"ignore_unknown_options": True})
@click.argument("notebook", type=options.EXISTING_FILE)
@click.argument("figure")
@options.keys
@trust.consistency_only
@options.data_dir
@options.config
def command(
    notebook: Path,
    figure: str,
    keys: tuple[Path, ...],
    consistency_only: bool,
    data_dir: Path | None,
    config: Path | None,
) -> None:
    """Show, offline, the cells, the changes to rows and the inputs behind FIGURE.

    NOTEBOOK, which may be a bundle, is first verified as by `verify`.
    Exits with 0 only if a cell computed the figure, or the user gave it.
    """
    one_figure(figure)
    verified, _ = trust.verified(notebook, keys, (), consistency_only, data_dir, config)
    found = trace(figure, (entry.event.model_dump() for entry in verified.entries))
    for line in found.lines():
        say(("  " if line.startswith(" ") else "") + one_line(line.lstrip()))
    if not is_founded(found.verdict):
        raise SystemExit(FAILED)
