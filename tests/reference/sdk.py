"""docs/reference/sdk.md, from the SDK's signatures and docstrings."""

import inspect
import re

from pydantic import BaseModel

from kernelgateway import client
from tests.reference.markdown import docstring, names, page, table

INTRODUCTION = """\
Every public name is in `kernelgateway.client`. [Python SDK](../sdk.md) shows how to use them.
`AsyncClient` and `AsyncConversation` have the methods of `Client` and `Conversation`, to be
awaited. [Routes](routes.md#objects) explains the fields of replies."""


def call(name, function):
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    written = re.sub("<function .*?>", "...", str(inspect.Signature(plain)))
    gives = re.sub(r"(\w+\.)+|'", "", inspect.formatannotation(signature.return_annotation))
    gives = "" if gives == "None" else f"`{gives}`"
    return f"`{name}{written}`", gives, docstring(function)


def members(kind, test):
    return [(name, member) for name, member in inspect.getmembers(kind, test) if name[0] != "_"]


def write():
    public = {name: getattr(client, name) for name in sorted(client.__all__)}
    functions = [call(name, thing) for name, thing in public.items() if inspect.isfunction(thing)]
    functions.append(call("Client", client.AsyncClient))
    parts = ["## Functions", table("function, gives, does", functions)]
    for kind in (client.Client, client.Conversation):
        methods = [call(*member) for member in members(kind, inspect.isfunction)]
        # A blocking method has the signature of the async one that it wraps.
        methods = [(use, gives.replace("Async", ""), does) for use, gives, does in methods]
        parts += [f"## {kind.__name__}", docstring(kind), table("method, gives, does", methods)]
    replies = []
    for name, model in public.items():
        if isinstance(model, type) and issubclass(model, BaseModel):
            properties = members(model, lambda member: isinstance(member, property))
            own = [name for name, _ in properties if not hasattr(BaseModel, name)]
            replies.append((f"`{name}`", names([*model.model_fields, *own]), docstring(model)))
    parts += ["## Replies", table("class, attributes, meaning", replies)]
    return page("The SDK's names", INTRODUCTION, *parts)
