"""Brings variables back after a kill, by running the recorded cells again."""

from kernelgateway.conversation.journal import Journal
from kernelgateway.conversation.services import Services
from kernelgateway.conversation.workspace import Workspace
from kernelgateway.results import Notice


async def recover(
    services: Services, conversation: str, workspace: Workspace, journal: Journal
) -> tuple[bool, list[Notice]]:
    raise NotImplementedError
