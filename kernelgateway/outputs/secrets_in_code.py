"""A cell's code is recorded as it was sent, so a secret in it cannot be masked. It is told."""

import asyncio

from kernelgateway.outputs.redaction import Redactor
from kernelgateway.results import Notice

_IN_PLACE_CHARACTERS = 16 << 10


async def secrets_in_code(code: str, redactor: Redactor) -> list[Notice]:
    is_short = len(code) <= _IN_PLACE_CHARACTERS
    found = redactor.find(code) if is_short else await asyncio.to_thread(redactor.find, code)
    if not found:
        return []
    line = code.count("\n", 0, found[0][0]) + 1
    message = (
        f"The code holds text that looks like a secret, first on line {line}. Only output is "
        "masked: the code stays on the record as it is, where reviewers can read it. A real key "
        "must be replaced."
    )
    return [Notice(code="secret_in_code", message=message)]
