import re
import tomllib
from pathlib import Path
from typing import get_args, get_origin

from pydantic import TypeAdapter

from kernelgateway.settings import Settings, load_settings
from kernelgateway.settings.section import Section

MANUAL = (Path(__file__).parents[2] / "docs/settings.md").read_text()


def section_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def fields_of(model, table=""):
    for name, field in model.model_fields.items():
        if section := section_in(field.annotation):
            named = "NAME." * (get_origin(field.annotation) is dict)
            yield from fields_of(section, f"{table}{name}.{named}")
        else:
            yield table + name, field


def documented():
    for part in re.split(r"^#+ ", MANUAL, flags=re.MULTILINE):
        table = re.match(r"`\[+([\w.]+)", part)
        for name, default in re.findall(r"^\| `(\w+)` \|(.*?)\|", part, re.MULTILINE):
            yield f"{table[1]}.{name}" if table else name, default.strip()


def test_the_manual_lists_every_setting_with_its_default():
    fields, rows = dict(fields_of(Settings)), dict(documented())
    # An exception for a tenant has the same settings as the tables before it.
    fields = {name: field for name, field in fields.items() if not name.startswith("quotas.of.")}
    assert rows.keys() == fields.keys()
    # These two defaults are given in words.
    del rows["data_dir"], rows["profiles.NAME.artifact_types"]
    for name, written in rows.items():
        default = fields[name].get_default(call_default_factory=True)
        if fields[name].is_required():
            assert written == "required", name
        elif not written:
            assert default in (None, "", (), {}), name
        else:
            value = tomllib.loads(f"value = {written.strip('`')}")["value"]
            assert TypeAdapter(fields[name].annotation).validate_python(value) == default, name


def test_the_examples_load_and_the_environment_wins_over_the_file(tmp_path):
    toml, variables = re.findall(r"```\w+\n(.*?)```", MANUAL, re.DOTALL)
    (file := tmp_path / "settings.toml").write_text(toml)
    settings = load_settings(file, {}, dict(line.split("=") for line in variables.split()))
    assert (settings.port, settings.retention_days) == (9001, 90)
    assert settings.allowed_hosts == ("gateway.example.com", "gateway")
    large = settings.profiles["large"].limits
    assert (large.memory_bytes, large.wall_seconds) == (4 << 30, 600)
