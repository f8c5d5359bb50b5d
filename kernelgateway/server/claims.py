"""A conversation's key and user in HTTP headers, for clients that cannot put them in a body."""

from collections.abc import Callable

from kernelgateway.errors import Invalid

KEY_HEADER = "X-Conversation-Key"
USER_HEADER = "X-User"


def in_headers(values_of: Callable[[str], list[str]]) -> tuple[str | None, str | None]:
    """The key and the user. `values_of` gives all values of a header, decoded as Latin-1."""
    return _one(KEY_HEADER, values_of(KEY_HEADER)), _one(USER_HEADER, values_of(USER_HEADER))


def _one(name: str, values: list[str]) -> str | None:
    if not values:
        return None
    if len(values) > 1 or not values[0]:
        raise Invalid(
            "invalid_request", f"Give the header {name} once, with a value, or not at all."
        )
    try:
        return values[0].encode("latin-1").decode()
    except UnicodeError:  # curl sends UTF-8, but JavaScript's fetch sends Latin-1
        return values[0]
