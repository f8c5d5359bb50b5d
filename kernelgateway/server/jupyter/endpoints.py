"""What Jupyter's HTTP routes do."""

from pydantic import BaseModel

from kernelgateway import __version__
from kernelgateway.errors import Invalid, NotFound
from kernelgateway.record.answers import LARGEST_PAGE
from kernelgateway.server import claims
from kernelgateway.server.jupyter.channels import Client, JupyterCall
from kernelgateway.server.jupyter.kernels import DEFAULT_SPEC, Kernels
from kernelgateway.server.jupyter.messages import Json


class Start(BaseModel):
    """Clients also send `env` and `path`. Nothing of the client's reaches a sandbox."""

    name: str | None = None
    key: str | None = None
    user: str | None = None


async def version(call: JupyterCall) -> Json:
    """Clients poll it to see that the server is up."""
    call.gateway  # noqa: B018 (it refuses until the gateway has started)
    return {"version": __version__}


async def list_specs(call: JupyterCall) -> Json:
    specs = {spec: await get_spec(call, spec) for spec in _profiles(call)}
    return {"default": next(iter(specs), None), "kernelspecs": specs}


async def get_spec(call: JupyterCall, spec: str) -> Json:
    label = "sandbox" if spec == DEFAULT_SPEC else f"{spec} sandbox"
    facts = {
        "argv": [],
        "env": {},
        "display_name": f"Python 3 ({label})",
        "language": "python",
        "interrupt_mode": "message",
        "metadata": {"debugger": False, "kernelgateway": {"profile": _profile_of(call, spec)}},
    }
    return {"name": spec, "spec": facts, "resources": {}}


async def list_kernels(call: JupyterCall) -> list[Json]:
    infos, cursor = [], None
    while True:
        page = await call.gateway.conversations(
            call.caller, status="open", limit=LARGEST_PAGE, cursor=cursor
        )
        infos += page.conversations
        if (cursor := page.next) is None:
            return _kernels(call).models(infos)


async def start(call: JupyterCall, asked: Start) -> Json:
    """The status is 201 also for one that was found, since some clients take nothing else."""
    # Most clients can add a header, but not a field.
    key, user = claims.in_headers(call.request.headers.get_list)
    if len({key, asked.key} - {None}) > 1 or len({user, asked.user} - {None}) > 1:
        raise Invalid("invalid_request", "The body and a header differ on the key or the user.")
    await call.find_or_create(
        key=key or asked.key,
        user=user or asked.user,
        profile=_profile_of(call, asked.name) if asked.name else None,
    )
    call.set_header("Location", f"/api/kernels/{call.conversation.id}")
    await _kernels(call).open(call.conversation)
    return await get_kernel(call)


async def get_kernel(call: JupyterCall) -> Json:
    return _kernels(call).model(await call.conversation.info(), call.conversation)


async def delete(call: JupyterCall) -> None:
    conversation = call.conversation
    key, _ = claims.in_headers(call.request.headers.get_list)
    # Clients delete their kernel when they close. One that names the key means to come back.
    if key is None or key != conversation.key:
        await conversation.end(call.caller)
        if kernel := _kernels(call).get(conversation):
            kernel.close_if_ended(conversation)


async def interrupt(call: JupyterCall) -> None:
    kernel = await _kernels(call).open(call.conversation)
    await kernel.interrupt(call.conversation)


async def restart(call: JupyterCall) -> Json:
    kernel = await _kernels(call).open(call.conversation)
    await kernel.restart(call.conversation, call.caller)
    return await get_kernel(call)


async def open_channels(call: Client) -> None:
    kernel = await _kernels(call).open(call.conversation)
    await call.accept(kernel.clients, kernel.receive)


def _kernels(call: JupyterCall) -> Kernels:
    kernels: Kernels = call.settings["kernels"]
    return kernels


def _profiles(call: JupyterCall) -> dict[str, str]:
    """Each kernelspec's profile."""
    names = call.gateway.profiles(call.caller)
    default = {DEFAULT_SPEC: "default"} if "default" in names else {}
    return default | {name: name for name in names}


def _profile_of(call: JupyterCall, spec: str) -> str:
    if spec not in (profiles := _profiles(call)):
        message = f"There is no such kernelspec. They are: {', '.join(profiles)}."
        raise NotFound("kernelspec_not_found", message)
    return profiles[spec]
