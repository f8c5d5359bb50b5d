"""The `execute_python` tool and its results, in the shapes that model APIs take.

They are plain data, typed `Any` so that each vendor's own typed dictionaries accept them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelgateway.client.replies import Result
from kernelgateway.outputs.pictures import Picture, for_a_model
from kernelgateway.wording.description import TOOL_NAME, tool_parameters


def is_error(result: Result, pictures: Sequence[Picture]) -> bool:
    """Whether to mark a result as an error. Its text says in any case that the cell failed.

    Anthropic's API takes only text in an error. A cell that awaits approval has not failed, and
    must not be sent again.
    """
    return result.status not in ("ok", "pending_approval") and not pictures


def anthropic_tool(description: str) -> Any:
    """For `tools` in Anthropic's Messages API."""
    return {"name": TOOL_NAME, "description": description, "input_schema": tool_parameters()}


def anthropic_results(results: Mapping[str, Result]) -> list[Any]:
    """The messages that answer one turn's calls. The keys are the ids of the calls."""
    blocks = []
    for call, result, text, pictures in _each(results):
        content: list[Any] = [{"type": "text", "text": text}]
        for picture in pictures:
            source = {"type": "base64", "media_type": picture.media_type, "data": picture.base64}
            content.append({"type": "image", "source": source})
        error = is_error(result, pictures)
        blocks.append(
            {"type": "tool_result", "tool_use_id": call, "content": content, "is_error": error}
        )
    return [{"role": "user", "content": blocks}] if blocks else []


def openai_tool(description: str) -> Any:
    """For `tools` in OpenAI's Responses API."""
    return {"type": "function", **_function(description)}


def openai_results(results: Mapping[str, Result]) -> list[Any]:
    """The input items that answer one turn's calls. The keys are their `call_id`s."""
    items = []
    for call, _, text, pictures in _each(results):
        output = [{"type": "input_text", "text": text}]
        output += [{"type": "input_image", "image_url": picture.url} for picture in pictures]
        items.append({"type": "function_call_output", "call_id": call, "output": output})
    return items


def openai_chat_tool(description: str) -> Any:
    """For `tools` in OpenAI's Chat Completions API."""
    return {"type": "function", "function": _function(description)}


def openai_chat_results(results: Mapping[str, Result]) -> list[Any]:
    """A tool's message holds only text, so pictures follow the last one, in a user's message."""
    messages: list[Any] = []
    shown: list[Any] = []
    for call, _, text, pictures in _each(results):
        messages.append({"role": "tool", "tool_call_id": call, "content": text})
        if pictures:
            shown.append({"type": "text", "text": f"The pictures that tool call {call} displayed:"})
            shown += [{"type": "image_url", "image_url": {"url": p.url}} for p in pictures]
    return [*messages, {"role": "user", "content": shown}] if shown else messages


def _each(results: Mapping[str, Result]) -> Iterator[tuple[str, Result, str, list[Picture]]]:
    return ((call, result, *for_a_model(result)) for call, result in results.items())


def _function(description: str) -> dict[str, Any]:
    parameters = tool_parameters()
    return {"name": TOOL_NAME, "description": description, "parameters": parameters, "strict": True}
