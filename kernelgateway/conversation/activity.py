"""What a live conversation is doing. Operators of all tenants see it, so it holds no content."""

from typing import Literal

from pydantic import BaseModel, Field


class Activity(BaseModel):
    conversation: str
    tenant: str
    user: str | None
    caller: str = Field(description="The token that sent the running cell, or else the starter.")
    model: str | None = Field(description="The running cell's, or else the conversation's.")
    profile: str
    state: Literal["running", "busy", "idle"] = Field(
        description="`running` is a cell. `busy` is other work, such as a start or an upload."
    )
    cell: str | None = Field(description="The running cell's id.")
    seconds: float = Field(description="How long that work has taken, or it has been idle.")
    queued: int = Field(description="Requests that wait behind that work.")
    sandbox_seconds: float | None = Field(description="How long it has had its sandbox, if any.")
