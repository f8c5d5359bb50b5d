"""`kernelgateway token`. It works on the stored tokens, so also beside a running gateway."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from kernelgateway.access.tokens import Role, Tokens
from kernelgateway.cli import options
from kernelgateway.cli.terminal import say, table
from kernelgateway.errors import NotFound
from kernelgateway.settings import load_settings

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _from_now(duration: str) -> datetime:
    match = re.fullmatch(r"([0-9]+)([smhdw])", duration)
    if not match or not int(match[1]):
        raise ValueError("Write a whole number above 0 and then s, m, h, d or w, such as 90d.")
    try:
        return datetime.now(UTC) + timedelta(**{_UNITS[match[2]]: int(match[1])})
    except OverflowError:
        raise ValueError("That is too long. Leave the option out instead.") from None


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
    help="The customer that it belongs to.",
)
@click.option(
    "--application",
    metavar="NAME",
    help="Tokens of one application share its keys and conversations.  [default: the token's name]",
)
@click.option(
    "--profile",
    "profiles",
    metavar="NAME",
    multiple=True,
    help="Limit it to this profile and its conversations. Repeatable.",
)
@click.option(
    "--expires",
    metavar="DURATION",
    type=_from_now,
    help="Refuse it after this long, such as 30m, 12h or 90d.",
)
@click.option("--e2b", "for_e2b", is_flag=True, help="Make a secret that every E2B SDK accepts.")
@options.data_dir
@options.config
def create(name: str, data_dir: Path | None, config: Path | None, **asked: Any) -> None:
    """Make a token, and print its secret. The record knows its holder as NAME."""
    settings = load_settings(config, {"data_dir": data_dir})
    with closing(Tokens(settings.data_dir, settings.replicas)) as tokens:
        say(tokens.create(name, **asked))
    place = "the shared database" if settings.replicas else settings.data_dir
    say(f"The token {name} is in {place}. Its secret cannot be shown again.", err=True)
    # No refusal, because the gateway may run with other settings than this command was given.
    for profile in sorted(set(asked["profiles"]) - settings.profiles.keys()):
        say(f"These settings have no profile {profile}. Check that the gateway's do.", err=True)


@command.command("list")
@options.as_json
@options.data_dir
@options.config
def list_(as_json: bool, data_dir: Path | None, config: Path | None) -> None:
    """List the tokens, revoked ones too, without their secrets."""
    with closing(_existing(data_dir, config)) as tokens:
        found = tokens.list()
    if as_json:
        listed = [vars(token) | {"roles": sorted(token.roles)} for token in found]
        for fields in listed:
            del fields["user"]  # only a person who signed in has one
        say(json.dumps(listed, indent=2))
        return
    rows = [
        (
            token.name,
            token.tenant,
            token.application,
            ",".join(sorted(token.roles)),
            ",".join(token.profiles or "*"),
            *map(_time, (token.created, token.expires, token.revoked)),
        )
        for token in found
    ]
    table(
        ("NAME", "TENANT", "APPLICATION", "ROLES", "PROFILES", "CREATED", "EXPIRES", "REVOKED"),
        rows,
    )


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
