"""The ways out of a sandbox that a profile opens."""

from kernelgateway.settings.section import Section


class Egress(Section):
    pass


class Tool(Section):
    pass
