"""The gateway's refusals as exceptions again, and the two faults that only a client can see."""

import json

from kernelgateway.errors import BY_STATUS, Invalid, OutcomeUnknown, Refusal, Unavailable


class Unreachable(Unavailable):
    """No answer came. Unless the code is `cannot_connect`, the request may have taken effect."""


class BadReply(Unavailable):
    """The answer is not a gateway's, or a file's bytes do not have their hash."""


def refusal_from(status: int, body: bytes, retry_after: str) -> Refusal:
    refusal = _refusal(status, body)
    refusal.retry_after = int(retry_after) if retry_after.isdecimal() else 0
    return refusal


def refusal_in_stream(data: bytes) -> Refusal:
    """An `error` event tells why a cell that was queued did not run."""
    try:
        event = json.loads(data)
        return refusal_from(int(event["status"]), data, str(event["retry_after"]))
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return BadReply("bad_reply", "The stream ended with an error that is not a gateway's.")


def _refusal(status: int, body: bytes) -> Refusal:
    try:
        error = json.loads(body)["error"]
        code, message = str(error["code"]), str(error["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        if status in (502, 503, 504):
            return Unreachable("bad_gateway", f"A proxy answered {status} for the gateway.")
        code = f"http_{status}"
        message = f"The server answered {status}, but not as a gateway does."
        if status not in (413, 429):  # a proxy may have its own limits on size and rate
            return BadReply(code, f"{message} Check the URL.")
    if code == OutcomeUnknown.CODE:
        return Unreachable(code, message)
    refusal = BY_STATUS.get(status, Invalid if status < 500 else Unavailable)(code, message)
    refusal.status = status
    return refusal
