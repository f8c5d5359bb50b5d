"""`ps`, `usage` and `interrupt`: what a gateway does now, and what was used."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from kernelgateway.cli import options
from kernelgateway.cli.remote import connect
from kernelgateway.cli.terminal import say, table
from kernelgateway.errors import Unavailable
from kernelgateway.files.csv_text import csv_text
from kernelgateway.wording.markdown import size

Row = Mapping[str, Any]

_PS_COLUMNS = (
    *("conversation", "tenant", "user", "caller", "model", "profile", "state", "cell"),
    *("seconds", "queued", "sandbox_seconds"),
)
_GROUPINGS = ("tenant", "user", "model", "day")
_DAY = click.DateTime(["%Y-%m-%d"])

_tenant = click.option("--tenant", metavar="NAME", help="Only this tenant's.")
_user = click.option("--user", metavar="NAME", help="Only this user's.")
_csv = click.option("--csv", "as_csv", is_flag=True, help="Print CSV instead of text.")


@click.command()
@_tenant
@_user
@options.as_json
@_csv
@options.url
def ps(tenant: str | None, user: str | None, as_json: bool, as_csv: bool, url: str | None) -> None:
    """Show what runs now, for whom and for how long.

    KERNELGATEWAY_TOKEN holds an admin's token, which sees its tenant, or an operator's, which sees
    all.
    """
    with connect(url) as client:
        found = client.activities(tenant=tenant, user=user)
    rows = found.conversations
    _show(_PS_COLUMNS, rows, _activity, "No conversation is awake.", as_json, as_csv)
    if unanswered := found.unanswered:
        message = f"The list is not whole. These gateways do not answer: {', '.join(unanswered)}."
        raise Unavailable("gateway_unreachable", message)


@click.command()
@click.option(
    "--by",
    metavar="NAMES",
    multiple=True,
    help=f"What to group by, with commas between.  [default: {','.join(_GROUPINGS)}]",
)
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day, in UTC.")
@_tenant
@_user
@options.as_json
@_csv
@options.url
@options.folder(
    "--data-dir", help="Read this data folder instead of asking a gateway. It needs no token."
)
def usage(
    by: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
    url: str | None,
    data_dir: Path | None,
    **filters: Any,
) -> None:
    """Show cells, CPU time and storage by tenant, user, model and day.

    KERNELGATEWAY_TOKEN holds an admin's token, which sees its tenant, or an operator's, which sees
    all.
    """
    groups: list[Any] = list(dict.fromkeys(",".join(by).split(",") if by else _GROUPINGS))
    if not set(groups) <= set(_GROUPINGS):
        raise click.UsageError(f"--by takes one or more of: {', '.join(_GROUPINGS)}.")
    filters |= {day: filters[day] and filters[day].date() for day in ("since", "until")}
    url = options.gateway_url(url, data_dir)
    if data_dir:
        from kernelgateway.record import without_a_gateway

        rows = [row.model_dump() for row in without_a_gateway.usage(data_dir, groups, **filters)]
    else:
        with connect(url) as client:
            rows = client.usage(groups, **filters)

    def for_people(row: Row) -> Row:
        return {name.upper(): row[name] for name in groups} | {
            "CELLS": row["cells"],
            "CPU": f"{row['cpu_seconds']:.2f}s",
            "STORED": size(row["stored_bytes"]),
        }

    columns = [*groups, "cells", "cpu_seconds", "stored_bytes"]
    _show(columns, rows, for_people, "Nothing was used.", as_json, as_csv)


@click.command()
@click.argument("conversation")
@click.option("--cell", metavar="ID", help="Stop this cell, and no later one.")
@options.url
def interrupt(conversation: str, cell: str | None, url: str | None) -> None:
    """Stop the cell that runs in CONVERSATION. The conversation goes on.

    KERNELGATEWAY_TOKEN holds the token of an admin or an agent of its tenant.
    """
    with connect(url) as client:
        client.attach(conversation).interrupt(cell)
    say("The interrupt is sent.")


def _show(
    columns: Sequence[str],
    rows: Sequence[Row],
    for_people: Callable[[Row], Row],
    if_none: str,
    as_json: bool,
    as_csv: bool,
) -> None:
    """`for_people` gives a row of the table, by its headings."""
    if as_json and as_csv:
        raise click.UsageError("Choose one format.")
    if as_json:
        say(json.dumps([{column: row[column] for column in columns} for row in rows], indent=2))
    elif as_csv:
        say(csv_text(columns, rows).removesuffix("\n"))
    elif shown := [for_people(row) for row in rows]:
        table(list(shown[0]), [["-" if v is None else v for v in row.values()] for row in shown])
    else:
        say(if_none)


def _activity(row: Row) -> Row:
    names = ("conversation", "tenant", "user", "caller", "model", "state")
    return {name.upper(): row[name] for name in names} | {
        "FOR": _duration(row["seconds"]),
        "CELL": row["cell"],
        "QUEUED": row["queued"],
        "AWAKE": None if row["sandbox_seconds"] is None else _duration(row["sandbox_seconds"]),
    }


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02}m"
    return f"{minutes}m{rest:02}s" if minutes else f"{seconds:.1f}s"
