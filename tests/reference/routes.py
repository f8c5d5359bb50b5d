"""docs/reference/routes.md, from the table of routes, its models and the refusals in the source."""

from collections import defaultdict

from kernelgateway.server.openapi import who
from kernelgateway.server.routes import ROUTES
from tests.reference import codes
from tests.reference.markdown import (
    docstring,
    fields,
    link,
    models_in,
    names,
    page,
    table,
    with_nested,
)

INTRODUCTION = """\
[The REST API](../api.md) shows how to use these, and `/openapi.json` has their exact schemas. Any
one of a route's roles will do. A `starter` is a reviewer in a conversation that it started or
forked. An unknown field or parameter is refused, and later releases may add fields to replies."""

ERRORS = """\
A refusal is `{"error": {"code", "message"}}`. The code is stable, and the message names the cause.
429 and 503 carry `Retry-After`. Only after 502 may the request have taken effect. Some of these
codes arise only as a gateway starts, or in one of its other protocols."""


def reply_model(route):
    return [route.gives] if isinstance(route.gives, type) else []


def section(route):
    gives = [str(route.status), *map(link, reply_model(route))]
    if isinstance(route.gives, str):
        gives.append(f"`{route.gives}`")
    yield f"### `{route.method} {route.path}`"
    yield f"{docstring(route.endpoint)}\nNeeds: {who(route.rights)}. Gives: {', '.join(gives)}."
    if route.query:
        yield from ("In the query:", fields(route.query, defaults=True))
    if len(bodies := models_in(route.body)) > 1:
        yield f"The body is one of {', '.join(map(link, bodies))}."
    elif bodies:
        yield from ("In a JSON body:", fields(bodies[0], defaults=True))


def errors():
    served, others = defaultdict(set), set()
    for code, status, module in codes.refusals():
        if module.split(".")[1] in ("cli", "client", "mcp"):
            others.add(code)
        else:
            served[status].add(code)
    yield table("status, codes", ((str(s), names(sorted(served[s]))) for s in sorted(served)))
    others -= set().union(*served.values())
    yield f"The SDK, the commands and the MCP server add {names(sorted(others))}."


def objects():
    bodies = [models_in(route.body) for route in ROUTES]
    sent = with_nested(model for choice in bodies if len(choice) > 1 for model in choice)
    replies = with_nested(model for route in ROUTES for model in reply_model(route))
    for model in sorted({*sent, *replies}, key=lambda model: model.__name__):
        yield from (f"### {model.__name__}", docstring(model), fields(model, model in sent))


def write():
    routes = [part for route in ROUTES for part in section(route)]
    parts = ["## Errors", ERRORS, *errors(), "## Routes", *routes, "## Objects", *objects()]
    return page("Routes and errors", INTRODUCTION, *parts)
