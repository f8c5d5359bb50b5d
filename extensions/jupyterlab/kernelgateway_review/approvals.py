"""The page of cells that wait for an approver, and the two decisions."""

from collections.abc import Awaitable

from tornado import web

from kernelgateway.client.replies import Approval
from kernelgateway.errors import Conflict, Invalid, Refusal
from kernelgateway.reply_models import ApprovalOutcome
from kernelgateway.wording.characters import spell_out
from kernelgateway_review.handlers import Page
from kernelgateway_review.refusals import status_of

_NO_LONGER_WAITING = ("not_pending", "conversation_ended", "conversation_not_found")


def _lines_with_hidden_characters(approval: Approval) -> list[int]:
    return [n for n, line in enumerate(approval.lines, 1) if spell_out(line, keep="\t") != line]


class Approvals(Page):
    @web.authenticated
    async def get(self) -> None:
        waiting, problem = [], None
        try:
            waiting = await self.waiting()
        except Refusal as refusal:
            problem = refusal
        only = self.get_query_argument("conversation", None)
        chosen = (each for each in waiting if only in (None, each.conversation))
        cards = [(each, _lines_with_hidden_characters(each)) for each in chosen]
        self.show("approvals", problem, waiting=waiting, cards=cards, only=only)


class Decision(Page):
    """Each reply has a `message` for the cell's card, and says whether the cell is `settled`."""

    @web.authenticated
    async def get(self, conversation: str, cell: str) -> None:
        await self._reply(self.review.records.remote.outcome(conversation, cell))

    @web.authenticated
    async def post(self, conversation: str, cell: str) -> None:
        await self._reply(self._decide(conversation, cell))

    async def _decide(self, conversation: str, cell: str) -> ApprovalOutcome:
        records, decision = self.review.records, self.get_body_argument("decision", "")
        if decision not in ("approved", "rejected"):
            raise Invalid("invalid_request", "Choose Approve or Reject.")
        waiting = {
            (each.conversation, each.cell): each for each in await records.client.approvals()
        }
        if (approval := waiting.get((conversation, cell))) is None:
            outcome = await records.remote.outcome(conversation, cell)
            raise Conflict("not_pending", outcome.message)
        if approval.computed_sha256 != self.get_body_argument("sha256", ""):
            raise Conflict("other_code", "Nothing was decided: the cell has other code. Reload.")
        reason = self.get_body_argument("reason", "")
        await records.client.decide(approval, approve=decision == "approved", reason=reason)
        return ApprovalOutcome(decision=decision, message=f"You {decision} this cell.")

    async def _reply(self, asking: Awaitable[ApprovalOutcome]) -> None:
        self.set_header("Cache-Control", "no-store")
        try:
            message, settled = (await asking).message, True
        except Refusal as refusal:
            self.set_status(status_of(refusal))
            message, settled = refusal.message, refusal.code in _NO_LONGER_WAITING
        await self.finish({"message": spell_out(message), "settled": settled})
