"""What `ps`, `usage` and `interrupt` share: asking a gateway, and printing rows in three forms."""

import asyncio
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click

from kernelgateway.cli.options import DEFAULT_URL
from kernelgateway.cli.terminal import say, table
from kernelgateway.client.errors import BadReply
from kernelgateway.client.wire import Wire, body_of
from kernelgateway.files.csv_text import csv_text

Row = Mapping[str, Any]
_TIMEOUT_SECONDS = 120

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


def ask(url: str | None, method: str, path: str, **query: object) -> bytes:
    async def send() -> bytes:
        token = os.environ.get("KERNELGATEWAY_TOKEN", "").strip()
        wire = Wire(url or DEFAULT_URL, token, _TIMEOUT_SECONDS, retries=0)
        try:
            return await wire.send(method, path, body_of, query=query)
        finally:
            await wire.close()

    return asyncio.run(send())


def rows_in(reply: bytes, field: str) -> list[Row]:
    try:
        return [dict(row) for row in json.loads(reply)[field]]
    except (ValueError, LookupError, TypeError):
        raise BadReply("bad_reply", "The reply is not a gateway's. Check the URL.") from None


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
