"""The page of cells that wait for an approver, and the two decisions."""

import hashlib
import re
from dataclasses import dataclass

from tornado import web

from kernelgateway.client.replies import Approval
from kernelgateway.errors import Conflict, Invalid, Refusal
from kernelgateway.wording.characters import spell_out
from kernelgateway_review.handlers import Page
from kernelgateway_review.places import START

_DECISIONS = {
    "approved": "The cell is approved, and runs in its turn.",
    "rejected": "The cell is rejected.",
}


@dataclass(frozen=True)
class Shown:
    """`sha256` is computed here from the code in `lines`, and not taken from the gateway."""

    approval: Approval
    lines: list[str]
    sha256: str

    @classmethod
    def of(cls, approval: Approval) -> "Shown":
        # A lone carriage return ends a line for Python, and so a comment too.
        lines = re.split(r"\r\n|\r|\n", approval.code)
        return cls(approval, lines, hashlib.sha256(approval.code.encode()).hexdigest())

    @property
    def lines_with_hidden_characters(self) -> list[int]:
        return [n for n, line in enumerate(self.lines, 1) if spell_out(line, keep="\t") != line]


class Approvals(Page):
    @web.authenticated
    async def get(self) -> None:
        await self._show(done=_DECISIONS.get(self.get_query_argument("done", "")))

    @web.authenticated
    async def post(self) -> None:
        decision = self.get_body_argument("decision", "")
        try:
            if decision not in _DECISIONS:
                raise Invalid("invalid_request", "Choose Approve or Reject.")
            approval, reason = await self._seen(), self.get_body_argument("reason", "")
            client = self.review.records.client
            await client.decide(approval, approve=decision == "approved", reason=reason)
        except Refusal as refusal:
            await self._show(refusal)
        else:
            self.redirect(f"{START}/approvals?done={decision}", status=303)

    async def _seen(self) -> Approval:
        """The waiting cell that the form names, if it has the code that the page showed."""
        named = [self.get_body_argument(name, "") for name in ("conversation", "cell", "sha256")]
        for approval in await self.review.records.client.approvals():
            if named == [approval.conversation, approval.cell, Shown.of(approval).sha256]:
                return approval
        message = "Nothing was decided: no cell with that code waits. It was decided or expired."
        raise Conflict("not_pending", message)

    async def _show(self, problem: Refusal | None = None, done: str | None = None) -> None:
        waiting: list[Shown] | None = None
        try:
            waiting = [Shown.of(approval) for approval in await self.waiting()]
        except Refusal as refusal:
            problem = problem or refusal
        self.show("approvals", problem, waiting=waiting, done=done, xsrf=self.xsrf_token.decode())
