"""Canonical JSON (RFC 8785) out, and strict JSON in."""

import json
import math
from typing import Any

import rfc8785

_LARGEST_INTEGER = 2**53 - 1
_DEEPEST = 200
_USUAL_DEPTH = 32
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, sort_keys=True, separators=(",", ":")
).encode


class _Unusual(Exception):
    """The standard encoder would not write this value as RFC 8785 does."""


def dumps(value: Any) -> bytes:
    """Raises ValueError for what canonical JSON cannot hold.

    The standard encoder is many times faster than rfc8785 on long text, and writes the same
    bytes for nearly all values.
    """
    try:
        return _encode(_for_standard_encoder(value, _USUAL_DEPTH)).encode()
    except _Unusual:
        if depth_exceeds(value, _DEEPEST):
            raise ValueError(f"it is nested more than {_DEEPEST} levels deep") from None
        return rfc8785.dumps(value)


def depth_exceeds(value: Any, levels_left: int) -> bool:
    level = [value]
    for _ in range(levels_left):
        level = [
            inner
            for outer in level
            if isinstance(outer, dict | list | tuple)
            for inner in (outer.values() if isinstance(outer, dict) else outer)
        ]
        if not level:
            return False
    return True


def _for_standard_encoder(value: Any, levels_left: int) -> Any:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if not levels_left:
        raise _Unusual
    if kind is dict:
        # Keys sort by UTF-16 units, which is Python's order only below the surrogates.
        if all(type(key) is str and (key.isascii() or max(key) < "\ud800") for key in value):
            return {
                key: _for_standard_encoder(inner, levels_left - 1) for key, inner in value.items()
            }
    elif kind is list:
        return [_for_standard_encoder(inner, levels_left - 1) for inner in value]
    elif (kind is int or kind is float) and abs(value) <= _LARGEST_INTEGER:
        if value == int(value):
            return int(value)
        if abs(value) >= 1e-4:
            return value
    raise _Unusual


def loads(text: bytes | str) -> Any:
    """Read what `dumps` wrote."""
    return _decode(text if isinstance(text, str) else text.decode())


def loads_strictly(text: bytes) -> Any:
    """Read untrusted JSON, refusing all that two parsers could read in two ways.

    Equal numbers come back alike however they were spelled, so 1.0 is 1.
    """
    return json.loads(
        text.decode(),
        object_pairs_hook=_object,
        parse_int=_integer,
        parse_float=_float,
        parse_constant=_float,
    )


def _integer(digits: str) -> int | float:
    if len(digits) <= 17 and abs(number := int(digits)) <= _LARGEST_INTEGER:
        return number
    rounded = _float(digits)
    if rfc8785.dumps(rounded).decode() != digits:
        raise ValueError(f"the integer {digits[:30]} is too long to be exact")
    return rounded


def _float(digits: str) -> int | float:
    number = float(digits)
    if not math.isfinite(number):
        raise ValueError(f"{digits[:30]} is not a finite number")
    return int(number) if number.is_integer() and abs(number) <= _LARGEST_INTEGER else number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"the key {key[:60]!r} occurs twice in one object")
            seen.add(key)
    return members


_decode = json.JSONDecoder(parse_int=_integer).decode
