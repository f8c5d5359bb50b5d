"""Where E2B's SDKs put a token, and the shapes in which they show an error."""

import json
import struct
from typing import Any

from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, NotFound, Refusal, Unauthenticated
from kernelgateway.server.call import Call
from kernelgateway.wording.characters import spell_out_surrogates

Json = dict[str, Any]

# Files and commands use Connect RPC, whose errors have names instead of numbers.
_RPC_PATHS = ("/filesystem.", "/process.")
_RPC_STREAM = "application/connect+json"
_END_OF_STREAM = 2
_RPC_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    501: "unimplemented",
    502: "unavailable",
}
_ALTERNATIVES = {
    "process.Process": "shell commands, terminals or git. Run Python code instead",
    "filesystem.Filesystem": (
        "removing, renaming or watching files, or making folders. Writing a file makes its "
        "folders, and Python code can change the files that it made"
    ),
    "contexts": "code contexts. Create another sandbox instead",
}


class NotSupported(Refusal):
    status = 501

    def __init__(self, what: str) -> None:
        super().__init__("not_supported", f"kernelgateway does not support {what}.")


class Gone(Refusal):
    """The SDKs know a sandbox that has ended by this status, and by the words "was not found"."""

    status = 502

    def __init__(self) -> None:
        super().__init__("conversation_ended", "The sandbox was not found")


class E2BCall(Call):
    refuses_unknown_parameters = False

    def authorization(self) -> str:
        """A request to a sandbox brings the access token that `create` or `connect` gave."""
        headers = self.request.headers
        if token := headers.get("X-API-Key") or headers.get("X-Access-Token"):
            return f"Bearer {token}"
        if "signature" in self.request.query_arguments:
            raise NotSupported("signed URLs. Read and write files through the SDK")
        if "Authorization" not in headers:
            raise Unauthenticated("token_missing", "Set E2B_API_KEY to a token of this gateway.")
        return super().authorization()

    async def find(self, id: str) -> Conversation:
        await super().find(id)
        self.check_open()
        return self.conversation

    async def addressed(self) -> Conversation:
        """The conversation that a request to a sandbox is for."""
        if (id := self.request.headers.get("E2b-Sandbox-Id")) is None:
            raise Invalid(
                "invalid_request", "The header E2b-Sandbox-Id is missing. Update the SDK."
            )
        try:
            return await self.find(id)
        except NotFound:
            raise Gone from None

    def no_such_route(self) -> Refusal:
        path = self.request.path
        call = f"this part of E2B's API: {self.request.method} {path[:200]}"
        return NotSupported(_ALTERNATIVES.get(path.split("/")[1], call))

    def error_body(self, refusal: Refusal) -> bytes:
        status, message = refusal.status, spell_out_surrogates(refusal.message)
        if not self.request.path.startswith(_RPC_PATHS):
            # When code cannot run, the JavaScript SDK shows only the status line.
            self.set_status(status, ascii(message)[1:-1][:500].replace("<", "("))
            return json.dumps({"code": status, "message": message}).encode()
        error = {"code": _RPC_CODES.get(status, "unknown"), "message": message}
        if self.request.headers.get("Content-Type") != _RPC_STREAM:
            return json.dumps(error).encode()
        self.set_status(200)
        self.set_header("Content-Type", _RPC_STREAM)
        last = json.dumps({"error": error}).encode()
        return struct.pack(">BI", _END_OF_STREAM, len(last)) + last
