"""A refusal, in the form whose message JupyterLab shows."""

import contextlib
from collections.abc import Iterator

from tornado.web import HTTPError

from kernelgateway.errors import Refusal


class Refused(HTTPError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self._message = message

    def __str__(self) -> str:
        return self._message


def status_of(refusal: Refusal) -> int:
    """JupyterLab takes 401 to be about its own login, and 503 to mean that it has stopped."""
    return {401: 403, 503: 502}.get(refusal.status, refusal.status)


@contextlib.contextmanager
def shown() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refused(status_of(refusal), refusal.message) from None
    except OSError as error:
        raise Refused(500, f"{error.filename or 'The disk'}: {error.strerror}") from None
