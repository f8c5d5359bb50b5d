"""What a profile checks before a cell runs."""

from kernelgateway.settings.section import Section


class Policy(Section):
    approval_seconds: float = 3600
