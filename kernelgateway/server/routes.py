"""Every REST route and who may call it. Enforcement, OpenAPI and the manual follow this table."""

from collections import defaultdict

from tornado.routing import URLSpec

from kernelgateway.access.tokens import Role
from kernelgateway.conversation.workspace.previews import Preview
from kernelgateway.policy.operations import Operation
from kernelgateway.reply_models import ApprovalOutcome, ArtifactList, ConversationState, InputList
from kernelgateway.results import CellResult, CheckedMessage, Input
from kernelgateway.server import models
from kernelgateway.server.access import AGENT, ANY_TOKEN, Rights
from kernelgateway.server.endpoints import (
    cells,
    conversations,
    figures,
    files,
    looks,
    record,
    service,
)
from kernelgateway.server.rest import Route

_REVIEWER = Rights((Role.reviewer,))
_APPROVER = Rights((Role.approver,))
_ADMIN = Rights((Role.admin,))
_ADMIN_OR_OPERATOR = Rights((Role.admin, Role.operator))
_AGENT_OR_REVIEWER = Rights((Role.agent, Role.reviewer))
_AGENT_OR_ADMIN = Rights((Role.agent, Role.admin), starter=True)
_ALL_BUT_APPROVER = Rights((Role.agent, Role.reviewer, Role.admin))

_ALL = "/v1/conversations"
_ONE = "/v1/conversations/{id}"

# fmt: off
ROUTES = (
    Route("GET", "/healthz", None, service.readiness, models.Done),
    Route("GET", "/readyz", None, service.own_readiness, models.Done),
    Route("GET", "/livez", None, service.liveness, models.Done),
    Route("GET", "/openapi.json", None, service.openapi, "application/json"),
    Route("GET", "/metrics", _ADMIN_OR_OPERATOR, service.metrics,
          "text/plain; version=0.0.4; charset=utf-8"),
    Route("GET", "/v1/ps", _ADMIN_OR_OPERATOR, figures.list_activities, figures.ActivityList,
          query=figures.FiguresQuery),
    Route("GET", "/v1/usage", _ADMIN_OR_OPERATOR, figures.report_usage, figures.UsageReport,
          query=figures.UsageQuery),
    Route("GET", "/v1/signing-key", ANY_TOKEN, service.signing_key, "application/x-pem-file"),
    Route("GET", "/v1/profiles/{name}", ANY_TOKEN, service.get_profile, models.ProfileInfo),

    Route("POST", _ALL, _AGENT_OR_REVIEWER, conversations.create_conversation,
          ConversationState, 201, body=models.ConversationRequest, may_find=True),
    Route("GET", _ALL, _ALL_BUT_APPROVER, conversations.list_conversations,
          models.ConversationList, query=models.ListQuery),
    Route("GET", _ONE, _ALL_BUT_APPROVER, conversations.get_conversation, ConversationState),
    Route("DELETE", _ONE, _AGENT_OR_ADMIN, conversations.end_conversation, None, 204),
    Route("POST", f"{_ONE}/fork", _AGENT_OR_REVIEWER, conversations.fork_conversation,
          models.Fork, 201, body=models.ForkRequest),

    Route("PUT", f"{_ONE}/inputs/{{name}}", AGENT, files.add_input, Input, 201,
          handler=files.Upload),
    Route("GET", f"{_ONE}/inputs", _AGENT_OR_REVIEWER, files.list_inputs, InputList),
    Route("GET", f"{_ONE}/artifacts", _AGENT_OR_REVIEWER, files.list_artifacts,
          ArtifactList),
    Route("GET", f"{_ONE}/artifacts/{{name}}", _AGENT_OR_REVIEWER, files.download_artifact,
          "*/*", query=models.DownloadQuery),

    Route("GET", f"{_ONE}/tool", AGENT, service.get_tool, models.ToolDescription),
    Route("POST", f"{_ONE}/cells", AGENT, cells.run_cell, CellResult,
          body=models.CellRequest, runs_cell=True),
    Route("POST", f"{_ONE}/operations", AGENT, cells.run_operation, CellResult,
          body=Operation, runs_cell=True),
    Route("POST", f"{_ONE}/messages", AGENT, cells.add_message, CheckedMessage,
          body=models.MessageRequest),
    Route("GET", f"{_ONE}/cells/{{cell}}", _AGENT_OR_REVIEWER, cells.get_cell, CellResult,
          query=models.ResultQuery),
    Route("POST", f"{_ONE}/interrupt", _AGENT_OR_ADMIN, cells.interrupt, models.Done,
          query=models.InterruptQuery),
    Route("POST", f"{_ONE}/restart", AGENT, cells.restart, models.Done),

    Route("GET", "/v1/approvals", _APPROVER, cells.list_approvals, models.ApprovalList),
    Route("GET", f"{_ONE}/cells/{{cell}}/approval", _APPROVER, cells.get_approval,
          ApprovalOutcome),
    Route("POST", f"{_ONE}/cells/{{cell}}/approval", _APPROVER, cells.decide_approval,
          models.Done, body=models.ApprovalRequest),

    Route("GET", f"{_ONE}/notebook", _REVIEWER, record.get_notebook, record.NOTEBOOK_TYPE),
    Route("GET", f"{_ONE}/bundle", _REVIEWER, record.get_bundle, record.BUNDLE_TYPE),
    Route("GET", f"{_ONE}/damage", _REVIEWER, looks.check_files, models.DamageList),
    Route("GET", f"{_ONE}/files/{{name}}", _REVIEWER, looks.look_at_file, "*/*",
          query=models.DownloadQuery),
    Route("GET", f"{_ONE}/previews/{{name}}", _REVIEWER, looks.preview_table, Preview,
          query=models.PreviewQuery),
    Route("GET", f"{_ONE}/reads", _REVIEWER, record.list_reads, models.ReadList),
    Route("DELETE", f"{_ONE}/record", _ADMIN, record.purge_record, None, 204),
)
# fmt: on


def rules() -> list[URLSpec]:
    """One rule for each path. tornado tries them in turn, so those that run cells come first."""
    paths: dict[str, dict[str, Route]] = defaultdict(dict)
    for route in sorted(ROUTES, key=lambda route: not route.runs_cell):
        paths[route.pattern][route.method] = route
        if route.rights is None:  # load balancers probe with HEAD
            paths[route.pattern]["HEAD"] = route
    return [
        URLSpec(pattern, next(iter(routes.values())).handler, {"routes": routes})
        for pattern, routes in paths.items()
    ]
