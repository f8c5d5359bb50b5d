"""A cell's notices: each once, clean, and few."""

from kernelgateway.outputs.redaction import Redactor
from kernelgateway.outputs.text import clean_text, fit
from kernelgateway.results import Notice

_MESSAGE_BYTES = 1000
_PER_CODE = 10
_IN_ALL = 50


class Notices:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._kept: list[Notice] = []
        self._left_out = 0

    def add(self, code: str, message: str) -> None:
        """A cap for each code keeps a flood of one kind from hiding the others."""
        message = fit(message, _MESSAGE_BYTES, self._redactor)[0]
        notice = Notice(code=clean_text(code, 64), message=message)
        alike = [kept.message for kept in self._kept if kept.code == notice.code]
        if message in alike:
            return
        if len(alike) < _PER_CODE and len(self._kept) < _IN_ALL:
            self._kept.append(notice)
        else:
            self._left_out += 1

    def finish(self) -> list[Notice]:
        if not self._left_out:
            return self._kept
        message = f"{self._left_out:,} more notices were left out."
        return [*self._kept, Notice(code="notices_truncated", message=message)]
