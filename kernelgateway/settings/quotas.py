"""The most that a tenant, a user and a conversation may use. None means no quota."""

from pydantic import Field, PositiveFloat, PositiveInt

from kernelgateway.settings.profile import Size
from kernelgateway.settings.section import Section


class Quota(Section):
    sandboxes: PositiveInt | None = None
    """Conversations that are awake, and previews. The longest idle one sleeps for a new one."""
    stored_bytes: Size | None = None
    """The records, every version of each file and broker reply, and the latest saved states."""
    cpu_seconds_per_day: PositiveFloat | None = None
    """CPU time in one UTC day: of cells, completion, help, recoveries, saves and loads."""


class ConversationQuota(Section):
    stored_bytes: Size | None = None
    """The record, every version of each file and broker reply, and the latest saved state."""


class TenantQuotas(Section):
    tenant: Quota = Quota()
    user: Quota = Quota()
    conversation: ConversationQuota = ConversationQuota()


class Quotas(TenantQuotas):
    """Those of every tenant, and in `of` the exceptions for single tenants."""

    of: dict[str, TenantQuotas] = Field(default_factory=dict)

    def for_tenant(self, name: str) -> TenantQuotas:
        if (exceptions := self.of.get(name)) is None:
            return self
        return TenantQuotas(
            **{
                scope: getattr(self, scope).model_copy(update=quota.model_dump(exclude_none=True))
                for scope, quota in exceptions
            }
        )
