"""From a request's bytes to its model, or to a refusal that names what is wrong."""

import codecs
import contextlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import from_json

from kernelgateway.errors import Invalid, TooLarge
from kernelgateway_runtime.link import has_too_many_values

_PROBLEMS_SHOWN = 5
# Each value costs an object, and perhaps an error, on the event loop. The largest filter fits.
_VALUES = 12_000


def _moment(text: str) -> datetime:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError("write a time as 2026-01-31T09:30:00Z, with a + as %2B") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


# The conversation enforces this, and refuses what else cannot be printed.
NO_CONTROLS = r"^[^\x00-\x1f\x7f-\xa0]*$"
Label = Annotated[str, Field(max_length=256, json_schema_extra={"pattern": NO_CONTROLS})]
Sha256 = Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$"), AfterValidator(str.lower)]
Moment = Annotated[datetime, BeforeValidator(_moment)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Query(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


@cache
def adapter(model: Any) -> TypeAdapter[Any]:
    return TypeAdapter(model)


def parse_body(model: Any, body: bytes | bytearray) -> Any:
    """An empty body counts as `{}`. NaN and deep nesting are refused."""
    if has_too_many_values(bytes(body), _VALUES):
        raise TooLarge("body_too_large", f"A body may hold {_VALUES} JSON values.")
    try:
        value = _parsed(body.removeprefix(codecs.BOM_UTF8) or b"{}")
    except ValueError as error:
        hint = " Only `code` may hold a lone surrogate." if "hex escape" in str(error) else ""
        raise Invalid("invalid_json", f"The body is not valid JSON: {error}.{hint}") from None
    if not isinstance(value, dict):
        raise Invalid("invalid_request", "The body must be a JSON object.")
    return _validated(model, value, "field")


def parse_query(model: Any, arguments: Mapping[str, list[bytes]]) -> Any:
    values = {}
    for name, given in arguments.items():
        if len(given) > 1:
            raise Invalid("invalid_request", f"The parameter {name[:80]!r} is given twice.")
        try:
            values[name] = given[0].decode()
        except UnicodeDecodeError:
            raise Invalid("invalid_url", "The URL is not percent-encoded UTF-8.") from None
    return _validated(model, values, "parameter")


def _parsed(body: bytes | bytearray) -> Any:
    """Lone surrogates are refused, except in a cell's code, where they later become escapes."""
    try:
        return from_json(body, allow_inf_nan=False)
    except ValueError:
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(body.decode()):
                case {"code": str(code), **rest}:
                    return from_json(json.dumps(rest), allow_inf_nan=False) | {"code": code}
        raise


def _validated(model: Any, values: dict[str, Any], kind: str) -> Any:
    try:
        return adapter(model).validate_python(values)
    except ValidationError as error:
        found = error.errors(include_url=False, include_context=False, include_input=False)
        problems = [
            f"{'.'.join(map(str, problem['loc']))[:120] or 'body'}: "
            + (f"no such {kind}" if problem["type"] == "extra_forbidden" else problem["msg"][:300])
            for problem in found[:_PROBLEMS_SHOWN]
        ]
        raise Invalid("invalid_request", f"Wrong request. {'; '.join(problems)}.") from None
