"""Routes for admins and operators: what runs now, and what was used. They give no content."""

import asyncio
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Literal, get_args
from urllib.parse import urlencode

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from kernelgateway.access.tokens import Role
from kernelgateway.errors import Unavailable
from kernelgateway.files.csv_text import csv_text
from kernelgateway.record.answers import FIGURES, Grouping, UsageRow
from kernelgateway.reply_models import Activity
from kernelgateway.server import forwarding
from kernelgateway.server.call import Call
from kernelgateway.server.parsing import Query

_GROUPING = f"({'|'.join(get_args(Grouping))})"


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise ValueError("write a day as 2026-01-31") from None


Day = Annotated[date, BeforeValidator(_day)]


class FiguresQuery(Query):
    tenant: str | None = Field(
        None, min_length=1, description="By default all for an operator, and an admin's own."
    )
    user: str | None = Field(None, min_length=1, description="Only this user's.")
    format: Literal["json", "csv"] = "json"


class UsageQuery(FiguresQuery):
    by: str = Field(
        ",".join(get_args(Grouping)),
        pattern=f"^{_GROUPING}(,{_GROUPING})*$",
        description="What to group by, with commas between.",
    )
    since: Day | None = Field(None, description="The first day, in UTC.")
    until: Day | None = Field(None, description="The last day, in UTC.")


class ActivityList(BaseModel):
    conversations: list[Activity] = Field(description="Those at work first, the longest first.")
    unanswered: list[str] = Field(description="Other gateways, whose conversations are missing.")


class UsageReport(BaseModel):
    usage: list[UsageRow]


async def list_activities(call: Call, asked: FiguresQuery) -> ActivityList | bytes:
    """The conversations that have a sandbox or work now."""
    found = call.gateway.activities(call.caller, asked.tenant)
    of_others, unanswered = await _of_other_gateways(call, asked.tenant)
    found = [each for each in (*found, *of_others) if asked.user in (None, each.user)]
    found.sort(key=lambda each: (each.state == "idle", -each.seconds))
    if asked.format == "json":
        return ActivityList(conversations=found, unanswered=unanswered)
    if unanswered:  # CSV has no place to say what is missing
        message = f"These gateways do not answer: {', '.join(unanswered)}. JSON has the others'."
        raise Unavailable("gateway_unreachable", message)
    return await _as_csv(call, list(Activity.model_fields), found)


async def report_usage(call: Call, asked: UsageQuery) -> UsageReport | bytes:
    """Cells, CPU time and stored bytes, by tenant, user, model and day."""
    by = list(dict.fromkeys(asked.by.split(",")))
    filters = asked.model_dump(include={"user", "since", "until"})
    rows = await call.gateway.usage(call.caller, asked.tenant, by=by, **filters)
    if asked.format == "csv":
        return await _as_csv(call, [*by, *FIGURES], rows)
    return UsageReport(usage=rows)


async def _of_other_gateways(call: Call, tenant: str | None) -> tuple[list[Activity], list[str]]:
    """Also names those that gave no answer. Only an operator is told their addresses."""
    if not (replica := call.gateway.replica) or forwarding.is_from_a_gateway(call.request):
        return [], []
    target, peers = f"/v1/ps?{urlencode({'tenant': tenant} if tenant else {})}", replica.peers
    asking = (forwarding.fetch(peer, target, call.authorization()) for peer in peers)
    found, unanswered = [], []
    for peer, reply in zip(peers, await asyncio.gather(*asking), strict=True):
        try:
            found += ActivityList.model_validate_json(reply or b"").conversations
        except ValidationError:
            unanswered.append(peer.address if Role.operator in call.caller.roles else peer.id)
    return found, unanswered


async def _as_csv(call: Call, columns: Sequence[str], rows: Sequence[BaseModel]) -> bytes:
    call.set_header("Content-Type", "text/csv; charset=utf-8")
    return (await asyncio.to_thread(csv_text, columns, map(dict, rows))).encode()
