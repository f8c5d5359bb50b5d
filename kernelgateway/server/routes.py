"""Every route and who may call it. Enforcement, OpenAPI and the manual follow these tables."""

from tornado.routing import URLSpec

from kernelgateway.access.tokens import Role
from kernelgateway.server.access import AGENT, ANY_TOKEN, Rights
from kernelgateway.server.call import Route, rules
from kernelgateway.server.e2b import execute, sandboxes
from kernelgateway.server.e2b import files as e2b_files
from kernelgateway.server.e2b.call import E2BCall
from kernelgateway.server.endpoints import cells, conversations, figures, files, record, service
from kernelgateway.server.jupyter import endpoints as jupyter
from kernelgateway.server.open_webui import files as panel
from kernelgateway.server.open_webui import tools
from kernelgateway.server.open_webui.call import OpenWebUICall, always

_ONLY_AGENT = Rights((Role.agent,))
_REVIEWER = Rights((Role.reviewer,))
_APPROVER = Rights((Role.approver,))
_ADMIN = Rights((Role.admin,))
_ADMIN_OR_OPERATOR = Rights((Role.admin, Role.operator))
_AGENT_OR_REVIEWER = Rights((Role.agent, Role.reviewer))
_AGENT_OR_ADMIN = Rights((Role.agent, Role.admin), starter=True)
_ALL_BUT_APPROVER = Rights((Role.agent, Role.reviewer, Role.admin))

_ALL = "/v1/conversations"
_ONE = "/v1/conversations/{id}"
_PROMETHEUS_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# fmt: off
ROUTES = (
    Route("GET", "/healthz", None, service.readiness),
    Route("GET", "/readyz", None, service.own_readiness),
    Route("GET", "/livez", None, service.liveness),
    Route("GET", "/openapi.json", None, service.openapi, 200, "application/json"),
    Route("GET", "/metrics", _ADMIN_OR_OPERATOR, service.metrics, 200, _PROMETHEUS_TYPE),
    Route("GET", "/v1/ps", _ADMIN_OR_OPERATOR, figures.list_activities),
    Route("GET", "/v1/usage", _ADMIN_OR_OPERATOR, figures.report_usage),
    Route("GET", "/v1/signing-key", ANY_TOKEN, service.signing_key, 200, "application/x-pem-file"),
    Route("GET", "/v1/profiles/{name}", ANY_TOKEN, service.get_profile),

    Route("POST", _ALL, _AGENT_OR_REVIEWER, conversations.create_conversation, 201, may_find=True),
    Route("GET", _ALL, _ALL_BUT_APPROVER, conversations.list_conversations),
    Route("GET", _ONE, _ALL_BUT_APPROVER, conversations.get_conversation),
    Route("DELETE", _ONE, _AGENT_OR_ADMIN, conversations.end_conversation, 204),
    Route("POST", _ONE + "/fork", _AGENT_OR_REVIEWER, conversations.fork_conversation, 201),

    Route("PUT", _ONE + "/inputs/{name}", AGENT, files.add_input, 201),
    Route("GET", _ONE + "/inputs", _AGENT_OR_REVIEWER, files.list_inputs),
    Route("GET", _ONE + "/artifacts", _AGENT_OR_REVIEWER, files.list_artifacts),
    Route("GET", _ONE + "/artifacts/{name}", _AGENT_OR_REVIEWER, files.download_artifact,
          200, "*/*"),

    Route("GET", _ONE + "/tool", AGENT, service.get_tool),
    Route("POST", _ONE + "/cells", AGENT, cells.run_cell, runs_cell=True),
    Route("POST", _ONE + "/operations", AGENT, cells.run_operation, runs_cell=True),
    Route("POST", _ONE + "/messages", AGENT, cells.add_message),
    Route("GET", _ONE + "/cells/{cell}", _AGENT_OR_REVIEWER, cells.get_cell),
    Route("POST", _ONE + "/interrupt", _AGENT_OR_ADMIN, cells.interrupt),
    Route("POST", _ONE + "/restart", AGENT, cells.restart),

    Route("GET", "/v1/approvals", _APPROVER, cells.list_approvals),
    Route("GET", _ONE + "/cells/{cell}/approval", _APPROVER, cells.get_approval),
    Route("POST", _ONE + "/cells/{cell}/approval", _APPROVER, cells.decide_approval),

    Route("GET", _ONE + "/notebook", _REVIEWER, record.get_notebook, 200, record.NOTEBOOK_TYPE),
    Route("GET", _ONE + "/bundle", _REVIEWER, record.get_bundle, 200, record.BUNDLE_TYPE),
    Route("GET", _ONE + "/damage", _REVIEWER, files.check_files),
    Route("GET", _ONE + "/files/{name}", _REVIEWER, files.look_at_file, 200, "*/*"),
    Route("GET", _ONE + "/previews/{name}", _REVIEWER, files.preview_table),
    Route("GET", _ONE + "/reads", _REVIEWER, record.list_reads),
    Route("DELETE", _ONE + "/record", _ADMIN, record.purge_record, 204),
)
# fmt: on

