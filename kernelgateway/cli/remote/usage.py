"""`kernelgateway usage`: what was used, from a running gateway or from a data folder."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from kernelgateway.cli import options
from kernelgateway.cli.remote import figures
from kernelgateway.wording.markdown import size

_GROUPINGS = ("tenant", "user", "model", "day")
_DAY = click.DateTime(["%Y-%m-%d"])


@click.command("usage")
@click.option(
    "--by",
    metavar="NAMES",
    multiple=True,
    help=f"What to group by, with commas between.  [default: {','.join(_GROUPINGS)}]",
)
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day, in UTC.")
@figures.tenant
@figures.user
@figures.forms
@options.url
@click.option(
    "--data-dir",
    type=options.FOLDER,
    metavar="DIR",
    help="Read this data folder instead of asking a gateway. It needs no token.",
)
def command(
    by: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    tenant: str | None,
    user: str | None,
    format: str | None,
    as_json: bool,
    as_csv: bool,
    url: str | None,
    data_dir: Path | None,
) -> None:
    """Show cells, CPU time and storage by tenant, user, model and day.

    KERNELGATEWAY_TOKEN holds an admin's token, which sees its tenant, or an operator's, which sees
    all.
    """
    form = figures.chosen_form(format, as_json, as_csv)
    groups = list(dict.fromkeys(",".join(by).split(",") if by else _GROUPINGS))
    if not set(groups) <= set(_GROUPINGS):
        raise click.UsageError(f"--by takes one or more of: {', '.join(_GROUPINGS)}.")
    filters: dict[str, Any] = {"tenant": tenant, "user": user}
    filters |= {"since": since and since.date(), "until": until and until.date()}
    if data_dir is None:
        with figures.connect(url) as client:
            rows: Sequence[figures.Row] = client.usage(groups, **filters)
    elif click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE:
        raise click.UsageError("Give --url or --data-dir, not both.")
    else:
        rows = _from_folder(data_dir, groups, filters)

    def for_people(row: figures.Row) -> figures.Row:
        return {name.upper(): row[name] for name in groups} | {
            "CELLS": row["cells"],
            "CPU": f"{row['cpu_seconds']:.2f}s",
            "STORED": size(row["stored_bytes"]),
        }

    columns = [*groups, "cells", "cpu_seconds", "stored_bytes"]
    figures.show(form, columns, rows, for_people, "Nothing was used.")


def _from_folder(folder: Path, by: Sequence[Any], filters: dict[str, Any]) -> list[figures.Row]:
    from kernelgateway.record import without_a_gateway

    return [row.model_dump() for row in without_a_gateway.usage(folder, by, **filters)]
