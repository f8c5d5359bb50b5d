"""`kernelgateway purge`: through a running gateway, or in a data folder."""

import os
from collections.abc import Iterable
from pathlib import Path

import click

from kernelgateway import reply_models
from kernelgateway.cli import options
from kernelgateway.cli.terminal import say_line, table
from kernelgateway.client import Client, ConversationInfo
from kernelgateway.errors import Invalid
from kernelgateway.record import without_a_gateway
from kernelgateway.settings import load_settings
from kernelgateway.wording.markdown import count


@click.command("purge")
@click.argument("conversation", required=False)
@click.option("--user", metavar="NAME", help="All of this user's conversations, with their forks.")
@click.option("--tenant", metavar="NAME", help="The user's, in a data folder.  [default: default]")
@click.option("--dry-run", is_flag=True, help="Only list what would be deleted.")
@options.url
@options.data_dir
@options.config
def command(
    conversation: str | None,
    user: str | None,
    tenant: str | None,
    dry_run: bool,
    url: str | None,
    data_dir: Path | None,
    config: Path | None,
) -> None:
    """Delete CONVERSATION, or all of a user's, with the files that nothing else uses.

    With --url, KERNELGATEWAY_TOKEN holds an admin's token. Without it, this works in the data
    folder, also while gateways use it. A purge cannot be undone.
    """
    if (conversation is None) == (user is None) or "" in (conversation, user):
        raise click.UsageError("Name either a CONVERSATION or a --user.")
    url = options.gateway_url(url, data_dir, config)
    if tenant and (url or conversation):
        raise click.UsageError("--tenant goes only with --user, and in a data folder.")
    if url:
        with Client(url, os.environ.get("KERNELGATEWAY_TOKEN", "")) as client:
            _report(client.purge(conversation, user=user, dry_run=dry_run), f"at {url}", dry_run)
        return
    settings, tenant = load_settings(config, {"data_dir": data_dir}), tenant or "default"
    if settings.replicas and not data_dir:
        message = "With [replicas], purge through a gateway: give --url and an admin's token."
        raise Invalid("no_data_folder", message)
    found = without_a_gateway.purge(
        settings.data_dir, conversation=conversation, tenant=tenant, user=user, dry_run=dry_run
    )
    _report(found, f"{f'of the tenant {tenant} ' if user else ''}in {settings.data_dir}", dry_run)


def _report(
    found: Iterable[ConversationInfo | reply_models.ConversationInfo], where: str, dry_run: bool
) -> None:
    """If a purge fails midway, it still tells what is gone."""
    rows = []
    try:
        for info in found:
            origin = f"{info.relation} of {info.parent}" if info.parent else "-"
            began = str(info.created)[:10]
            rows.append([info.id, began, info.application, info.user or "-", info.cells, origin])
    finally:
        if rows:
            table(["CONVERSATION", "BEGAN", "APPLICATION", "USER", "CELLS", "ORIGIN"], rows)
    did = "Would delete" if dry_run else "Deleted"
    say_line(f"{did} {count(len(rows), 'conversation')} {where}.")
