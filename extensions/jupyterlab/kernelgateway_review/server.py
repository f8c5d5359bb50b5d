"""The Jupyter server of one review. Jupyter keeps state in globals, so a process has only one."""

import asyncio
import contextlib
import os
import re
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from jupyter_server.serverapp import ServerApp
from tornado.httpserver import HTTPServer
from tornado.web import StaticFileHandler
from traitlets.config import Config

from kernelgateway.errors import Unavailable
from kernelgateway_review.approvals import Approvals, Decision
from kernelgateway_review.contents import NoCheckpoints, RecordContents
from kernelgateway_review.copies import Copies
from kernelgateway_review.downloads import Downloads
from kernelgateway_review.handlers import Review
from kernelgateway_review.lab import SETTINGS
from kernelgateway_review.messages import Relay
from kernelgateway_review.records import Records
from kernelgateway_review.sandboxes import Fork, Forks, OneKernelspec, Sessions
from kernelgateway_review.start import Conversations, SavedCopies
from kernelgateway_review.views import FileView, RecordView

if TYPE_CHECKING:
    from kernelgateway_review.hub import Hub

_CLOSING_SECONDS = 10
_PACKAGE = Path(__file__).parent


class _Server(ServerApp):
    # Not nbconvert, which runs programs, nor the routes that render a file.
    default_services = (  # type: ignore[assignment]
        *("api", "auth", "config", "contents", "events", "kernels", "kernelspecs", "sessions"),
    )

    def init_signal(self) -> None:
        """The command handles them."""


@dataclass(frozen=True)
class Lab:
    url: str
    # A private file that leads to `url`. On a browser's command line, others could read its token.
    opener: Path


@contextlib.asynccontextmanager
async def serving_lab(
    records: Records,
    copies: Path,
    gateway: str,
    token: str,
    listening: socket.socket,
    hub: "Hub | None" = None,
) -> AsyncIterator[Lab]:
    """Leaving the block ends the conversations that the reviewer's copies started."""
    (host, port, *_), secret = listening.getsockname(), secrets.token_hex(24)
    review = Review(records, Copies(copies))
    with tempfile.TemporaryDirectory(prefix="kernelgateway-review-") as home:
        _leave_out_the_users_jupyter(home)
        config = _config(gateway, home, {"ip": host, "port": port})
        config.merge(hub.config() if hub else Config(IdentityProvider={"token": secret}))
        app = _Server.instance(config=config, jpserver_extensions={__package__: True})
        app.initialize([], find_extensions=False, new_httpserver=False)
        # Not in the configuration, whose values Jupyter copies.
        contents = cast(RecordContents, app.contents_manager)
        contents.records, contents.copies = records, review.copies
        cast(Forks, app.kernel_manager).records = records
        await review.use(token)
        if hub:
            hub.attach(app, review)
        routes = _routes(re.escape(f"{app.base_url}review"), review)
        app.web_app.add_handlers(".*$", routes)  # type: ignore[no-untyped-call]
        listener = HTTPServer(app.web_app)
        listener.add_sockets([listening])
        url = f"http://{host}:{port}/review?token={secret}"
        opener = Path(home, "open.html")
        opener.write_text(f'<meta http-equiv="refresh" content="0;url={url}">')
        try:
            yield Lab(url, opener)
        finally:
            listener.stop()
            try:
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await app.cleanup_kernels()
            except Exception as error:
                message = f"The conversations of your copies may still be open: {error}"
                raise Unavailable("not_ended", message) from None


def _routes(start: str, review: Review) -> list[Any]:
    return [
        (f"{start}/?", Conversations, {"review": review}),
        (f"{start}/approvals", Approvals, {"review": review}),
        (f"{start}/approvals/([^/]+)/([^/]+)", Decision, {"review": review}),
        (f"{start}/copies", SavedCopies, {"review": review}),
        (f"{start}/record/(.*)", RecordView),
        (f"{start}/file/(.*)", FileView),
        (f"{start}/static/(.*)", StaticFileHandler, {"path": str(_PACKAGE / "static")}),
    ]


def _leave_out_the_users_jupyter(home: str) -> None:
    """The user's own settings and extensions could bring back kernels, terminals and installers."""
    for name in [name for name in os.environ if re.match("JUPYTER(?!HUB_)", name)]:
        del os.environ[name]
    os.environ.update(JUPYTER_NO_CONFIG="1", JUPYTER_DATA_DIR=home, JUPYTER_RUNTIME_DIR=home)


def _config(gateway: str, home: str, address: dict[str, Any]) -> Config:
    return Config(
        ServerApp={
            **address,
            "root_dir": home,
            "log_level": "ERROR",
            "default_url": "/review",
            "reraise_server_extension_failures": True,
            "terminals_enabled": False,
            "contents_manager_class": RecordContents,
            "kernel_manager_class": Forks,
            "kernel_spec_manager_class": OneKernelspec,
            "session_manager_class": Sessions,
            "kernel_websocket_connection_class": Relay,
            # JupyterLab shows a refusal, and a failure still logs its traceback.
            "tornado_settings": {"log_function": lambda handler: None},
        },
        GatewayClient={"url": gateway},
        Forks={"kernel_manager_class": f"{Fork.__module__}.{Fork.__name__}"},
        RecordContents={
            "allow_hidden": True,
            "checkpoints_class": NoCheckpoints,
            "files_handler_class": Downloads,
        },
        ReviewLab={
            "app_settings_dir": str(SETTINGS),
            "user_settings_dir": os.path.join(home, "settings"),
            "workspaces_dir": os.path.join(home, "workspaces"),
            "labextensions_path": [str(_PACKAGE / "labextensions")],
            "custom_css": True,
            "notebook_starts_kernel": False,
        },
    )
