"""Which conversation a request of Open WebUI is for, and the shape in which it shows an error."""

import json
from collections.abc import Awaitable, Callable

from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, NotFound, Refusal
from kernelgateway.reply_models import ConversationInfo
from kernelgateway.server.call import Call
from kernelgateway.wording.characters import spell_out_surrogates

CHAT_HEADER = "X-Session-Id"
_USER_HEADER = "X-User-Id"
_NO_USER = (
    f"The request names no user in {_USER_HEADER}. Connect the gateway in Open WebUI's admin "
    "settings (TERMINAL_SERVER_CONNECTIONS), and not in one person's own."
)
_NO_CHAT = (
    f"The request names no chat in {CHAT_HEADER}. In Open WebUI's TERMINAL_SERVER_CONNECTIONS, set "
    'server_type to "orchestrator" and config.contexts.chat.context_id to "chat_id".'
)


class OpenWebUICall(Call):
    """Open WebUI passes on any chat id that a browser sends, so a key is always with its user."""

    refuses_unknown_parameters = False

    @property
    def user(self) -> str:
        if user := self.caller.user or self.request.headers.get(_USER_HEADER):
            return user
        raise Invalid("user_missing", _NO_USER)

    @property
    def key(self) -> str:
        if key := self.request.headers.get(CHAT_HEADER):
            return key
        raise Invalid("chat_missing", _NO_CHAT)

    @property
    def profile(self) -> str:
        """That of a new chat. Open WebUI cannot ask for one, so the token's limits choose it."""
        return next(iter(self.gateway.profiles(self.caller)), "default")

    async def open_conversation(self) -> Conversation:
        """The chat's open conversation, which this starts if there is none."""
        chat = {"user": self.user, "key": self.key}
        # One that is open keeps its profile, even if new chats get another by now.
        profile = next((c.profile for c in await self.history() if not c.ended), self.profile)
        await self.find_or_create(**chat, profile=profile, metadata={"via": "open-webui"})
        return self.conversation

    async def history(self) -> list[ConversationInfo]:
        """The chat's last two conversations, newest first. A chat outlives one that was ended."""
        page = await self.gateway.conversations(
            self.caller, own_application=True, user=self.user, key=self.key, limit=2
        )
        return page.conversations

    async def latest_conversation(self) -> Conversation:
        """For a request that only reads. It starts nothing, and what it finds may have ended."""
        if not (history := await self.history()):
            raise NotFound("conversation_not_found", "This chat has no files and no cells yet.")
        return await self.find(history[0].id)

    def error_body(self, refusal: Refusal) -> bytes:
        detail = spell_out_surrogates(refusal.message)
        return json.dumps({"code": refusal.code, "detail": detail}).encode()

    def no_such_route(self) -> Refusal:
        message = (
            "kernelgateway has no terminal, and no search. Files can be uploaded, viewed and "
            "downloaded here. To change or delete one, ask the model."
        )
        return NotFound("route_not_found", message)


def always(reply: object) -> Callable[[OpenWebUICall], Awaitable[object]]:
    """An endpoint with a fixed reply."""

    async def endpoint(call: OpenWebUICall) -> object:
        return reply

    return endpoint
