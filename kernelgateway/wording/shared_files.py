"""What a model and an analyst are told about the files in /shared."""

from collections.abc import Collection, Mapping

from kernelgateway.wording.markdown import some

_NAMED = 20


def describe_shared(names: Collection[str]) -> str:
    if not names:
        return ""
    text = f"Shared files (read-only): {_paths(names)}."
    has_modules = any(name.endswith(".py") for name in names)
    return f"{text} Their modules can be imported by name." if has_modules else text


def changed_shared(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Takes each file's hash, and lists those that were changed, added or removed."""
    return _paths({name for name, _ in before.items() ^ now.items()})


def _paths(names: Collection[str]) -> str:
    return some([repr(f"/shared/{name}") for name in sorted(names)], _NAMED)
