"""What a profile checks before a cell runs."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kernelgateway.settings.section import Section

Action = Literal["allow", "flag", "approve", "deny"]


def _dotted(name: str) -> str:
    parts = name.removeprefix("*.").split(".")
    if len(parts) > (1 if name.startswith("*.") else 8) or not all(map(str.isidentifier, parts)):
        raise ValueError('write a name such as "pickle", "shutil.rmtree" or "*.to_pickle"')
    return name


class Rules(Section):
    """The built-in rules. `shell` and `subprocess`, when unset, follow what the profile allows."""

    shell: Action | None = None
    subprocess: Action | None = None
    install: Action = "deny"
    eval: Action = "flag"
    exec: Action = "flag"
    ctypes: Action = "flag"
    socket: Action = "flag"
    every_cell: Action = "allow"
    # These two cannot be "allow": code that was not analysed always leaves a mark.
    unparsed: Literal["flag", "approve", "deny"] = "flag"
    too_complex: Literal["flag", "approve", "deny"] = "deny"


class Policy(Section):
    approval_seconds: float = Field(3600, gt=0, le=366 * 86400)
    rules: Rules = Rules()
    names: dict[Annotated[str, AfterValidator(_dotted)], Action] = Field(default_factory=dict)
