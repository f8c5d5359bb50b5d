"""What a model is told about its sandbox. Every figure and name comes from the gateway."""

from collections.abc import Iterator, Sequence

from kernelgateway.client.replies import ProfileInfo
from kernelgateway.errors import Forbidden
from kernelgateway.results import Input

_LISTED_INPUTS = 50


def describe_tool(profile: ProfileInfo, inputs: Sequence[Input]) -> str:
    if profile.operations_only:
        message = f"The profile {profile.name!r} runs no code, only fixed operations."
        raise Forbidden("operations_only", message)
    return "\n".join(_lines(profile, inputs))


def _lines(profile: ProfileInfo, inputs: Sequence[Input]) -> Iterator[str]:
    limits = profile.limits
    yield (
        f"Run Python {profile.python} as one cell of a sandboxed notebook. Variables and imports "
        "stay from call to call, unless a result says that they are lost. You get what the cell "
        "prints, its last expression, and the PNG or JPEG pictures that it displays."
    )
    yield (
        "Uploaded files are in /inputs, which is read-only: open them by their full path. Write "
        "files for the user in /outputs, the working folder. /tmp is scratch space."
    )
    if inputs:
        listed = [f"{file.path!r} ({_size(file.size)})" for file in inputs[:_LISTED_INPUTS]]
        more = len(inputs) - len(listed)
        yield f"The inputs are: {', '.join(listed)}{f', and {more} more' if more else ''}."
    yield (
        f"A cell may take {limits['wall_seconds']:g} s, and {limits['cpu_seconds']:g} s of CPU "
        f"time. Memory is {_size(limits['memory_bytes'])}. Printed output is cut at "
        f"{_size(limits['stdout_bytes'])}, and displays at {limits['displays']}. /outputs may hold "
        f"{limits['artifacts']} files of up to {_size(limits['artifact_bytes'])} each, "
        f"{_size(limits['artifacts_bytes'])} in all."
    )
    if not profile.allow_processes:
        yield "There is no shell, and no process can be started."
    elif not profile.allow_shell:
        yield "Processes can be started, but there is no shell."
    if profile.signatures:
        yield "There is no network, except through these (pass a tool's arguments by name):"
        yield from (f"- {signature}" for signature in profile.signatures)
    else:
        yield "There is no network."
    packages = ", ".join(f"{name} {version}" for name, version in sorted(profile.packages.items()))
    yield f"Nothing can be installed. Beside the standard library, there are: {packages}."


def _size(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size >> shift:
            return f"{size / (1 << shift):.4g} {unit}"
    return f"{size} bytes"
