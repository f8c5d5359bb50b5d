"""Jupyter's HTTP routes. Each takes its rights from the REST route that does the same."""

from collections.abc import Mapping
from typing import ClassVar

from pydantic import BaseModel

from kernelgateway import __version__
from kernelgateway.conversation.conversation import Conversation
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.record.answers import LARGEST_PAGE
from kernelgateway.server import claims
from kernelgateway.server.access import ANY_TOKEN, Rights
from kernelgateway.server.handler import BaseHandler
from kernelgateway.server.jupyter.kernels import DEFAULT_SPEC, Kernels
from kernelgateway.server.jupyter.messages import Json
from kernelgateway.server.parsing import parse_body
from kernelgateway.server.routes import ROUTES

_REST_RIGHTS = {(route.method, route.path): route.rights for route in ROUTES}


def like(method: str, path: str) -> Rights | None:
    return _REST_RIGHTS[method, f"/v1/conversations{path}"]


class Start(BaseModel):
    """Clients also send `env` and `path`. Nothing of the client's reaches a sandbox."""

    name: str | None = None
    key: str | None = None
    user: str | None = None


class JupyterHandler(BaseHandler):
    token_in_query = True
    rights_by_method: ClassVar[Mapping[str, Rights | None]] = {}

    def initialize(self, kernels: Kernels) -> None:
        self.kernels = kernels

    def choose_route(self) -> None:
        self.rights = self.rights_by_method.get(self.request.method or "", ANY_TOKEN)

    async def reply_model(self, conversation: Conversation) -> None:
        info = await conversation.info()
        await self.reply_json(self.kernels.model(info.id, info.profile, info.created, conversation))

    def profiles(self) -> dict[str, str]:
        """Each kernelspec's profile."""
        names = self.gateway.profiles(self.caller)
        default = {DEFAULT_SPEC: "default"} if "default" in names else {}
        return default | {name: name for name in names}

    def profile_of(self, spec: str) -> str:
        if spec not in (profiles := self.profiles()):
            message = f"There is no such kernelspec. They are: {', '.join(profiles)}."
            raise NotFound("kernelspec_not_found", message)
        return profiles[spec]


class Version(JupyterHandler):
    """As in Jupyter it needs no token, and clients poll it to see that the server is up."""

    rights_by_method: ClassVar = {"GET": None}

    async def get(self) -> None:
        self.gateway  # noqa: B018 (it refuses until the gateway has started)
        await self.reply_json({"version": __version__})


class Specs(JupyterHandler):
    async def get(self, name: str | None = None) -> None:
        if name is None:
            specs = {spec: self._spec(spec) for spec in self.profiles()}
            await self.reply_json({"default": next(iter(specs), None), "kernelspecs": specs})
        else:
            await self.reply_json(self._spec(name))

    def _spec(self, name: str) -> Json:
        profile = self.profile_of(name)
        label = "sandbox" if name == DEFAULT_SPEC else f"{name} sandbox"
        spec = {
            "argv": [],
            "env": {},
            "display_name": f"Python 3 ({label})",
            "language": "python",
            "interrupt_mode": "message",
            "metadata": {"debugger": False, "kernelgateway": {"profile": profile}},
        }
        return {"name": name, "spec": spec, "resources": {}}


class AllKernels(JupyterHandler):
    rights_by_method: ClassVar = {"GET": like("GET", ""), "POST": like("POST", "")}

    async def get(self) -> None:
        infos, cursor = [], None
        while True:
            page = await self.gateway.conversations(
                self.caller, status="open", limit=LARGEST_PAGE, cursor=cursor
            )
            infos += page.conversations
            if (cursor := page.next) is None:
                break
        await self.reply_json(self.kernels.models(infos))

    async def post(self) -> None:
        asked = parse_body(Start, self.body)
        # Most clients can add a header, but not a field.
        key, user = claims.in_headers(self.request.headers.get_list)
        if len({key, asked.key} - {None}) > 1 or len({user, asked.user} - {None}) > 1:
            raise Invalid("invalid_request", "The body and a header differ on the key or the user.")
        conversation, _ = await self.find_or_create(
            key=key or asked.key,
            user=user or asked.user,
            profile=self.profile_of(asked.name) if asked.name else None,
        )
        self.set_status(201)  # also for one that was found, since some clients take nothing else
        self.set_header("Location", f"/api/kernels/{conversation.id}")
        await self.kernels.open(conversation)
        await self.reply_model(conversation)


class OneKernel(JupyterHandler):
    rights_by_method: ClassVar = {"GET": like("GET", "/{id}"), "DELETE": like("DELETE", "/{id}")}

    async def get(self, id: str) -> None:
        await self.reply_model(await self.find_open(id))

    async def delete(self, id: str) -> None:
        conversation = await self.find(id)
        key, _ = claims.in_headers(self.request.headers.get_list)
        # Clients delete their kernel when they close. One that names the key means to come back.
        if key is None or key != conversation.key:
            await conversation.end(self.caller)
            if kernel := self.kernels.get(conversation):
                kernel.close_if_ended(conversation)
        self.set_status(204)


class Interrupt(JupyterHandler):
    rights_by_method: ClassVar = {"POST": like("POST", "/{id}/interrupt")}

    async def post(self, id: str) -> None:
        conversation = await self.find_open(id)
        await (await self.kernels.open(conversation)).interrupt(conversation)
        self.set_status(204)


class Restart(JupyterHandler):
    rights_by_method: ClassVar = {"POST": like("POST", "/{id}/restart")}

    async def post(self, id: str) -> None:
        conversation = await self.find_open(id)
        kernel = await self.kernels.open(conversation)
        await kernel.restart(conversation, self.caller)
        await self.reply_model(conversation)
