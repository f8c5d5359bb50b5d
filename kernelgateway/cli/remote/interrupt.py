"""`kernelgateway interrupt`: stops a cell that `ps` has shown."""

import click

from kernelgateway.cli import options
from kernelgateway.cli.remote import figures
from kernelgateway.cli.terminal import say


@click.command("interrupt")
@click.argument("conversation")
@click.option("--cell", metavar="ID", help="Stop this cell, and no later one.")
@options.url
def command(conversation: str, cell: str | None, url: str | None) -> None:
    """Stop the cell that runs in CONVERSATION. The conversation goes on.

    KERNELGATEWAY_TOKEN holds the token of an admin or an agent of its tenant.
    """
    with figures.connect(url) as client:
        client.attach(conversation).interrupt(cell)
    say("The interrupt is sent.")
