"""`kernelgateway token`. It works on the stored tokens, so also beside a running gateway."""

import json
from contextlib import closing
from pathlib import Path

import click

from kernelgateway.access.tokens import Role, Tokens
from kernelgateway.cli import options
from kernelgateway.cli.terminal import say, table
from kernelgateway.errors import NotFound
from kernelgateway.settings import load_settings


@click.group("token")
def command() -> None:
    """Create, list and revoke tokens. A running gateway sees each change at once."""


@command.command()
@click.argument("name")
@click.option(
    "--role",
    "roles",
    type=click.Choice([role.value for role in Role]),
    multiple=True,
    default=[Role.agent.value],
    show_default=True,
    help="What the token may do. Repeatable.",
)
@click.option(
    "--tenant",
    metavar="NAME",
    default="default",
    show_default=True,
    help="Whose conversations it reaches.",
)
@options.data_dir
@options.config
def create(
    name: str, roles: tuple[str, ...], tenant: str, data_dir: Path | None, config: Path | None
) -> None:
    """Make a token, and print its secret. The record knows its holder as NAME."""
    settings = load_settings(config, {"data_dir": data_dir})
    with closing(Tokens(settings.data_dir, settings.replicas)) as tokens:
        say(tokens.create(name, tenant, roles))
    place = "the shared database" if settings.replicas else settings.data_dir
    say(f"The token {name} is in {place}. Its secret cannot be shown again.", err=True)


@command.command("list")
@options.as_json
@options.data_dir
@options.config
def list_(as_json: bool, data_dir: Path | None, config: Path | None) -> None:
    """List the tokens, revoked ones too, without their secrets."""
    with closing(_existing(data_dir, config)) as tokens:
        found = tokens.list()
    if as_json:
        say(json.dumps([vars(token) | {"roles": sorted(token.roles)} for token in found], indent=2))
        return
    rows = [
        (t.name, t.tenant, ",".join(sorted(t.roles)), _time(t.created), _time(t.revoked))
        for t in found
    ]
    table(("NAME", "TENANT", "ROLES", "CREATED", "REVOKED"), rows)


@command.command()
@click.argument("name")
@options.data_dir
@options.config
def revoke(name: str, data_dir: Path | None, config: Path | None) -> None:
    """Refuse the token NAME from now on."""
    with closing(_existing(data_dir, config)) as tokens:
        tokens.revoke(name)
    say(f"The token {name} is revoked.")


def _existing(data_dir: Path | None, config: Path | None) -> Tokens:
    """A mistyped folder must not pass for a gateway that has no tokens."""
    settings = load_settings(config, {"data_dir": data_dir})
    folder, signs = settings.data_dir, ("tokens.db", "record.db")
    if not settings.replicas and not any((folder / name).exists() for name in signs):
        raise NotFound("no_data_folder", f"There is no data folder {folder}.")
    return Tokens(folder, settings.replicas)


def _time(timestamp: str | None) -> str:
    return f"{timestamp[:19]}Z" if timestamp else "-"
