"""Quotas on stored bytes and on processor time.

The record says what has been used, so the quotas hold across restarts and gateways. Bytes that are
on their way into the record are claimed here first, or many conversations could each take the same
last room. The record is not asked while no quota is set and the disk has room.
"""

import math
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from kernelgateway import metrics
from kernelgateway.errors import TooMany
from kernelgateway.pool.shares import LARGEST_PART, Shares
from kernelgateway.record.answers import Spending
from kernelgateway.record.record import Record
from kernelgateway.settings import Settings

# A stream is checked each time that this much more of it has come.
_STEP_BYTES = 4 << 20
# Only a purge or a new setting makes room, so a client should not try again at once.
_STORAGE_RETRY_SECONDS = 600


class OverQuota(TooMany):
    def __init__(self, code: str, message: str, retry_after: int, room: int = 0) -> None:
        """`room` is the number of bytes that would have fitted."""
        super().__init__(code, message)
        self.retry_after, self.room = retry_after, room


@dataclass(frozen=True)
class Owner:
    conversation: str
    tenant: str
    user: str | None


@dataclass(eq=False)
class Claim:
    """Room for bytes that the record does not count yet. Release it once it does, or never will.

    `on_disk` says that the bytes are written before they are claimed.
    """

    _quotas: "Quotas"
    owner: Owner
    on_disk: bool
    size: int = 0

    async def grow_to(self, size: int) -> None:
        """Raises `OverQuota`, and then holds nothing."""
        # Of two claims that do not both fit, the earlier one counts only those before it.
        others = {each: each.size for each in self._quotas.claims if each is not self}
        self.size = size
        self._quotas.claims.add(self)
        try:
            await self._quotas.check(self.owner, others, size, on_disk=self.on_disk)
        except BaseException:
            self.release()
            raise

    async def follow(self, size: int) -> None:
        """As `grow_to`, for a stream: most calls do nothing."""
        if size >= self.size + _STEP_BYTES:
            await self.grow_to(size)

    def split_off(self, size: int) -> "Claim":
        """Move that much of the room to a new claim. Nobody else can take it in between."""
        part = replace(self, size=size)
        self.size -= size
        self._quotas.claims.add(part)
        return part

    def release(self) -> None:
        self.size = 0
        self._quotas.claims.discard(self)

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


class Quotas:
    def __init__(self, settings: Settings, record: Record, shares: Shares) -> None:
        self._settings, self._record, self._shares = settings, record, shares
        self.claims: set[Claim] = set()

    async def check_room(self, owner: Owner) -> None:
        """Raises `OverQuota` if the owner may store nothing more."""
        await self.check(owner, {}, 0)

    async def check_code(self, owner: Owner, size: int) -> None:
        """Raises `OverQuota` unless code of this size may be recorded and run."""
        await self.check(owner, {}, size, runs_code=True)

    async def check(
        self,
        owner: Owner,
        others: dict[Claim, int],
        size: int,
        *,
        runs_code: bool = False,
        on_disk: bool = False,
    ) -> None:
        """Raises `OverQuota` unless `size` more bytes fit beside the `others` that are claimed."""
        quotas = self._settings.quotas.for_tenant(owner.tenant)
        others = {each: n for each, n in others.items() if each.owner.tenant == owner.tenant}
        unwritten = sum(n for each, n in others.items() if not each.on_disk)
        free = self._free_if_scarce(unwritten if on_disk else unwritten + size)
        scopes = (quotas.conversation, quotas.user, quotas.tenant)
        limits_time = quotas.user.cpu_seconds_per_day or quotas.tenant.cpu_seconds_per_day
        if (
            free is None
            and not any(s.stored_bytes for s in scopes)
            and not (runs_code and limits_time)
        ):
            return
        spending = await self._record.spending(owner.conversation, owner.tenant, owner.user)
        refusals = [*self._over_storage(owner, spending, others, size)]
        if runs_code:
            refusals += self._over_time(owner, spending)
        if free is not None:
            stored = spending.tenant.stored_bytes + sum(others.values())
            share = int(LARGEST_PART * (stored + size + free))
            if stored + size > share and await self._shares.has_other_tenants(owner.tenant):
                who = f"The tenant {owner.tenant!r}"
                refusals.append(_no_room(who, stored, size, share, "its share of the disk"))
        if refusals:
            metrics.QUOTAS.labels(refusals[0].code).inc()
            raise refusals[0]

    def _free_if_scarce(self, unwritten: int) -> int | None:
        """The disk's free bytes after these. None if no tenant can be over its share of it."""
        if self._settings.replicas:
            return None
        try:
            disk = shutil.disk_usage(self._settings.data_dir)
        except OSError:
            return None  # the write will fail too, and say why
        free = disk.free - unwritten
        return free if free < (1 - LARGEST_PART) * (disk.used + disk.free) else None

    def _over_storage(
        self, owner: Owner, spending: Spending, others: dict[Claim, int], size: int
    ) -> Iterator[OverQuota]:
        quotas = self._settings.quotas.for_tenant(owner.tenant)
        for scope, who in _scopes(owner).items():
            most, name = getattr(quotas, scope).stored_bytes, getattr(owner, scope)
            claimed = sum(n for each, n in others.items() if getattr(each.owner, scope) == name)
            stored = getattr(spending, scope).stored_bytes + claimed
            if most and stored + size > most:
                yield _no_room(who, stored, size, most, f"quotas.{scope}.stored_bytes")

    def _over_time(self, owner: Owner, spending: Spending) -> Iterator[OverQuota]:
        quotas = self._settings.quotas.for_tenant(owner.tenant)
        for scope, who in _scopes(owner).items():
            most = getattr(getattr(quotas, scope), "cpu_seconds_per_day", None)
            if most and (used := getattr(spending, scope).cpu_seconds) >= most:
                message = (
                    f"{who} has used {used:,.1f} CPU seconds today, and its quota is {most:,g}"
                    f" (quotas.{scope}.cpu_seconds_per_day). Code runs again from 00:00 UTC."
                )
                yield OverQuota("cpu_quota", message, _seconds_to_midnight())


def _scopes(owner: Owner) -> dict[str, str]:
    """Each kind of quota that applies, with the words for whose it is."""
    user = {"user": f"The user {owner.user!r}"} if owner.user else {}
    return {"conversation": "This conversation", **user, "tenant": f"The tenant {owner.tenant!r}"}


def _no_room(who: str, stored: int, size: int, most: int, setting: str) -> OverQuota:
    more = f" {size:,} more do not fit." if size else ""
    message = (
        f"{who} stores {stored:,} bytes, and its quota is {max(most, 0):,} ({setting}).{more}"
        " Every version of a file counts, until its conversation is purged."
    )
    return OverQuota("storage_quota", message, _STORAGE_RETRY_SECONDS, max(0, most - stored))


def _seconds_to_midnight() -> int:
    now = datetime.now(UTC)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    return math.ceil((midnight - now).total_seconds())
