"""Why the gateway refuses a request. Every front end renders these; none invents its own."""


class Refusal(Exception):
    """A request was not carried out. `code` is stable; `message` names the cause."""

    status = 400
    retry_after = 0  # the seconds after which another try may succeed, where that is known

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Invalid(Refusal):
    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    """Also raised for what belongs to another tenant."""

    status = 404


class Conflict(Refusal):
    status = 409


class TooLarge(Refusal):
    status = 413


class TooMany(Refusal):
    """The caller is over one of its own caps, and may try again."""

    status = 429


class Unavailable(Refusal):
    """The fault is ours or the host's, and the caller may try again."""

    status = 503


class OutcomeUnknown(Refusal):
    """With several gateways: unlike all other refusals, the request may have taken effect."""

    status = 502
    CODE = "outcome_unknown"

    def __init__(self, cause: str) -> None:
        advice = "The request may have taken effect. Send it again with the same idempotency key."
        super().__init__(self.CODE, f"{cause} {advice}")


# For a client, which makes an exception of a reply again.
BY_STATUS = {
    kind.status: kind
    for kind in (Invalid, Unauthenticated, Forbidden, NotFound, Conflict, TooLarge, TooMany)
}
