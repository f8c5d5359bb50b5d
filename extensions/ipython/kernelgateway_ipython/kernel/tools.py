"""The tools that the gateway runs for this conversation: `tools.NAME(argument=value)`."""

# Every other name here starts with a capital or an underscore, which a tool's name cannot.
import datetime as _datetime
import email.message as _message
import json as _json
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from kernelgateway_ipython.kernel import calls as _calls
from kernelgateway_runtime import values as _values


class ToolError(Exception):
    """A tool was refused, or failed."""


def __getattr__(name: str) -> Callable[..., Any]:
    if not name[:1].islower():
        raise AttributeError(f"module 'tools' has no attribute {name!r}")

    def tool(*positional: object, **arguments: object) -> Any:
        if positional:
            raise TypeError(f"tools.{name} takes keyword arguments only, as in name=value")
        return _call(name, arguments)

    tool.__name__ = tool.__qualname__ = name
    return tool


def _call(name: str, arguments: dict[str, object]) -> Any:
    try:
        plain = _json.loads(_json.dumps(arguments, default=_plain, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ToolError(f"The arguments of tools.{name} must be JSON data: {error}") from None
    reply, body = _calls.ask({"kind": "tool", "name": name, "arguments": plain}, ToolError)
    return _decoded(body, reply["content_type"]) if body else None


def _plain(value: Any) -> object:
    if isinstance(value, _datetime.date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return str(value)
    if hasattr(value, "tolist"):  # numpy and pandas
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is not")


def _decoded(body: bytes, content_type: str) -> Any:
    """JSON as data, text as `str`, and anything else as `bytes`."""
    header = _message.Message()
    header["Content-Type"] = content_type
    try:
        if header.get_content_type().endswith(("/json", "+json")):
            return _json.loads(body, object_hook=_values.decode)
        if header.get_content_maintype() == "text":
            return body.decode(header.get_content_charset("utf-8"))
    except (ValueError, LookupError) as error:
        raise ToolError(f"The tool's reply is not valid {content_type}: {error}") from None
    return body
