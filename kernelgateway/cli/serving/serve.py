"""`kernelgateway serve`. What a person needs goes to stdout, and the logs to stderr."""

import asyncio
import contextlib
import gc
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from kernelgateway.cli import options
from kernelgateway.cli.signals import on_stop
from kernelgateway.cli.terminal import one_line, progress, say
from kernelgateway.sandbox.obstacles import WITHOUT_A_CGROUP
from kernelgateway.server.app import Server, new_loop, serving
from kernelgateway.server.hosts import is_loopback
from kernelgateway.server.logs import configure_logging
from kernelgateway.settings import Settings, load_settings

_WHY = {"local": "no Docker engine answers", "docker": "a Docker engine answers"}


@click.command("serve")
@click.option("--host", metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")
@click.option("--port", type=int, metavar="PORT", help="0 takes a free one.  [default: 8888]")
@options.data_dir
@options.config
@options.backend
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
    help="The least that is logged, as lines of JSON on stderr.",
)
def command(config: Path | None, log_level: str, **flags: object) -> None:
    """Start the gateway. SIGTERM and Ctrl-C stop it once running cells have finished."""
    settings = load_settings(config, flags)
    configure_logging(log_level)
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    stopping = asyncio.Event()
    async with contextlib.AsyncExitStack() as opened:
        with progress() as step:
            # Away from a terminal, the steps of a build are lines of the log.
            starting = serving(settings, step if sys.stderr.isatty() else None)
            server = await opened.enter_async_context(starting)
        _tune_memory()
        on_stop(stopping.set)
        _announce(server, settings)
        await stopping.wait()
        # Whoever read stdout may have been stopped by the same Ctrl-C.
        with contextlib.suppress(OSError):
            seconds = f"{settings.shutdown_seconds:g} s"
            say(f"Stopping. Running cells have {seconds} to finish; another Ctrl-C ends them now.")


def _tune_memory() -> None:
    """For the time that a cell spends in the gateway."""
    gc.freeze()  # or each full collection would walk every imported module
    gc.set_threshold(10_000)  # fewer young collections
    if sys.platform == "linux":
        from kernelgateway_supervisor.compact import use_huge_pages

        use_huge_pages()  # after a pause, the processor must look up each page again


def _announce(server: Server, settings: Settings) -> None:
    backend = server.gateway.backend
    why = f" (auto: {_WHY[backend]})" if settings.backend == "auto" else ""
    say(f"Backend: {backend}{why}")
    say(f"Data folder: {one_line(settings.data_dir)}")
    if server.first_token:
        say("Clients need a token. This first one has every role, and is shown only now:")
        say(f"  export KERNELGATEWAY_TOKEN={server.first_token}", bold=True)
    for warning in _warnings(server):
        say(f"Warning: {warning}", color="yellow")
    say(f"Serving at {server.url}", color="green")


def _warnings(server: Server) -> Iterator[str]:
    if server.url.startswith("http:") and not is_loopback(server.gateway.settings.host):
        yield (
            "Other machines can reach this gateway over plain HTTP, so tokens and data cross the "
            "network unencrypted. Set tls_certificate and tls_key, or let only a proxy with TLS "
            "reach it."
        )
    if server.gateway.backend == "local":
        from kernelgateway.sandbox import cgroups

        if not (cgroups.find_parents() or cgroups.login_scope()):
            yield WITHOUT_A_CGROUP
