"""What a result or a refusal looks like in the kernel protocol. No I/O."""

from kernelgateway import __version__
from kernelgateway.errors import Refusal
from kernelgateway.events import Finding
from kernelgateway.outputs.result import error_of, remarks_on, traceback_of
from kernelgateway.results import CellError, CellResult, Notice
from kernelgateway.server.jupyter.fitting import Fitter
from kernelgateway.server.jupyter.messages import PROTOCOL, Debug, Json

_NAME_CHARACTERS = 256


def kernel_info(python: str) -> Json:
    return {
        "status": "ok",
        "protocol_version": PROTOCOL,
        "implementation": "kernelgateway",
        "implementation_version": __version__,
        "language_info": {
            "name": "python",
            "version": python,
            "mimetype": "text/x-python",
            "file_extension": ".py",
            "pygments_lexer": "ipython3",
            "codemirror_mode": {"name": "ipython", "version": 3},
            "nbconvert_exporter": "python",
        },
        "banner": f"Python {python} in a kernelgateway sandbox. Every cell is recorded.",
        "help_links": [],
        "debugger": False,
        "supported_features": [],
    }


def failure(name: str, message: str) -> Json:
    # Most clients show the traceback alone.
    return {"ename": name, "evalue": message, "traceback": [f"{name}: {message}"]}


def refusal(refused: Refusal) -> Json:
    return failure(refused.code.title().replace("_", ""), refused.message)


def unsupported(what: str) -> Json:
    return failure("NotSupported", f"This gateway does not accept {what}.")


def expressions(names: Json | None) -> Json:
    refused = {"status": "error", **unsupported("user_expressions: send them as a cell")}
    return {name[:_NAME_CHARACTERS]: refused for name in names or {}}


def debugging(request: Debug) -> Json:
    refused = unsupported("debugging")
    answer = {"type": "response", "seq": 0, "request_seq": request.seq, "command": request.command}
    return {"status": "error", **refused, **answer, "success": False, "message": refused["evalue"]}


def waiting(findings: list[Finding]) -> str:
    reasons = " ".join(finding.message for finding in findings if finding.action == "approve")
    return (
        f"This cell waits for an approver. {reasons}\n"
        "Once it is approved, it runs and its output appears here. Interrupt to withdraw it.\n"
    )


def ending(result: CellResult, conversation: str, fitter: Fitter) -> tuple[Json | None, str, Json]:
    """A cell's `error`, or else the text for stderr; and the reply's metadata.

    Agent clients drop all output when there is an error, so then it carries the notices too.
    """
    error = None if result.status == "ok" else _error(result, fitter)
    notices = list(result.notices)
    if fitter.left_out:
        message = (
            f"Too large for a message of 1 MiB: {', '.join(sorted(fitter.left_out))}. Make it "
            f"smaller, or GET /v1/conversations/{conversation}/cells/{result.id}."
        )
        notices.append(Notice(code="frame_too_large", message=message))
    remarks = remarks_on(result.model_copy(update={"notices": notices}))
    metadata = {
        "cell": result.id,
        "status": result.status,
        "variables": result.variables,
        "notices": [notice.code for notice in notices],
    }
    if error:
        error["traceback"] += remarks
    elif remarks and not result.stderr.endswith("\n") and result.stderr:
        remarks.insert(0, "")
    stderr = "" if error else "".join(f"{remark}\n" for remark in remarks)
    return error, stderr, {"kernelgateway": metadata}


def _error(result: CellResult, fitter: Fitter) -> Json:
    whole = error_of(result)
    error = CellError(
        name=whole.name,
        message=fitter.text(whole.message, "the error"),
        traceback=fitter.text(whole.traceback, "the error"),
    )
    return failure(error.name, error.message) | {"traceback": traceback_of(result.status, error)}


def completion(reply: Json, code: str) -> Json | None:
    """None if the sandbox's reply does not have the protocol's shape."""
    matches, start, end = (reply.get(key) for key in ("matches", "cursor_start", "cursor_end"))
    if not (isinstance(matches, list) and all(isinstance(match, str) for match in matches)):
        return None
    if not (type(start) is int and type(end) is int and 0 <= start <= end <= len(code)):
        return None
    return {"matches": matches, "cursor_start": start, "cursor_end": end, "metadata": {}}


def inspection(reply: Json) -> Json | None:
    """Only plain text passes. None if the sandbox's reply does not have the protocol's shape."""
    found, data = reply.get("found"), reply.get("data")
    if not (isinstance(found, bool) and isinstance(data, dict)):
        return None
    text = data.get("text/plain")
    shown = {"text/plain": text} if isinstance(text, str) else {}
    return {"found": found and bool(shown), "data": shown, "metadata": {}}
