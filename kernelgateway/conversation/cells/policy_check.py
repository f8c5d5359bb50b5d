"""The policy's verdict on a cell, together with the uploaded modules that it imports."""

import re
from dataclasses import replace

from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.events import Finding
from kernelgateway.files.names import HOME_INPUTS
from kernelgateway.policy.cell import check_cell
from kernelgateway.policy.verdict import MAX_FINDINGS, Verdict, too_complex
from kernelgateway.results import CellError

_OPERATIONS_ONLY = "This profile runs no code. Use describe, total, duplicates, filter or convert."
_SEVERITY = ("run", "approve", "deny")


async def check_against_policy(workspace: Workspace, code: str) -> Verdict:
    services, profile, tenant = workspace.services, workspace.profile, workspace.owner.tenant
    if profile.operations_only:
        found = Finding(rule="operations_only", action="deny", line=None, message=_OPERATIONS_ONLY)
        error = CellError(name="PolicyDenied", message=_OPERATIONS_ONLY)
        return Verdict("deny", code, [found], [], error)
    image = await services.pool.image(workspace.profile_name)
    verdict = await check_cell(code, profile, image, services.checks, tenant)
    unchecked = {name: sha256 for name, sha256 in workspace.inputs.items() if name.endswith(".py")}
    importers = [code]
    while importers and unchecked and verdict.action in ("run", "approve"):
        for name in _imported(importers.pop(), list(unchecked)):
            source = b""
            async for chunk in services.record.blobs.chunks(unchecked.pop(name)):
                source += chunk if len(source) <= profile.limits.code_bytes else b""
            importers.append(text := source.decode("utf-8-sig", "replace"))
            if len(source) > profile.limits.code_bytes:
                own = too_complex(text, profile, image)
            else:
                own = await check_cell(text, profile, image, services.checks, tenant)
            verdict = _with_module(verdict, own, name)
    return verdict


def _imported(code: str, names: list[str]) -> list[str]:
    """The uploads whose module or package is named in a line that imports."""
    lines = " ".join(line for line in code.replace("\\\n", " ").splitlines() if "import" in line)
    words = set(re.findall(r"\w+", lines))
    # The working folder shows the inputs in `HOME_INPUTS` too, so those have two import paths.
    return [
        name
        for name in names
        if any(
            path.removesuffix(".py").partition("/")[0] in words
            for path in (name, name.removeprefix(HOME_INPUTS))
        )
    ]


def _with_module(verdict: Verdict, own: Verdict, name: str) -> Verdict:
    if own.action == "syntax_error":  # the import will say so
        return verdict
    said = f"The cell imports /inputs/{name}."
    added = [
        found.model_copy(update={"line": None, "message": f"{said} {found.message}"})
        for found in own.findings
        if found.rule != "every_cell"
    ]
    findings = sorted([*verdict.findings, *added], key=lambda found: found.action == "flag")
    error = own.error and CellError(name=own.error.name, message=f"{said} {own.error.message}")
    return replace(
        verdict,
        action=max(verdict.action, own.action, key=_SEVERITY.index),
        findings=findings[:MAX_FINDINGS],
        error=verdict.error or error,
    )
