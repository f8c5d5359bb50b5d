"""The few pieces of Markdown that the references share."""

import inspect
import json
import re
from collections.abc import Iterable
from typing import Annotated, Literal, get_args, get_origin

from pydantic import BaseModel


def page(title: str, *parts: str) -> str:
    note = "<!-- Generated from the source by `make reference`. Do not edit. -->"
    return "\n\n".join([note, f"# {title}", *filter(None, parts)]) + "\n"


def table(heads: str, rows: Iterable[Iterable[str]]) -> str:
    def line(cells):
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    names = heads.split(", ")
    return "\n".join([line(names), line("---" for _ in names), *map(line, rows)])


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def docstring(thing: object) -> str:
    """Its own, and none that it inherits."""
    return inspect.cleandoc(thing.__doc__ or "")


def leaves(annotation: object) -> list[object]:
    """The classes and literal values that an annotation is made of."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Annotated:
        arguments = arguments[:1]
    if get_origin(annotation) is Literal:
        return list(arguments)
    return [leaf for inner in arguments for leaf in leaves(inner)] if arguments else [annotation]


def models_in(annotation: object) -> list[type[BaseModel]]:
    classes = (leaf for leaf in leaves(annotation) if isinstance(leaf, type))
    return [kind for kind in classes if issubclass(kind, BaseModel)]


def choices(annotation: object) -> list[str]:
    return [leaf for leaf in leaves(annotation) if isinstance(leaf, str)]


def link(model: type[BaseModel]) -> str:
    return f"[{model.__name__}](#{model.__name__.lower()})"


def with_nested(models: Iterable[type[BaseModel]]) -> list[type[BaseModel]]:
    """These models, and then all that their fields hold, each once."""
    found = list(dict.fromkeys(models))
    for model in found:
        for field in model.model_fields.values():
            found += [inner for inner in models_in(field.annotation) if inner not in found]
    assert len({model.__name__ for model in found}) == len(found), "two would share a heading"
    return found


def json_type(annotation: object) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return json_type(arguments[0])
    if origin is Literal:
        return names(json.dumps(value).strip('"') for value in arguments)
    if origin in (list, tuple):
        return f"list of {json_type(arguments[0])}"
    if origin is dict:
        return " of ".join(["object", *map(link, models_in(arguments[1]))])
    if arguments:
        return " or ".join(dict.fromkeys(map(json_type, arguments)))
    if models_in(annotation):
        return link(annotation)
    plain = {"str": "text", "int": "integer", "float": "number", "bool": "boolean"}
    plain |= {"NoneType": "null", "datetime": "time", "date": "day", "Any": "any"}
    return plain[getattr(annotation, "__name__", "Any")]


def comments(model: type[BaseModel]) -> dict[str, str]:
    """A stored event explains a field in a comment above it, since it has no schema to fill."""
    found = re.findall(r"(?m)((?:^    # .*\n)+)    (\w+):", inspect.getsource(model))
    return {name: lines.replace("    # ", "") for lines, name in found}


def fields(model: type[BaseModel], defaults: bool = False, without: str = "") -> str:
    """With `defaults`, for what a caller sends."""
    rows = []
    commented = comments(model) if model.__module__ == "kernelgateway.events" else {}
    for name, field in model.model_fields.items():
        meaning = field.description or commented.get(name, "")
        if defaults and field.is_required():
            meaning = f"Required. {meaning}"
        elif defaults and (default := field.get_default(call_default_factory=True)):
            meaning += f" By default `{json.dumps(default)}`."
        if name != without:
            rows.append((f"`{name}`", json_type(field.annotation), meaning))
    if any(meaning for _, _, meaning in rows):
        return table("field, type, meaning", rows)
    return table("field, type", [row[:2] for row in rows]) if rows else ""
