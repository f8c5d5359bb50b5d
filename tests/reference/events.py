"""docs/reference/events.md, from the models of the record's events."""

from kernelgateway.events import Event
from tests.reference.markdown import docstring, fields, models_in, page, with_nested

INTRODUCTION = """\
[The record](../record.md) is a chain of these events. Each is a JSON object whose `type` is its
heading here. Later releases may add types and fields, and never change the meaning of one, so an
older record may lack a field. A `caller` is the name of a token, which no other token ever gets."""


def write():
    events, parts = models_in(Event), []
    for event in events:
        name = event.model_fields["type"].default
        parts += [f"## `{name}`", docstring(event), fields(event, without="type")]
    parts.append("## Objects in events")
    for model in sorted(with_nested(events)[len(events) :], key=lambda model: model.__name__):
        parts += [f"### {model.__name__}", docstring(model), fields(model)]
    return page("Events", INTRODUCTION, *parts)
