"""Checks the arguments of a tool against their declared types."""

import json
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from kernelgateway.broker.reply import Denied
from kernelgateway.settings.broker import Argument

_TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


class Signature:
    def __init__(self, tool: str, declared: dict[str, Argument]) -> None:
        """Raises `ValueError` for a declaration that cannot work."""
        self._declared = declared
        self._adapters = {name: _adapter(name, argument) for name, argument in declared.items()}
        self.text = f"tools.{tool}({', '.join(_shown(n, a) for n, a in declared.items())})"
        for name, argument in declared.items():
            if argument.default is not None:
                self._checked(name, argument.default)

    def bind(self, given: dict[str, Any]) -> dict[str, Any]:
        """Every declared argument, in the declared order."""
        try:
            for name in given:
                if name not in self._declared:
                    raise ValueError(f"there is no argument {name[:100]!r}")
            return {
                name: self._checked(name, given.get(name, argument.default))
                for name, argument in self._declared.items()
            }
        except ValueError as error:
            raise Denied(f"Wrong arguments: {error}. Call it as {self.text}.") from None

    def _checked(self, name: str, value: object) -> Any:
        if value is None:
            raise ValueError(f"{name} is missing")
        try:
            # The copy is made of plain JSON values, and keeps a tool from changing a default.
            copy = json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
            checked = self._adapters[name].validate_python(copy, strict=True)
        except ValidationError as error:
            raise ValueError(f"{name}: {error.errors()[0]['msg']}") from None
        except (TypeError, ValueError, RecursionError):
            raise ValueError(f"{name} is not valid JSON data") from None
        if (choices := self._declared[name].choices) and checked not in choices:
            raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}")
        return checked


def _adapter(name: str, argument: Argument) -> TypeAdapter[Any]:
    # pydantic matches in linear time, so a sandbox cannot stall the gateway through a pattern.
    pattern = None if argument.pattern is None else f"^(?:{argument.pattern})$"
    limits = Field(pattern=pattern, ge=argument.minimum, le=argument.maximum)
    limited: Any = Annotated[_TYPES[argument.type], limits]
    try:
        return TypeAdapter(limited)
    except SchemaError as error:
        raise ValueError(f"{name}: {str(error).splitlines()[-1].strip()}") from None


def _shown(name: str, argument: Argument) -> str:
    kind = " | ".join(map(repr, argument.choices)) or _TYPES[argument.type].__name__
    return f"{name}: {kind}" + ("" if argument.default is None else f" = {argument.default!r}")
