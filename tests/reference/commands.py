"""docs/reference/commands.md, from what `--help` prints."""

import click

from kernelgateway.cli import main
from tests.reference.markdown import page, table

INTRODUCTION = """\
`kernelgateway COMMAND --help` prints the same. `python -m kernelgateway` is the same program.

| exit code | meaning |
| --- | --- |
| 0 | success |
| 1 | the answer is no: a script failed, a notebook does not verify, or a check found a problem |
| 2 | refused: a wrong option, file, setting, name or token, or a data folder in use |
| 3 | something is unavailable: a backend, the image, a port, a gateway or an extra |
| 130 | interrupted |

Text from sandboxes and records never controls the terminal: escape codes and invisible characters
are spelled out, as in `\\u202e`. `--json` prints ASCII only."""


def sections(group, parent):
    for name in group.list_commands(parent):
        command = group.get_command(parent, name)
        context = click.Context(command, parent, name)
        yield f"## {context.command_path.removeprefix('kernelgateway ')}"
        if not isinstance(command, click.Group):
            yield f"`{' '.join([context.command_path, *command.collect_usage_pieces(context)])}`"
        yield from (" ".join(part.split()) for part in command.help.split("\n\n"))
        if records := list(filter(None, (p.get_help_record(context) for p in command.params))):
            yield table("option, meaning", ((f"`{usage}`", text) for usage, text in records))
        if isinstance(command, click.Group):
            yield from sections(command, context)


def write():
    root = click.Context(main, info_name="kernelgateway")
    return page("Commands", INTRODUCTION, *sections(main, root))
