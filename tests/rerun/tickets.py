"""A tool that never answers the same twice, and whose calls can be counted."""

import hashlib

from kernelgateway.access.tokens import Caller, Role

APPROVER = Caller("boss", "tests", frozenset({Role.approver}))
issued = []


def ticket():
    issued.append(len(issued))
    # Too long to be kept inside its event.
    return {"number": issued[-1], "padding": "x" * 70_000 * (issued[-1] % 2)}


def rate():
    return 1.16


async def approve(talk, pending, code):
    digest = hashlib.sha256(code.encode()).hexdigest()
    await talk.conversation.decide(APPROVER, pending.id, True, digest)
    return await talk.conversation.result(pending.id, wait=60)
