"""The `kernelgateway` command.

A subcommand raises `Refusal` for what it cannot do, and this group prints it.
"""

import gc
import io
import pkgutil
import signal
import sys
from typing import Any

import click

from kernelgateway import __version__
from kernelgateway.errors import Refusal, Unavailable

# Exit codes. FAILED means that the command worked and its answer is no: the cell failed, or the
# notebook does not verify.
FAILED = 1
REFUSED = 2
UNAVAILABLE = 3
INTERRUPTED = 130

# Each command's place and summary. They are here so that --help imports no command.
_COMMANDS = {
    "demo": ("running.demo:command", "Watch an agent check invoices in a sandbox."),
    "run": ("running.run:command", "Run a script in a sandbox, and keep its files and notebook."),
    "serve": ("serving.serve:command", "Start the gateway."),
    "doctor": ("serving.doctor:command", "Find out which backends and limits work on this host."),
    "image": ("serving.image:command", "Build the sandbox image."),
    "token": ("serving.token:command", "Create, list and revoke tokens."),
    "ps": ("remote.activity:ps", "Show what runs now, for whom and for how long."),
    "usage": ("remote.activity:usage", "Show cells, CPU time and storage, and who used them."),
    "interrupt": ("remote.activity:interrupt", "Stop the cell that runs in a conversation."),
    "verify": ("evidence.verify:verify", "Check that a notebook or bundle is as it was signed."),
    "trace": ("evidence.verify:trace", "Show the cells, rows and inputs behind a figure."),
    "check": ("data.folder:check_command", "Check a data folder's chains, signatures and files."),
    "backup": ("data.folder:backup_command", "Copy a data folder, also while a gateway uses it."),
    "purge": ("data.purge:command", "Delete a conversation, or all of a user's, with their files."),
    "move": ("data.folder:move_command", "Copy a data folder into PostgreSQL and S3."),
    "replay": ("running.replay:command", "Run a recorded conversation again, and compare."),
    "extract": ("running.extract:command", "Write the cells that a file needs as a proved job."),
    "review": ("evidence.review:command", "Open the record in JupyterLab."),
    "approvals": ("remote.approvals:command", "See and decide on cells that wait for an approver."),
    "mcp": ("serving.mcp:command", "Serve the sandbox as an MCP tool."),
}
# A package that only an extra installs, and that extra.
_EXTRAS = {
    "boto3": "replicas",
    "botocore": "replicas",
    "jupyter_server": "review",
    "jupyterhub": "hub",
    "jupyterlab": "review",
    "kubernetes": "kubernetes",
    "mcp": "mcp",
    "psycopg": "replicas",
    "psycopg_pool": "replicas",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if cmd_name in ("run", "verify", "trace"):
            gc.set_threshold(20_000)  # by default, collections take a fifth of their imports' time
        command: click.Command = pkgutil.resolve_name(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except Refusal as refusal:
            code = UNAVAILABLE if isinstance(refusal, Unavailable) else REFUSED
            raise _failure(refusal.message, code) from None
        except ModuleNotFoundError as error:
            if (extra := _EXTRAS.get((error.name or "").partition(".")[0])) is None:
                raise
            message = (
                f"This needs the `{extra}` extra. In a checkout of kernelgateway, run: "
                f"pip install '.[{extra}]'"
            )
            raise _failure(message, UNAVAILABLE) from None
        except BrokenPipeError:
            raise  # click ends quietly on it
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise _failure(f"{place}{error.strerror or error}", REFUSED) from None
        except click.ClickException as error:
            from kernelgateway.cli.terminal import plain

            # It may quote a file's name.
            error.message = plain(error.message)  # type: ignore[misc]
            raise
        except KeyboardInterrupt:
            # The exit waits for a thread that builds the image. Another Ctrl-C ends it quietly.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            raise _failure("Interrupted.", INTERRUPTED) from None


def _failure(message: str, code: int) -> click.ClickException:
    from kernelgateway.cli.terminal import plain

    failure = click.ClickException(plain(message))
    failure.exit_code = code  # type: ignore[misc]
    return failure


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kernelgateway", message="%(prog)s %(version)s")
def main() -> None:
    """A sandboxed notebook back end for AI agents, with a notebook that proves what ran."""
