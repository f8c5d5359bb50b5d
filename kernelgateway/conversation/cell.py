"""What a caller asks to run, and the checks that need no sandbox."""

import math
from dataclasses import dataclass

from kernelgateway.conversation.calls import RecordedReplies
from kernelgateway.errors import Invalid, TooLarge
from kernelgateway.settings import Limits

_MAX_LABEL = 256


@dataclass(frozen=True)
class Rerun:
    """What a replay takes from the record instead of from chance and from the network."""

    seed: int | None
    replies: RecordedReplies
    # Whether an approval of the original stands for this run too.
    approved: bool = False


@dataclass(frozen=True)
class Cell:
    code: str
    timeout: float | None = None
    model: str | None = None
    idempotency_key: str | None = None
    # Bring lost variables back first. None leaves that to the profile.
    recover: bool | None = None
    # Set when `code` was made by the gateway, for a fixed operation.
    operation: str | None = None
    rerun: Rerun | None = None

    def check(self, limits: Limits) -> None:
        check_code(self.code, limits)
        if self.timeout is not None and not (math.isfinite(self.timeout) and self.timeout > 0):
            raise Invalid("invalid_timeout", "The timeout must be a positive number of seconds.")
        check_label("model", self.model)
        check_label("idempotency key", self.idempotency_key)


def check_code(code: str, limits: Limits) -> None:
    if (size := len(code.encode(errors="surrogatepass"))) > limits.code_bytes:
        message = f"The code has {size} bytes, and the limit is {limits.code_bytes:d}."
        raise TooLarge("code_too_large", message)


def check_label(what: str, label: str | None) -> None:
    if label is not None and (len(label) > _MAX_LABEL or not label.isprintable()):
        message = f"The {what} must be printable text of at most {_MAX_LABEL} characters."
        raise Invalid("invalid_request", message)


def escaped(text: str) -> str:
    """A lone surrogate is not text, and becomes its escape."""
    return text.encode(errors="backslashreplace").decode()
