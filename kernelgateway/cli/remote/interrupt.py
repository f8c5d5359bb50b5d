"""`kernelgateway interrupt`: stops a cell that `ps` has shown."""

import click

from kernelgateway.cli import options
from kernelgateway.cli.remote import figures
from kernelgateway.cli.terminal import say
from kernelgateway.client.wire import segment


@click.command("interrupt")
@click.argument("conversation")
@click.option("--cell", metavar="ID", help="Stop this cell, and no later one.")
@options.url
def command(conversation: str, cell: str | None, url: str | None) -> None:
    """Stop the cell that runs in CONVERSATION. The conversation goes on.

    KERNELGATEWAY_TOKEN holds the token of an admin or an agent of its tenant.
    """
    figures.ask(url, "POST", f"/v1/conversations/{segment(conversation)}/interrupt", cell=cell)
    say("The interrupt is sent.")
