"""Creating, finding, listing and killing sandboxes, and their timeouts."""

import hashlib
import json
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

from pydantic import BaseModel, ConfigDict, Field

from kernelgateway.access.tokens import Role
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.record.answers import LARGEST_PAGE
from kernelgateway.reply_models import ConversationInfo
from kernelgateway.server.e2b.handler import E2BHandler, Json, NotSupported
from kernelgateway.server.jupyter.handlers import like
from kernelgateway.server.models import Moment
from kernelgateway.server.parsing import parse_body, parse_query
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


class _SandboxHandler(E2BHandler):
    async def reply_connection(self, conversation: Conversation) -> None:
        """The access token is the caller's own token, so revoking that cuts off its sandboxes."""
        token = self.authorization().partition(" ")[2].strip()
        identity = _identity(conversation.id, conversation.profile_name)
        await self.reply_json({**identity, "envdAccessToken": token})

    def details(self, info: ConversationInfo) -> Json:
        profile = self.state.settings.profiles.get(info.profile)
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


class AllSandboxes(_SandboxHandler):
    def choose_route(self) -> None:
        self.rights = like("GET" if self.request.method == "GET" else "POST", "")

    async def post(self) -> None:
        asked: _NewSandbox = parse_body(_NewSandbox, self.body)
        profile = _profile(asked.template)
        asked.refuse_others(self.state.settings.profiles.get(profile))
        repeat = self.request.headers.get("Idempotency-Key")
        conversation, _ = await self.find_or_create(
            key=repeat and f"e2b-{hashlib.sha256(repeat.encode()).hexdigest()[:32]}",
            user=None,
            profile=profile,
            metadata=asked.metadata,
            environment=self.gateway.encrypt_environment(self.caller, asked.environment),
        )
        if conversation.deadline is None:
            await conversation.set_deadline(self.caller, asked.deadline)
        self.set_status(201)
        await self.reply_connection(conversation)

    async def get(self) -> None:
        # The JavaScript SDK may give several states as several parameters.
        states = [b",".join(self.request.query_arguments.get("state", [b"running"]))]
        asked: _ListQuery = parse_query(
            _ListQuery, self.request.query_arguments | {"state": states}
        )
        if asked.order == "asc":
            raise NotSupported("listing the oldest sandboxes first")
        if "running" not in asked.state.split(","):
            await self.reply_json([])
            return
        page = await self.gateway.conversations(
            self.caller,
            # An application looks its sandboxes up by their metadata, and must find no other's.
            own_application=Role.agent in self.caller.roles,
            status="open",
            # The SDKs encode each name and value, and then the pairs.
            metadata={unquote(k): unquote(v) for k, v in parse_qsl(asked.metadata, True)},
            since=asked.since,
            limit=asked.limit,
            cursor=asked.cursor,
        )
        if page.next:
            self.set_header("X-Next-Token", page.next)
        profile = asked.template and _profile(asked.template)
        found = [info for info in page.conversations if not profile or info.profile == profile]
        await self.reply_json([self.details(info) for info in found])


class OneSandbox(_SandboxHandler):
    def choose_route(self) -> None:
        self.rights = like("GET" if self.request.method == "GET" else "DELETE", "/{id}")

    async def get(self, id: str) -> None:
        await self.reply_json(self.details(await (await self.find_open(id)).info()))

    async def delete(self, id: str) -> None:
        await (await self.find_open(id)).end(self.caller)
        self.set_status(204)


class Connect(_SandboxHandler):
    async def post(self, id: str) -> None:
        """Connecting can lengthen a sandbox's life, and never shortens it."""
        asked: _Options = parse_body(_Options, self.body)
        conversation = await self.find_open(id)
        asked.refuse_others(conversation.profile)
        await conversation.set_deadline(self.caller, asked.deadline, only_later=True)
        await self.reply_connection(conversation)


class Timeout(_SandboxHandler):
    async def post(self, id: str) -> None:
        asked: _Options = parse_body(_Options, self.body)
        await (await self.find_open(id)).set_deadline(self.caller, asked.deadline)
        self.set_status(204)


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
