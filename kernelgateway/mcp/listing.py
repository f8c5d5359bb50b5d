"""A tool as `tools/list` gives it, in a form that every host and model API takes whole."""

import inspect
from typing import Any, Literal

from mcp import types
from pydantic import BaseModel

# Claude Code cuts a tool's description here, and leaves the descriptions of arguments whole.
_DESCRIPTION_CHARACTERS = 2048
# An API refuses the whole request over one schema that it cannot use. Gemini knows few keywords,
# and fails on long patterns and lengths. The arguments are still checked against every rule.
_PORTABLE_KEYWORDS = frozenset(
    {"type", "description", "properties", "required", "additionalProperties", "items", "anyOf"}
    | {"enum", "default", "minimum", "maximum", "minItems"}
)

Effect = Literal["reads", "adds", "destroys"]


def listed(
    name: str, model: type[BaseModel], more: str, effect: Effect, reaches_outside: bool
) -> types.Tool:
    """`more` follows the model's docstring."""
    whole = model.model_json_schema()
    schema = _portable(whole, whole.get("$defs", {}))
    schema.pop("description", None)
    if schema["properties"].pop("operation", None):  # the tool's name gives it
        schema["required"].remove("operation")
    description = f"{inspect.cleandoc(model.__doc__ or '')}\n{more}".strip()
    if len(description) > _DESCRIPTION_CHARACTERS:
        first, argument = next(iter(schema["properties"].items()))
        pointer = f"\nThis goes on in the description of `{first}`."
        end = description.rindex("\n", 0, _DESCRIPTION_CHARACTERS - len(pointer))
        argument["description"] += description[end:]
        description = description[:end] + pointer
    hints = types.ToolAnnotations(
        read_only_hint=effect == "reads",
        destructive_hint=effect == "destroys",
        idempotent_hint=effect == "reads",
        open_world_hint=reaches_outside,
    )
    return types.Tool(name=name, description=description, input_schema=schema, annotations=hints)


def _portable(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """With no reference and no null. An optional argument is simply left out."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]] | schema
    kept = {key: value for key, value in schema.items() if key in _PORTABLE_KEYWORDS}
    if "default" in kept and kept["default"] is None:
        del kept["default"]
    if "items" in kept:
        kept["items"] = _portable(kept["items"], definitions)
    if "properties" in kept:
        fields = kept["properties"].items()
        kept["properties"] = {name: _portable(field, definitions) for name, field in fields}
    # Beside a type, `anyOf` states a rule between fields, which their descriptions give too.
    if (choices := kept.pop("anyOf", None)) and "type" not in kept:
        choices = [_portable(one, definitions) for one in choices if one.get("type") != "null"]
        kept |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    return kept
