"""Where the `kubernetes` backend puts its pods, and on what terms."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from kernelgateway.settings.section import Section

UserId = Annotated[int, Field(gt=0, lt=1 << 31)]


class Toleration(Section):
    """Without a value it tolerates any value, and without an effect any effect."""

    key: str
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Kubernetes(Section):
    namespace: str = Field("default", pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: tuple[str, ...] = ()
    node_selector: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()

    start_seconds: PositiveInt = 60
    deadline_seconds: int = Field(86_400, ge=10, lt=1 << 31)
    cpu_request: float = Field(0.05, ge=0.001)
    cpu_limit: float = Field(1, ge=0.001)
    min_uid: UserId = 1_000_000_000
    max_uid: UserId = 1_999_999_999

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cpu_request > self.cpu_limit:
            raise ValueError("cpu_request is above cpu_limit")
        if self.max_uid - self.min_uid + 1 < 10_000:
            raise ValueError("the range from min_uid to max_uid must hold at least 10000 ids")
        return self
