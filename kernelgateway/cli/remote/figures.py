"""What the commands share that ask a gateway: a client, and printing rows in three forms."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from kernelgateway.cli.options import DEFAULT_URL
from kernelgateway.cli.terminal import say, table
from kernelgateway.client import Client
from kernelgateway.files.csv_text import csv_text

Row = Mapping[str, Any]

tenant = click.option("--tenant", metavar="NAME", help="Only this tenant's.")
user = click.option("--user", metavar="NAME", help="Only this user's.")


def forms(command: Callable[..., None]) -> Callable[..., None]:
    """The options that choose `form`."""
    for name in ("csv", "json"):
        text = f"Short for --format {name}."
        command = click.option(f"--{name}", f"as_{name}", is_flag=True, help=text)(command)
    choices = click.Choice(["table", "json", "csv"])
    return click.option("--format", type=choices, help="[default: table]")(command)


def chosen_form(format: str | None, as_json: bool, as_csv: bool) -> str:
    chosen = {form for form in (format, as_json and "json", as_csv and "csv") if form}
    if len(chosen) > 1:
        raise click.UsageError("Choose one format.")
    return chosen.pop() if chosen else "table"


def connect(url: str | None) -> Client:
    return Client(url or DEFAULT_URL, retries=0)


def show(
    form: str,
    columns: Sequence[str],
    rows: Sequence[Row],
    for_people: Callable[[Row], Row],
    if_none: str,
) -> None:
    """`for_people` gives a row of the table, by its headings."""
    if form == "json":
        say(json.dumps([{column: row[column] for column in columns} for row in rows], indent=2))
    elif form == "csv":
        say(csv_text(columns, rows).removesuffix("\n"))
    elif shown := [for_people(row) for row in rows]:
        table(list(shown[0]), [["-" if v is None else v for v in row.values()] for row in shown])
    else:
        say(if_none)
