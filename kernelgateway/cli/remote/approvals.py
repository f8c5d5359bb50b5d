"""`kernelgateway approvals`: an approver's view of a running gateway."""

import json
from datetime import UTC

import click

from kernelgateway.cli import FAILED, options
from kernelgateway.cli.remote import connect
from kernelgateway.cli.terminal import exact, one_line, say, table
from kernelgateway.client import Approval, Client
from kernelgateway.errors import Conflict, NotFound

_reason = click.option("--reason", default="", help="Goes into the record with the decision.")


@click.group("approvals")
def command() -> None:
    """See and decide on cells that wait for an approver.

    KERNELGATEWAY_TOKEN holds a token with the approver role, other than the one that sent the cell.
    """


@command.command("list")
@options.as_json
@options.url
def list_(as_json: bool, url: str | None) -> None:
    """List the cells that wait."""
    with connect(url) as client:
        waiting = client.approvals()
    if as_json:
        say(json.dumps([approval.model_dump(mode="json") for approval in waiting], indent=2))
    elif waiting:
        rows = [
            (a.cell, a.caller, _expiry(a), ",".join(dict.fromkeys(f.rule for f in a.findings)))
            for a in waiting
        ]
        table(("CELL", "CALLER", "EXPIRES", "RULES"), rows)
    else:
        say("No cell waits for an approval.")


@command.command()
@click.argument("cell")
@options.url
def show(cell: str, url: str | None) -> None:
    """Print the exact code of CELL, and why it waits."""
    with connect(url) as client:
        _print(_find(client, cell))


@command.command()
@click.argument("cell")
@click.option("--sha256", metavar="HASH", help="Don't ask: approve it if its code has this hash.")
@_reason
@options.url
def approve(cell: str, sha256: str | None, reason: str, url: str | None) -> None:
    """Show the code of CELL, ask, and let it run once."""
    with connect(url) as client:
        approval = _find(client, cell)
        if sha256 is None:
            _print(approval)
            if not click.confirm("Run this code?"):
                say("Nothing was decided: the cell still waits.")
                raise SystemExit(FAILED)
        elif sha256.lower() != approval.computed_sha256:
            raise Conflict("other_code", f"The code of cell {cell} does not have that hash.")
        client.decide(approval, approve=True, reason=reason)
    say(f"Cell {cell} is approved, and runs in its turn.")


@command.command()
@click.argument("cell")
@_reason
@options.url
def reject(cell: str, reason: str, url: str | None) -> None:
    """Deny CELL. The agent is told the reason."""
    with connect(url) as client:
        client.decide(_find(client, cell), approve=False, reason=reason)
    say(f"Cell {cell} is rejected.")


def _find(client: Client, cell: str) -> Approval:
    for approval in client.approvals():
        if approval.cell == cell:
            return approval
    message = f"No cell {cell!r} waits for an approval. It may have been decided, or have expired."
    raise NotFound("not_pending", message)


def _print(approval: Approval) -> None:
    facts = {
        "Cell": approval.cell,
        "Conversation": approval.conversation,
        "Caller": approval.caller,
        "Expires": _expiry(approval),
        "SHA-256": approval.computed_sha256,
    }
    for name, fact in facts.items():
        say(f"{name + ':':<14}{one_line(fact)}")
    for finding in approval.findings:
        say(f"{'Finding:':<14}{one_line(f'{finding.message} ({finding.action})')}")
    say()
    lines = approval.lines
    for number, line in enumerate(lines, 1):
        say(f"{number:>{len(str(len(lines)))}} | {exact(line)}")
    if odd := [str(number) for number, line in enumerate(lines, 1) if exact(line) != line]:
        where = f"{'lines' if odd[1:] else 'line'} {', '.join(odd)}"
        say(f"\nCharacters that cannot be seen are spelled out on {where}.", color="yellow")


def _expiry(approval: Approval) -> str:
    return f"{approval.expires.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
