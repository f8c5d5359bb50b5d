"""`kernelgateway move`."""

from pathlib import Path

import click

from kernelgateway.cli import options
from kernelgateway.cli.data.check import conclude, report
from kernelgateway.cli.terminal import one_line, say
from kernelgateway.errors import Invalid
from kernelgateway.record.shared.check_stores import check_stores
from kernelgateway.record.shared.move import move
from kernelgateway.settings import load_settings
from kernelgateway.wording.markdown import count


@click.command("move")
@click.argument("folder", type=options.FOLDER)
@options.config
def command(folder: Path, config: Path | None) -> None:
    """Copy the data folder FOLDER into the stores that [replicas] names, and check them.

    Stop its gateway first. The folder stays as it is. After an interruption, run this again.
    """
    settings = load_settings(config)
    if not (settings.replicas and settings.signing_key):
        raise Invalid("no_stores", "The settings have no [replicas], which names the stores.")
    for moved in move(folder, settings.signing_key, settings.replicas):
        held = (
            f"{count(moved.conversations, 'conversation')}, {count(moved.files, 'stored file')} "
            f"and {count(moved.tokens, 'token')}"
        )
        did = "An earlier run moved" if moved.earlier else "Moved"
        say(one_line(f"{did} {held} from {moved.folder}."))
    conclude(report("The stores", check_stores(settings.signing_key, settings.replicas)))
