"""Reads the script, the parameters and the inputs that `run` is given."""

import codecs
import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path

import click

from kernelgateway.cli.terminal import say_line
from kernelgateway.errors import Invalid, TooLarge
from kernelgateway.files.folders import files_in
from kernelgateway.files.names import check_input_name
from kernelgateway.rerun.jobs.text import script_of_notebook

_LARGEST_SCRIPT_BYTES = 64 << 20


def read_script(path: Path) -> str:
    """As Python would read it, and also in the UTF-16 that PowerShell writes."""
    is_notebook = path.suffix.lower() == ".ipynb"
    with path.open("rb") as file:
        source = file.read(_LARGEST_SCRIPT_BYTES + 1)
    if len(source) > _LARGEST_SCRIPT_BYTES:
        advice = " Clear its outputs." if is_notebook else ""
        raise TooLarge("code_too_large", f"{path} has over {_LARGEST_SCRIPT_BYTES} bytes.{advice}")
    try:
        if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            code = source.decode("utf-16").replace("\r\n", "\n")
        else:
            code = importlib.util.decode_source(source)
    except (SyntaxError, ValueError, LookupError) as error:
        raise Invalid("bad_script", f"Cannot read {path} as UTF-8 text: {error}.") from None
    if is_notebook:
        try:
            code = script_of_notebook(code)
        except ValueError as error:
            raise Invalid("bad_script", f"Cannot read {path} as a notebook: {error}.") from None
    return code


def name_and_path(argument: str) -> tuple[str | None, Path]:
    """PATH or NAME=PATH, where either may hold an equals sign."""
    if os.path.exists(argument):
        return None, Path(argument)
    for sign in re.finditer("=", argument):
        name, path = argument[: sign.start()], os.path.expanduser(argument[sign.end() :])
        if os.path.exists(path):
            check_input_name(name)
            return name, Path(path)
    missing = argument.rpartition("=")[2]
    raise click.BadParameter(f"Path {missing!r} does not exist.", param_hint="'--input'")


def files_by_name(inputs: Sequence[tuple[str | None, Path]]) -> dict[str, Path]:
    """Each file of the --input options, by its name under /inputs."""
    named: dict[str, Path] = {}
    for chosen, given in inputs:
        files = {chosen or given.name: given}
        if given.is_dir():
            found = files_in(given, chosen)
            files = found.files
            if found.left_out:
                say_line(found.left_out, "yellow", err=True)
        for name, path in files.items():
            if not (other := named.setdefault(name, path)).samefile(path):
                raise Invalid("same_name", f"{other} and {path} would both be /inputs/{name}.")
    return named


def parameter_values(arguments: Sequence[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for argument in arguments:
        name, sign, value = argument.partition("=")
        if not sign or values.setdefault(name, value) != value:
            problem = f"{name!r} is given twice." if sign else f"{argument!r} is not NAME=VALUE."
            raise click.BadParameter(problem, param_hint="'--param'")
    return values
