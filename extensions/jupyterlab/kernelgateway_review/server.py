"""The Jupyter server of one review. Jupyter keeps state in globals, so a process has only one."""

import asyncio
import contextlib
import os
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from jupyter_server.serverapp import ServerApp
from tornado.httpserver import HTTPServer
from tornado.web import StaticFileHandler
from traitlets.config import Config

from kernelgateway.errors import Forbidden, Unavailable
from kernelgateway_review.approvals import Approvals
from kernelgateway_review.contents import NoCheckpoints, RecordContents
from kernelgateway_review.copies import Copies
from kernelgateway_review.downloads import Downloads
from kernelgateway_review.handlers import Review
from kernelgateway_review.lab import SETTINGS
from kernelgateway_review.places import START
from kernelgateway_review.records import Records
from kernelgateway_review.sandboxes import Fork, Forks, OneKernelspec, PatientConnection, Sessions
from kernelgateway_review.start import Conversations, SavedCopies
from kernelgateway_review.views import FileView, RecordView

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
    records: Records, copies: Path, gateway: str, token: str, listening: socket.socket
) -> AsyncIterator[Lab]:
    """Leaving the block ends the conversations that the reviewer's copies started."""
    (host, port), secret = listening.getsockname(), secrets.token_hex(24)
    review = Review(
        records,
        Copies(copies),
        lists=await _allowed(records.client.conversations(limit=1)),
        approves=await _allowed(records.client.approvals()),
    )
    with tempfile.TemporaryDirectory(prefix="kernelgateway-review-") as home:
        _leave_out_the_users_jupyter(home)
        config = _config(gateway, token, home)
        config.merge(
            Config(ServerApp={"ip": host, "port": port}, IdentityProvider={"token": secret})
        )
        app = _Server.instance(config=config, jpserver_extensions={__package__: True})
        app.initialize([], find_extensions=False, new_httpserver=False)
        # Not in the configuration, whose values Jupyter copies.
        contents, forks = (
            cast(RecordContents, app.contents_manager),
            cast(Forks, app.kernel_manager),
        )
        contents.records, contents.copies, forks.records = records, review.copies, records
        app.web_app.add_handlers(".*$", _routes(review))  # type: ignore[no-untyped-call]
        listener = HTTPServer(app.web_app)
        listener.add_sockets([listening])
        url = f"http://{host}:{port}{START}?token={secret}"
        opener = Path(home, "open.html")
        opener.write_text(f'<meta http-equiv="refresh" content="0;url={url}">')
        try:
            yield Lab(url, opener)
        finally:
            listener.stop()
            try:
                await asyncio.wait_for(app.cleanup_kernels(), _CLOSING_SECONDS)
            except Exception as error:
                message = f"The conversations of your copies may still be open: {error}"
                raise Unavailable("not_ended", message) from None


async def _allowed(request: Awaitable[object]) -> bool:
    try:
        await request
    except Forbidden:
        return False
    return True


def _routes(review: Review) -> list[Any]:
    return [
        (f"{START}/?", Conversations, {"review": review}),
        (f"{START}/approvals", Approvals, {"review": review}),
        (f"{START}/copies", SavedCopies, {"review": review}),
        (f"{START}/record/(.*)", RecordView),
        (f"{START}/file/(.*)", FileView),
        (f"{START}/static/(.*)", StaticFileHandler, {"path": str(_PACKAGE / "static")}),
    ]


def _leave_out_the_users_jupyter(home: str) -> None:
    """The user's own settings and extensions could bring back kernels, terminals and installers."""
    for name in [name for name in os.environ if name.startswith("JUPYTER")]:
        del os.environ[name]
    os.environ.update(JUPYTER_NO_CONFIG="1", JUPYTER_DATA_DIR=home, JUPYTER_RUNTIME_DIR=home)


def _config(gateway: str, token: str, home: str) -> Config:
    return Config(
        ServerApp={
            "root_dir": home,
            "log_level": "ERROR",
            "default_url": START,
            "reraise_server_extension_failures": True,
            "terminals_enabled": False,
            "contents_manager_class": RecordContents,
            "kernel_manager_class": Forks,
            "kernel_spec_manager_class": OneKernelspec,
            "session_manager_class": Sessions,
            "kernel_websocket_connection_class": PatientConnection,
            # JupyterLab shows a refusal, and a failure still logs its traceback.
            "tornado_settings": {"log_function": lambda handler: None},
        },
        GatewayClient={"url": gateway, "auth_token": token},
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
