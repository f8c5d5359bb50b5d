"""Which files may leave a sandbox, and how files are scanned."""

from kernelgateway.settings.section import Section

DEFAULT_ARTIFACT_TYPES: tuple[str, ...] = ()


class Scanner(Section):
    address: str
