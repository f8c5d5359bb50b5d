"""The API of E2B's code-interpreter SDKs, as a front end on conversations.

What E2B calls a sandbox is a conversation here, and has the same id.
"""

from tornado.routing import URLSpec

from kernelgateway.server.e2b import contents, execute, files, sandboxes
from kernelgateway.server.e2b.handler import Health, NotOffered

_OTHER_SERVICES = "sandboxes|templates|snapshots|volumes|secrets|contexts|envs"


def routes() -> list[URLSpec]:
    table = {
        "/execute": execute.Execute,
        "/files": contents.Contents,
        "/filesystem.Filesystem/ListDir": files.ListDir,
        "/filesystem.Filesystem/Stat": files.Stat,
        "/health": Health,
        "/sandboxes": sandboxes.AllSandboxes,
        "/sandboxes/{id}": sandboxes.OneSandbox,
        "/sandboxes/{id}/connect": sandboxes.Connect,
        "/sandboxes/{id}/timeout": sandboxes.Timeout,
    }
    offered = [
        # Releases of the SDKs differ in which paths begin with /v2.
        URLSpec(f"(?:/v2)?{path.format(id='([^/]+)')}", handler, {"route_name": path})
        for path, handler in table.items()
    ]
    others = rf"(?:/v\d)?/(?:{_OTHER_SERVICES}|process\.Process|filesystem\.Filesystem)(?:/.*)?"
    return [*offered, URLSpec(others, NotOffered)]
