"""Open WebUI's protocol for a terminal server, as a front end on conversations. It has no shell.

Open WebUI holds one token, and names the user and the chat in each request. One user's chat is one
conversation. The model's tools are whatever /openapi.json lists.
"""

from tornado.routing import URLSpec

from kernelgateway.server.open_webui import files, tools
from kernelgateway.server.open_webui.handler import Fixed, NotOffered, Polled


def routes() -> list[URLSpec]:
    def route(path: str, handler: type, **more: object) -> URLSpec:
        return URLSpec(f"/open-webui{path}", handler, {"route_name": f"/open-webui{path}", **more})

    return [
        route("/run_command", tools.RunCell),
        route("/get_result", tools.GetResult),
        route("/display_file", tools.DisplayFile),
        route("/openapi.json", tools.OpenApi),
        route("/system", tools.SystemPrompt),
        route("/files/cwd", files.StartFolder),
        route("/files/list", files.Listing),
        route("/files/upload", files.Upload),
        route("/files/view", files.View),
        route("/files/read", files.Text),
        route("/files/archive", files.Archive),
        route("/api/config", Fixed, reply={"features": {"system": True, "terminal": False}}),
        # An answer here makes Open WebUI's form offer a context for each chat.
        route("/api/v1/policies", Fixed, reply=[]),
        route("/skills", Fixed, reply=[]),
        route("/ports", Polled, reply={"ports": []}),
        route("/execute", Polled, reply=[]),
        route("/.*", NotOffered),
    ]
