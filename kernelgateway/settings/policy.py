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
    shell: Action | None = None
    """`!command`, `%%bash`, `%ls`, `os.system` and the like. Unset, it follows `allow_shell`."""
    subprocess: Action | None = None
    """`subprocess`, `os.exec*`, `os.spawn*` and the like. Unset, it follows `allow_processes`."""
    install: Action = "deny"
    """Installs with pip, uv, conda, apt and the like, of a package that the image lacks."""
    eval: Action = "flag"
    """The built-in `eval`."""
    exec: Action = "flag"
    """The built-in `exec`, and `%run`."""
    ctypes: Action = "flag"
    """The `ctypes` module."""
    socket: Action = "flag"
    """The `socket` module."""
    every_cell: Action = "allow"
    """Every cell. Set it to `approve` to review all code."""
    # These two cannot be "allow": code that was not analysed always leaves a mark.
    unparsed: Literal["flag", "approve", "deny"] = "flag"
    """Code that may have a newer Python's syntax, and was checked word by word."""
    too_complex: Literal["flag", "approve", "deny"] = "deny"
    """Code that could not be checked. With `flag`, such a cell gets past every other rule."""


class Policy(Section):
    approval_seconds: float = Field(3600, gt=0, le=366 * 86400)
    """How long a cell waits for an approver."""
    rules: Rules = Rules()
    names: dict[Annotated[str, AfterValidator(_dotted)], Action] = Field(default_factory=dict)
    """Rules of your own: a dotted name, and its action."""
