"""What all requests to one server share."""

from collections import Counter
from dataclasses import dataclass, field

from kernelgateway.errors import Unavailable
from kernelgateway.gateway.gateway import Gateway
from kernelgateway.server.access import Access
from kernelgateway.server.hosts import Hosts
from kernelgateway.server.open_connections import OpenConnections
from kernelgateway.settings import Settings


@dataclass
class ServerState:
    settings: Settings
    hosts: Hosts
    access: Access
    connections: OpenConnections
    # The server listens before its gateway is open, so that probes get an answer.
    opened: Gateway | None = None
    # Handlers whose reply has not reached the socket yet. A shutdown waits for them.
    unanswered: set[object] = field(default_factory=set)
    # How many uploads are arriving, for each conversation.
    uploads: Counter[str] = field(default_factory=Counter)

    @property
    def gateway(self) -> Gateway:
        if self.opened is None:
            raise Unavailable("starting", "The gateway is starting. Try again soon.")
        return self.opened
