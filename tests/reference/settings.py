"""docs/reference/settings.md, from the settings' models and the docstrings under their fields."""

import ast
import inspect
import itertools
import json
from typing import get_origin

from pydantic import ByteSize

from kernelgateway.settings import Settings
from tests.reference.markdown import choices, docstring, models_in, names, page, table

INTRODUCTION = """\
Settings come from one TOML file (`--config`), the environment and flags. Flags win over the
environment, and the environment over the file. The gateway reads them once, and a wrong or unknown
one stops its start.

```toml
port = 9000
retention_days = 90

[profiles.default.limits]
wall_seconds = 30

[profiles.large]
pool = 1
limits = { memory_bytes = "2GiB", wall_seconds = 600, cpu_seconds = 500 }
```

An environment variable is `KERNELGATEWAY_` and the setting's name, with `__` between tables.
`allowed_hosts` and `allowed_origins` take commas there, and other lists are JSON.

```sh
KERNELGATEWAY_PORT=9001
KERNELGATEWAY_ALLOWED_HOSTS=gateway.example.com,gateway
KERNELGATEWAY_PROFILES__LARGE__LIMITS__MEMORY_BYTES=4GiB
```

A size is a number of bytes, or text such as `"512MiB"`. An empty default means unset."""

ABOUT = {
    "identity": "With this table, people can [sign in](../sign-in.md).",
    "quotas.tenant": "[Quotas](../sharing.md#quotas) for each tenant.",
    "quotas.user": "For each `user` of a tenant.",
    "quotas.of.NAME.tenant": "Exceptions for the tenant NAME. What they leave out is as above.",
    "scanner": "With this table, files are [scanned for malware](../files.md#malware-scanning).",
    "replicas": "With this table, [several gateways](../replicas.md) serve as one. Commands that "
    "start a gateway of their own, such as `run`, ignore it.",
    "kubernetes": "For the [`kubernetes` backend](../kubernetes.md).",
    "profiles.NAME": "A conversation takes the profile that it names, or `default`, which always "
    "exists. Every profile starts from the defaults on this page, not from `default`. A name has "
    "up to 63 small letters, digits, `_` and `-`.",
    "profiles.NAME.policy.rules": "The built-in [rules](../policy.md#rules).",
    "profiles.NAME.egress": "These limits hold for [allowed URLs and tools](../egress.md).",
    "profiles.NAME.tools.NAME": "A [tool](../egress.md#tools) has either `url` or `entry_point`.",
    "profiles.NAME.tools.NAME.arguments.NAME": "A string stands for its `type`. An argument is "
    "required unless it has a default.",
    "profiles.NAME.sources.NAME": "A [database](../sources.md) that cells may query.",
}


def descriptions(model):
    """Read here and not by pydantic, which would parse the source at every start of a gateway."""
    [definition] = ast.parse(inspect.getsource(model)).body
    return {
        field.target.id: after.value.value
        for field, after in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def in_toml(value):
    if isinstance(value, ByteSize):
        return json.dumps(value.human_readable().replace(".0", ""))
    return json.dumps(value)


def row(name, field, meaning):
    default = field.get_default(call_default_factory=True)
    if field.is_required():
        written = "required"
    elif field.default_factory or default in (None, "", ()):
        written = ""
    elif isinstance(default, tuple):
        written = names(default)
    else:
        written = f"`{in_toml(default)}`"
    if options := choices(field.annotation):
        meaning += f" Values: {names(options)}."
    for bound in field.metadata:
        if (least := getattr(bound, "ge", 0)) > 1:
            size = ByteSize(least) if isinstance(default, ByteSize) else least
            meaning += f" At least `{in_toml(size)}`."
    return f"`{name}`", written, meaning


def sections(model, path, heading, seen):
    own = {n: f for n, f in model.model_fields.items() if not models_in(f.annotation)}
    if own:
        yield f"## {heading}"
        yield ABOUT.get(path, docstring(model) if model not in seen else "")
    if own and model in seen:
        yield f"As in {seen[model]}."
    elif own:
        seen[model], described = heading, descriptions(model)
        assert own.keys() <= described.keys(), f"a field of {model.__name__} has no docstring"
        yield table("setting, default, meaning", (row(n, f, described[n]) for n, f in own.items()))
    for name, field in model.model_fields.items():
        for inner in models_in(field.annotation):
            origin = get_origin(field.annotation)
            below = f"{path}.{name}".lstrip(".") + ".NAME" * (origin is dict)
            title = f"`[[{below}]]`" if origin is tuple else f"`[{below}]`"
            yield from sections(inner, below, title, seen)


def write():
    return page("Settings", INTRODUCTION, *sections(Settings, "", "The gateway", {}))
