"""Environment variables that a caller gives to a conversation, or to one cell.

Any value may be a secret. So the record holds the names in the clear, and the values encrypted.
"""

import json
import re
from collections.abc import Mapping

from kernelgateway.errors import Invalid, TooLarge
from kernelgateway.events import Environment
from kernelgateway.record.answers import History
from kernelgateway.record.record import Record

_MOST_VARIABLES = 100
_MOST_BYTES = 32 << 10
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")
# Masking every value would also hide "production" or "2024" wherever a cell prints it.
_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASS|PWD|CREDENTIAL|AUTH(?!OR_|OR$)|DSN", re.IGNORECASE
)
_SHORTEST_SECRET = 8
_SECRETS_REMEMBERED = 2 * _MOST_VARIABLES


def encrypt(values: Mapping[str, str], record: Record, tenant: str) -> Environment:
    for name, value in values.items():
        if not _NAME.fullmatch(name):
            raise Invalid("invalid_environment", f"{name[:80]!r} cannot name a variable.")
        if re.search(r"[\0\ud800-\udfff]", value):
            message = f"The value of {name} holds a null character, or is not valid UTF-8."
            raise Invalid("invalid_environment", message)
    data = json.dumps(dict(values), ensure_ascii=False).encode()
    if len(values) > _MOST_VARIABLES or len(data) > _MOST_BYTES:
        message = f"There may be {_MOST_VARIABLES} variables, of {_MOST_BYTES} bytes in all."
        raise TooLarge("environment_too_large", message)
    return Environment(names=sorted(values), encrypted=record.encrypt(data, tenant))


def passed_on(
    recorded: Environment | None, with_values: bool, instead: Environment | None = None
) -> Environment | None:
    """The environment for a replay or a fork.

    Whoever can run code there can learn the values, so they pass only `with_values`. The names
    always pass, so that each cell is told which values it lacks.
    """
    if recorded is None or with_values:
        return recorded or instead
    if instead is None:
        return Environment(names=recorded.names, encrypted=None)
    return Environment(names=sorted({*recorded.names, *instead.names}), encrypted=instead.encrypted)


class CellEnvironments:
    """Gives each cell of one conversation its variables, and remembers which values to mask."""

    def __init__(self, record: Record, history: History) -> None:
        self._record = record
        self._tenant = history.started.tenant
        self._shared = history.started.environment
        # Oldest first. A later cell can print what an earlier one was given.
        self.secrets: list[str] = []
        for earlier in history.environments:
            self.for_cell(earlier)

    def for_cell(self, own: Environment | None) -> tuple[dict[str, str], list[str]]:
        """The variables to set, and the names of those whose values this gateway cannot read."""
        values: dict[str, str] = {}
        names: set[str] = set()
        for given in filter(None, (self._shared, own)):
            names.update(given.names)
            if given.encrypted and (data := self._record.decrypt(given.encrypted, self._tenant)):
                values |= json.loads(data)
        found = [
            value
            for name, value in values.items()
            if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
        ]
        earlier = [secret for secret in self.secrets if secret not in found]
        self.secrets = [*earlier, *found][-_SECRETS_REMEMBERED:]
        return values, sorted(names - values.keys())
