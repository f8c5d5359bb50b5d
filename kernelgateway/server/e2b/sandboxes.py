"""Creating, finding, listing and killing sandboxes, and their timeouts."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel, ConfigDict, Field

from kernelgateway.access.tokens import Role
from kernelgateway.record.answers import LARGEST_PAGE
from kernelgateway.reply_models import ConversationInfo
from kernelgateway.server.e2b.call import E2BCall, Json, NotSupported
from kernelgateway.server.parsing import Moment, parse_query
from kernelgateway.settings import Profile

_DEFAULT_TEMPLATE = "code-interpreter-v1"
_DEFAULT_SECONDS = 300
_NEVER = "9999-12-31T00:00:00Z"
# From this version the SDKs stream uploads. From 0.6.2 they would send metadata with a file.
_ENVD_VERSION = "0.5.7"
# Without E2B_SANDBOX_URL, the SDKs send code and files to a host in this domain. It cannot exist.
_DOMAIN = "set-e2b-sandbox-url.invalid"
# The profile decides what a sandbox can reach, and older SDKs always ask for the internet.
# No traffic ever comes in, and pausing has an option of its own, which is refused.
_IGNORED = {"secure", "allow_internet_access", "allowPublicTraffic", "autoPauseMemory"}

Seconds = Annotated[int, Field(ge=0, le=366 * 86400)]


class _Options(BaseModel):
    model_config = ConfigDict(extra="allow")

    timeout: Seconds = _DEFAULT_SECONDS
    network: dict[str, Any] | None = None

    def refuse_others(self, profile: Profile | None) -> None:
        """An option passes if the sandbox is as it asks anyway."""
        options = (self.model_extra or {}) | (self.network or {})
        if profile and not (profile.egress.allow or profile.tools or profile.sources):
            options.pop("denyOut", None)
        for name, value in options.items():
            if value and value != {"enabled": False} and name not in _IGNORED:
                raise NotSupported(f"the option {name[:80]!r}. A profile decides about a sandbox")

    @property
    def deadline(self) -> datetime:
        return datetime.now(UTC) + timedelta(seconds=self.timeout)


class _NewSandbox(_Options):
    template: str = Field(_DEFAULT_TEMPLATE, alias="templateID")
    metadata: dict[str, str] | None = None
    environment: dict[str, str] | None = Field(None, alias="envVars")


class _ListQuery(BaseModel):
    metadata: str = ""
    state: str = "running"
    template: str | None = None
    order: Literal["asc", "desc"] = "desc"
    since: Moment | None = Field(None, alias="startedAfter")
    cursor: str | None = Field(None, alias="nextToken")
    limit: int = Field(100, ge=1, le=LARGEST_PAGE)


async def create(call: E2BCall, asked: _NewSandbox) -> Json:
    profile = _profile(asked.template)
    asked.refuse_others(call.state.settings.profiles.get(profile))
    repeat = call.request.headers.get("Idempotency-Key")
    await call.find_or_create(
        key=repeat and f"e2b-{hashlib.sha256(repeat.encode()).hexdigest()[:32]}",
        user=None,
        profile=profile,
        metadata=asked.metadata,
        environment=call.gateway.encrypt_environment(call.caller, asked.environment),
    )
    if call.conversation.deadline is None:
        await call.conversation.set_deadline(call.caller, asked.deadline)
    return _connection(call)


async def list_all(call: E2BCall) -> list[Json]:
    # The JavaScript SDK may give several states as several parameters.
    states = [b",".join(call.request.query_arguments.get("state", [b"running"]))]
    asked: _ListQuery = parse_query(_ListQuery, call.request.query_arguments | {"state": states})
    if asked.order == "asc":
        raise NotSupported("listing the oldest sandboxes first")
    if "running" not in asked.state.split(","):
        return []
    page = await call.gateway.conversations(
        call.caller,
        # An application looks its sandboxes up by their metadata, and must find no other's.
        own_application=Role.agent in call.caller.roles,
        status="open",
        # The SDKs encode each name and value, and then the pairs.
        metadata={unquote(k): unquote(v) for k, v in parse_qsl(asked.metadata, True)},
        since=asked.since,
        limit=asked.limit,
        cursor=asked.cursor,
    )
    if page.next:
        call.set_header("X-Next-Token", page.next)
    profile = asked.template and _profile(asked.template)
    found = [info for info in page.conversations if not profile or info.profile == profile]
    return [_details(call, info) for info in found]


async def describe(call: E2BCall) -> Json:
    return _details(call, await call.conversation.info())


async def kill(call: E2BCall) -> None:
    await call.conversation.end(call.caller)


async def connect(call: E2BCall, asked: _Options) -> Json:
    """Connecting can lengthen a sandbox's life, and never shortens it."""
    asked.refuse_others(call.conversation.profile)
    await call.conversation.set_deadline(call.caller, asked.deadline, only_later=True)
    return _connection(call)


async def set_timeout(call: E2BCall, asked: _Options) -> None:
    await call.conversation.set_deadline(call.caller, asked.deadline)


async def health(call: E2BCall) -> None:
    await call.addressed()


def _connection(call: E2BCall) -> Json:
    """The access token is the caller's own token, so revoking that cuts off its sandboxes."""
    identity = _identity(call.conversation.id, call.conversation.profile_name)
    return {**identity, "envdAccessToken": call.authorization().partition(" ")[2].strip()}


def _details(call: E2BCall, info: ConversationInfo) -> Json:
    profile = call.state.settings.profiles.get(info.profile)
    return {
        **_identity(info.id, info.profile),
        "state": "running",
        "startedAt": info.created,
        "endAt": info.deadline or _NEVER,
        "metadata": {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in info.metadata.items()
        },
        "pausedRetentionSeconds": None,
        "expiresAt": None,
        "cpuCount": 1,
        "memoryMB": profile.limits.memory_bytes >> 20 if profile else 0,
        "diskSizeMB": profile.limits.outputs_bytes >> 20 if profile else 0,
    }


def _profile(template: str) -> str:
    return "default" if template in (_DEFAULT_TEMPLATE, "base") else template


def _identity(id: str, profile: str) -> Json:
    return {
        "sandboxID": id,
        "templateID": _DEFAULT_TEMPLATE if profile == "default" else profile,
        "clientID": "kernelgateway",
        "envdVersion": _ENVD_VERSION,
        "domain": _DOMAIN,
    }
