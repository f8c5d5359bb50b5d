"""Where the `kubernetes` backend puts its pods."""

from kernelgateway.settings.section import Section


class Kubernetes(Section):
    namespace: str = "default"
