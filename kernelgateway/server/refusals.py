"""The refusals that only HTTP has, and how any failure is told to a client."""

from http import HTTPStatus

from pydantic import BaseModel, Field

from kernelgateway.errors import Refusal
from kernelgateway.wording.characters import spell_out_surrogates


class Problem(BaseModel):
    code: str = Field(description="Stable, for programs.")
    message: str = Field(description="Names the cause, for people.")


class ErrorReply(BaseModel):
    error: Problem


class TooSlow(Refusal):
    status = 408


class Unsupported(Refusal):
    status = 415


def refusal_for(error: BaseException | None, status: int = 500) -> Refusal:
    """What the client is told. Only a `Refusal` has a message that is meant for it."""
    if isinstance(error, Refusal):
        return error
    if status == 405:
        refusal = Refusal("method_not_allowed", "This route does not take that method.")
    elif status >= 500:
        refusal = Refusal("internal_error", "The gateway failed. Its log has the details.")
    else:
        refusal = Refusal("invalid_request", f"{HTTPStatus(status).phrase}.")
    refusal.status = status
    return refusal


def retry_after(refusal: Refusal) -> int:
    return max(1, refusal.retry_after)


def error_json(refusal: Refusal) -> bytes:
    problem = Problem(code=refusal.code, message=spell_out_surrogates(refusal.message))
    return ErrorReply(error=problem).model_dump_json().encode()
