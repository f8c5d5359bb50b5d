"""Where the `kubernetes` backend puts its pods, and on what terms."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from kernelgateway.settings.section import Section

UserId = Annotated[int, Field(gt=0, lt=1 << 31)]


class Toleration(Section):
    key: str
    """A taint that sandboxes tolerate."""
    value: str | None = None
    """Unset, any value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """Unset, any effect."""


class Kubernetes(Section):
    namespace: str = Field("default", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    """Where the sandboxes' pods go. Keep nothing else there."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    """As in any pod."""
    image_pull_secrets: tuple[str, ...] = ()
    """The names of Secrets for the registry."""
    node_selector: dict[str, str] = Field(default_factory=dict)
    """Labels that a node must have."""
    annotations: dict[str, str] = Field(default_factory=dict)
    """Added to each sandbox's pod."""
    tolerations: tuple[Toleration, ...] = ()

    start_seconds: PositiveInt = 60
    """The time to schedule, pull and start a pod. Raise it if nodes are added on demand."""
    deadline_seconds: int = Field(86_400, ge=10, lt=1 << 31)
    """The longest life of a pod. A warm one is replaced after half of it."""
    cpu_request: float = Field(0.05, ge=0.001)
    """Cores that a sandbox reserves."""
    cpu_limit: float = Field(1, ge=0.001)
    """Cores that a sandbox may use."""
    min_uid: UserId = 1_000_000_000
    """Sidecars run as this user. Lower both ids where nodes map only 65,536 users."""
    max_uid: UserId = 1_999_999_999
    """Each sandbox runs as a random user up to this. On OpenShift, give the namespace's range."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cpu_request > self.cpu_limit:
            raise ValueError("cpu_request is above cpu_limit")
        if self.max_uid - self.min_uid + 1 < 10_000:
            raise ValueError("the range from min_uid to max_uid must hold at least 10000 ids")
        return self
