"""`kernelgateway ps`: what a running gateway does now."""

import click

from kernelgateway.cli import options
from kernelgateway.cli.remote import figures
from kernelgateway.errors import Unavailable

_COLUMNS = (
    *("conversation", "tenant", "user", "caller", "model", "profile", "state", "cell"),
    *("seconds", "queued", "sandbox_seconds"),
)


@click.command("ps")
@figures.tenant
@figures.user
@figures.forms
@options.url
def command(
    tenant: str | None,
    user: str | None,
    format: str | None,
    as_json: bool,
    as_csv: bool,
    url: str | None,
) -> None:
    """Show what runs now, for whom and for how long.

    KERNELGATEWAY_TOKEN holds an admin's token, which sees its tenant, or an operator's, which sees
    all.
    """
    form = figures.chosen_form(format, as_json, as_csv)
    with figures.connect(url) as client:
        found = client.activities(tenant=tenant, user=user)
    figures.show(form, _COLUMNS, found.conversations, _for_people, "No conversation is awake.")
    if unanswered := found.unanswered:
        message = f"The list is not whole. These gateways do not answer: {', '.join(unanswered)}."
        raise Unavailable("gateway_unreachable", message)


def _for_people(row: figures.Row) -> figures.Row:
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