# A route of another protocol has the rights of the REST route that does the same.
JUPYTER_ROUTES = (
    Route("GET", "/api", None, jupyter.version),
    Route("GET", "/api/kernelspecs", ANY_TOKEN, jupyter.list_specs),
    Route("GET", "/api/kernelspecs/{spec}", ANY_TOKEN, jupyter.get_spec),
    Route("POST", "/api/kernels", _AGENT_OR_REVIEWER, jupyter.start, 201),
    Route("GET", "/api/kernels", _ALL_BUT_APPROVER, jupyter.list_kernels),
    Route("GET", "/api/kernels/{id}", _ALL_BUT_APPROVER, jupyter.get_kernel),
    Route("DELETE", "/api/kernels/{id}", _AGENT_OR_ADMIN, jupyter.delete, 204),
    Route("POST", "/api/kernels/{id}/interrupt", _AGENT_OR_ADMIN, jupyter.interrupt, 204),
    Route("POST", "/api/kernels/{id}/restart", AGENT, jupyter.restart),
    Route("GET", "/api/kernels/{id}/channels", AGENT, jupyter.open_channels),
)

E2B_ROUTES = (
    Route("POST", "/sandboxes", _AGENT_OR_REVIEWER, sandboxes.create, 201),
    Route("GET", "/sandboxes", _ALL_BUT_APPROVER, sandboxes.list_all),
    Route("GET", "/sandboxes/{id}", _ALL_BUT_APPROVER, sandboxes.describe),
    Route("DELETE", "/sandboxes/{id}", _AGENT_OR_ADMIN, sandboxes.kill, 204),
    Route("POST", "/sandboxes/{id}/connect", AGENT, sandboxes.connect),
    Route("POST", "/sandboxes/{id}/timeout", AGENT, sandboxes.set_timeout, 204),
    Route("GET", "/health", AGENT, sandboxes.health, 204),
    Route("POST", "/execute", AGENT, execute.run_code, runs_cell=True),
    Route("POST", "/files", AGENT, e2b_files.write),
    Route("GET", "/files", AGENT, e2b_files.read),
    Route("POST", "/filesystem.Filesystem/ListDir", AGENT, e2b_files.list_folder),
    Route("POST", "/filesystem.Filesystem/Stat", AGENT, e2b_files.describe),
)
_E2B_SERVICES = "sandboxes|templates|snapshots|volumes|secrets|contexts|envs"
_REST_OF_E2B = rf"(?:/v\d)?/(?:{_E2B_SERVICES}|process\.Process|filesystem\.Filesystem)(?:/.*)?"

_FEATURES = {"system": True, "terminal": False}
OPEN_WEBUI_ROUTES = (
    # It is the same for everyone. Open WebUI sends no token here if each person has their own.
    Route("GET", "/open-webui/openapi.json", None, tools.openapi),
    Route("GET", "/open-webui/system", _ONLY_AGENT, tools.system_prompt),
    Route("POST", "/open-webui/run_command", _ONLY_AGENT, tools.run_command, runs_cell=True),
    Route("POST", "/open-webui/get_result", _ONLY_AGENT, tools.get_result),
    Route("POST", "/open-webui/display_file", _ONLY_AGENT, tools.display_file),
    # With a `home` too, Open WebUI would give the model any AGENTS.md that a cell wrote there.
    Route("GET", "/open-webui/files/cwd", _ONLY_AGENT, always({"cwd": "/"})),
    # The panel tells which folder is open, which changes nothing for a cell.
    Route("POST", "/open-webui/files/cwd", _ONLY_AGENT, always({"cwd": "/"})),
    Route("GET", "/open-webui/files/list", _ONLY_AGENT, panel.list_folder),
    Route("POST", "/open-webui/files/upload", _ONLY_AGENT, panel.upload),
    Route("GET", "/open-webui/files/view", _ONLY_AGENT, panel.view),
    Route("GET", "/open-webui/files/read", _ONLY_AGENT, panel.read_text),
    Route("POST", "/open-webui/files/archive", _ONLY_AGENT, panel.send_archive),
    Route("GET", "/open-webui/api/config", _ONLY_AGENT, always({"features": _FEATURES})),
    # An answer here makes Open WebUI's form offer a context for each chat.
    Route("GET", "/open-webui/api/v1/policies", _ONLY_AGENT, always([])),
    Route("GET", "/open-webui/skills", _ONLY_AGENT, always([])),
    # An open panel asks every few seconds. A route without a token does not fill the log.
    Route("GET", "/open-webui/ports", None, always({"ports": []})),
    Route("GET", "/open-webui/execute", None, always([])),
)


def all_rules() -> list[URLSpec]:
    return [
        *rules(ROUTES),
        *rules(JUPYTER_ROUTES, "{}/?"),
        *rules(E2B_ROUTES, "(?:/v2)?{}"),  # releases of the SDKs differ in which paths have /v2
        URLSpec(_REST_OF_E2B, E2BCall),
        *rules(OPEN_WEBUI_ROUTES),
        URLSpec("/open-webui/.*", OpenWebUICall),
    ]
