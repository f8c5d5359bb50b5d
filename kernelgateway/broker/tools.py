"""A declared tool, made ready at start-up: its arguments, its credential and what it calls."""

import asyncio
import inspect
import json
import keyword
import logging
import os
import pkgutil
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from pydantic import BaseModel, Field

from kernelgateway.broker.arguments import Signature
from kernelgateway.broker.reply import Asker, CallError
from kernelgateway.broker.template import ABOUT_ASKER, Template
from kernelgateway.errors import Invalid
from kernelgateway.settings.broker import Credential, Tool
from kernelgateway_runtime import values

_NAME = re.compile(r"[a-z][A-Za-z0-9_]{0,63}")
# A shorter credential would be masked wherever ordinary text happens to spell it.
_CREDENTIAL_LENGTHS = range(6, 8193)

_log = logging.getLogger(__name__)


class ToolCall(BaseModel, extra="forbid"):
    """What `kernelgateway_ipython.kernel.tools` sends."""

    kind: Literal["tool"]
    name: str = Field(max_length=200)
    arguments: dict[str, Any]


class Function:
    """An operator's Python function. It is trusted, and runs in the gateway."""

    def __init__(self, entry_point: str, tool: Tool, credential: str | None) -> None:
        self._entry_point = entry_point
        self._secret = {} if credential is None else {"credential": credential}
        try:
            self._function: Callable[..., Any] = pkgutil.resolve_name(entry_point)
            signature = inspect.signature(self._function)
            self._about_asker = ABOUT_ASKER & signature.parameters.keys() - tool.arguments.keys()
            signature.bind(**tool.arguments, **self._secret, **dict.fromkeys(self._about_asker))
        except Exception as error:
            raise ValueError(f"cannot use the entry point {entry_point}: {error}") from None
        # A thread cannot be stopped, so a function that hangs must hold only threads of its own.
        self._threads = ThreadPoolExecutor(8, "broker-tool")

    async def call(self, arguments: dict[str, Any], asker: Asker) -> bytes:
        """The result, as JSON."""
        arguments = arguments | {name: getattr(asker, name) for name in self._about_asker}
        run = asyncio.get_running_loop().run_in_executor
        try:
            value = await run(self._threads, lambda: self._function(**arguments, **self._secret))
            if inspect.isawaitable(value):
                value = await value
        except (Exception, SystemExit) as error:
            # Only a ValueError's message is shown. Others may reveal internals or an unmasked
            # secret.
            if type(error) is ValueError:
                raise CallError(f"The tool refused: {error}") from None
            _log.warning("The tool %s raised %s", self._entry_point, type(error).__name__)
            raise CallError(f"The tool failed with {type(error).__name__}.") from None
        try:
            text = await run(self._threads, lambda: json.dumps(value, default=values.encode))
            return text.encode()
        except (TypeError, ValueError, RecursionError):
            raise CallError(
                "The tool returned something that is not JSON data or a table."
            ) from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class ReadyTool:
    def __init__(self, name: str, tool: Tool) -> None:
        try:
            for word in (name, *tool.arguments):
                check_name(word)
            self.credential = read_credential(tool.credential)
            self.signature = Signature(name, tool.arguments)
            self.action = (
                Function(tool.entry_point, tool, self.credential)
                if tool.entry_point
                else Template(tool.url or "", tool, self.credential)
            )
        except ValueError as error:
            raise Invalid("bad_settings", f"Tool {name}: {error}") from None
        description = " ".join(tool.description.split())
        self.line = self.signature.text + (f": {description}" if description else "")


def check_name(word: str) -> None:
    if not _NAME.fullmatch(word) or keyword.iskeyword(word) or word == "credential":
        raise ValueError(
            f"{word!r} must be a Python name that starts with a small letter, "
            "and not a keyword or 'credential'"
        )


def read_credential(credential: Credential | None) -> str | None:
    if credential is None:
        return None
    if credential.file:
        source = f"the file {credential.file}"
        try:
            secret = credential.file.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8")
            raise ValueError(f"cannot read the credential in {source}: {reason}") from None
    else:
        source = f"the environment variable {credential.env}"
        secret = os.environ.get(credential.env or "", "").strip()
    if not secret:
        raise ValueError(f"there is no credential in {source}")
    if len(secret) not in _CREDENTIAL_LENGTHS:
        least, most = _CREDENTIAL_LENGTHS[0], _CREDENTIAL_LENGTHS[-1]
        raise ValueError(f"the credential in {source} must have {least} to {most} characters")
    return secret
