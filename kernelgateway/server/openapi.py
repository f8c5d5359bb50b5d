"""The OpenAPI document, made from the table of routes and the models that the handlers use."""

import json
import re
from collections import defaultdict
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from kernelgateway import __version__
from kernelgateway.server.access import ANY_TOKEN, Rights
from kernelgateway.server.call import Route
from kernelgateway.server.endpoints.cells import EVENTS_TYPE
from kernelgateway.server.parsing import NO_CONTROLS, adapter
from kernelgateway.server.refusals import ErrorReply
from kernelgateway.server.routes import ROUTES

Json = dict[str, Any]
Schemas = dict[tuple[Any, JsonSchemaMode], Json]

_JSON = "application/json"
_BYTES = {"type": "string", "format": "binary"}
_REFUSALS = {
    400: "The request is malformed.",
    401: "The token is missing, wrong or revoked.",
    403: "The token lacks the role, the Host or Origin is not allowed, or the file is withheld.",
    404: "It does not exist, or belongs to another tenant.",
    408: "The body came too slowly.",
    409: "The conversation or cell is not in a state for this.",
    413: "The body is over a limit.",
    415: "The body is compressed, or is a form.",
    429: "The caller is over one of its caps.",
    503: "The gateway cannot do this now.",
}
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeated key gives the first result, and runs nothing.",
    "schema": {"type": "string", "minLength": 1, "maxLength": 256, "pattern": NO_CONTROLS},
}
_EVENT = {
    "type": "object",
    "properties": {"event": {"enum": ["output", "result", "error"]}, "data": {"type": "string"}},
}


@cache
def document() -> bytes:
    used: list[tuple[Any, JsonSchemaMode]] = [(ErrorReply, "serialization")]
    used += [(route.body, "validation") for route in ROUTES if route.body]
    used += [(route.gives, "serialization") for route in ROUTES if isinstance(route.gives, type)]
    schemas, shared = TypeAdapter.json_schemas(
        [(model, mode, adapter(model)) for model, mode in used],
        ref_template="#/components/schemas/{model}",
    )
    paths: dict[str, Json] = defaultdict(dict)
    for route in ROUTES:
        paths[route.path][route.method.lower()] = _operation(route, schemas)
    error = {_JSON: {"schema": schemas[ErrorReply, "serialization"]}}
    retry = {"headers": {"Retry-After": {"required": True, "schema": {"type": "integer"}}}}
    responses = {
        str(status): {"description": text, "content": error, **(retry if status >= 429 else {})}
        for status, text in _REFUSALS.items()
    }
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "kernelgateway", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": shared["$defs"],
            "responses": responses,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
    return json.dumps(whole, indent=1).encode()


def who(rights: Rights | None) -> str:
    if rights is None:
        return "no token"
    if rights == ANY_TOKEN:
        return "any token"
    roles = ", ".join(rights.roles)
    return f"{roles}, starter" if rights.starter else roles


def _operation(route: Route, schemas: Schemas) -> Json:
    operation: Json = {
        "operationId": route.endpoint.__name__,
        "summary": route.endpoint.__doc__ or "",
        "description": f"Needs: {who(route.rights)}.",
        "security": [{"token": []}] if route.rights else [],
        "parameters": _parameters(route),
        "responses": {
            str(route.status): _success(route, schemas),
            **{str(code): {"$ref": f"#/components/responses/{code}"} for code in _refusals(route)},
        },
    }
    if route.may_find:
        operation["responses"]["200"] = _success(route, schemas) | {"description": "Found."}
    if route.body:
        fields = getattr(route.body, "model_fields", None)
        operation["requestBody"] = {
            "required": not fields or any(field.is_required() for field in fields.values()),
            "content": {_JSON: {"schema": schemas[route.body, "validation"]}},
        }
    elif route.method == "PUT":
        operation["requestBody"] = {"content": {"application/octet-stream": {"schema": _BYTES}}}
    return operation


def _parameters(route: Route) -> list[Json]:
    parameters: list[Json] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in re.findall(r"\{(\w+)\}", route.path)
    ]
    fields = route.query.model_json_schema()["properties"] if route.query else {}
    for name, schema in fields.items():
        # A query cannot say null: an optional parameter is left out.
        plain = schema.get("anyOf", [schema])[0]
        description = schema.get("description", "")
        parameters.append(
            {"name": name, "in": "query", "description": description, "schema": plain}
        )
    if route.runs_cell:
        parameters.append(_IDEMPOTENCY_KEY)
    return parameters


def _success(route: Route, schemas: Schemas) -> Json:
    if route.gives is None:
        return {"description": "Done."}
    if isinstance(route.gives, str):
        content: Json = {route.gives.partition(";")[0]: {}}
    else:
        content = {_JSON: {"schema": schemas[route.gives, "serialization"]}}
    if route.runs_cell:
        content[EVENTS_TYPE] = {"schema": _EVENT}
    if route.query and "format" in route.query.model_fields:
        content["text/csv"] = {}
    return {"description": "Done.", "content": content}


def _refusals(route: Route) -> list[int]:
    if route.rights is None:
        return [403, 503]
    if route.method == "GET":
        return [400, 401, 403, 404, 409, 429, 503]
    return list(_REFUSALS)
