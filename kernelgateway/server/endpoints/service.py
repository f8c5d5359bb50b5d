"""Routes about the gateway itself."""

import asyncio
from typing import Any, Literal

from prometheus_client import generate_latest
from pydantic import BaseModel, Field

from kernelgateway.errors import NotFound, Unavailable
from kernelgateway.reply_models import ProfileFacts
from kernelgateway.results import Input
from kernelgateway.server.call import Call
from kernelgateway.server.forwarding import GATEWAY_HEADER
from kernelgateway.settings.broker import Argument
from kernelgateway.wording.description import TOOL_NAME, describe_tool, tool_parameters


class Done(BaseModel):
    status: Literal["ok"] = "ok"


class ToolDescription(BaseModel):
    """A tool to give to a model. Its arguments are the body of a request that runs a cell."""

    name: str
    description: str = Field(description="The real packages, limits, paths, tools and inputs.")
    parameters: dict[str, Any] = Field(description="A JSON Schema.")


class ToolInfo(BaseModel):
    name: str
    description: str
    arguments: dict[str, Argument]


class EgressInfo(BaseModel):
    url: str = Field(description="A prefix.")
    methods: list[str]


class ProfileInfo(ProfileFacts):
    tools: list[ToolInfo]
    egress: list[EgressInfo]
    tool: ToolDescription | None = Field(
        None, description="Without any inputs. Null if the profile runs only fixed operations."
    )


async def readiness(call: Call) -> Done:
    """Answers 200 while conversations can start, and 503 otherwise."""
    await own_readiness(call)
    if problem := call.gateway.storage_problem:
        raise problem
    return Done()


async def own_readiness(call: Call) -> Done:
    """As /healthz, but whatever the state of the stores. For a load balancer."""
    if call.gateway.problem:
        # The cause may name paths and hosts, and this route needs no token.
        stopping = call.gateway.stopping
        cause = call.gateway.problem if stopping else "Sandboxes fail to start. The log says why."
        raise Unavailable("shutting_down" if stopping else "not_ready", cause)
    return Done()


async def liveness(call: Call) -> Done:
    """Answers 200 while the process serves requests."""
    if meant := call.request.headers.get(GATEWAY_HEADER):  # another gateway is about to forward
        replica = call.gateway.replica
        if replica is None or meant != replica.id:
            raise NotFound("other_gateway", "Another gateway has this address now.")
    return Done()


async def openapi(call: Call) -> bytes:
    """The OpenAPI document."""
    document: bytes = await asyncio.to_thread(call.settings["openapi"])
    return document


async def metrics(call: Call) -> bytes:
    """Metrics for Prometheus."""
    return await asyncio.to_thread(generate_latest)


async def signing_key(call: Call) -> bytes:
    """The public key that verifies this gateway's notebooks."""
    return call.gateway.public_key_pem


async def get_profile(call: Call, name: str) -> ProfileInfo:
    """A profile's limits, packages, tools and allowed URLs."""
    gateway, caller = call.gateway, call.caller
    if name not in (names := gateway.profiles(caller)):
        known = ", ".join(names)
        raise NotFound("profile_not_found", f"There is no such profile. The profiles are: {known}.")
    profile, image = gateway.settings.profiles[name], await gateway.image(name)
    calls = profile.egress.model_dump(exclude={"allow", "ca_file"})
    info = ProfileInfo(
        name=name,
        limits=profile.limits.model_dump() | {f"egress_{key}": calls[key] for key in calls},
        python=image.python,
        packages=image.packages,
        tools=[
            ToolInfo(name=named, description=tool.description, arguments=tool.arguments)
            for named, tool in profile.tools.items()
        ],
        egress=[EgressInfo(url=r.url, methods=list(r.methods)) for r in profile.egress.allow],
        signatures=gateway.tool_signatures(name) if caller.may_call else [],
        operations_only=profile.operations_only,
        allow_processes=profile.allow_processes,
        allow_shell=profile.allow_shell,
        shared=list(await gateway.shared_files(name)),
        instructions=profile.instructions,
        recover_variables=profile.recover_variables,
    )
    info.tool = None if info.operations_only else _tool(info, [])
    return info


async def get_tool(call: Call) -> ToolDescription:
    """The tool that runs a cell, as a model should be told of it, with the inputs as of now."""
    conversation = call.conversation
    return _tool(await get_profile(call, conversation.profile_name), conversation.inputs())


def _tool(profile: ProfileInfo, inputs: list[Input]) -> ToolDescription:
    description = describe_tool(profile, inputs)
    return ToolDescription(name=TOOL_NAME, description=description, parameters=tool_parameters())
