"""JupyterLab without the parts that install, fetch from the internet or render active content."""

import base64
import hashlib
import re
from pathlib import Path

from jupyterlab.labapp import LabApp
from jupyterlab_server import LabServerApp

SETTINGS = Path(__file__).parent / "settings"


class ReviewLab(LabApp):
    def initialize_handlers(self) -> None:
        """LabApp's own handlers build, install extensions, switch plugins and fetch news."""
        assert self.serverapp
        settings = self.serverapp.web_app.settings
        settings.setdefault("page_config_data", {}).update(
            token=self.serverapp.identity_provider.token, buildAvailable=False, buildCheck=False
        )
        policy = _content_security_policy(Path(self.templates_dir, "index.html").read_text("utf-8"))
        settings["headers"] = {"Content-Security-Policy": policy, "Referrer-Policy": "same-origin"}
        self.handlers.append(
            (r"/custom/(custom\.css)", settings["static_handler_class"], {"path": str(SETTINGS)})
        )
        LabServerApp.initialize_handlers(self)


def _content_security_policy(page: str) -> str:
    """The browser loads from this server alone, and runs no script but JupyterLab's."""
    inline = re.findall(r"<script(?: type=\"text/javascript\")?>(.*?)</script>", page, re.DOTALL)
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in inline)
    scripts = " ".join(f"'sha256-{digest}'" for digest in hashes)
    return "; ".join(
        [
            "default-src 'self'",
            f"script-src 'self' 'unsafe-eval' {scripts}",  # it compiles the schemas of settings
            "style-src 'self' 'unsafe-inline'",
            "img-src 'self' data: blob:",
            "font-src 'self' data:",
            *(f"{what} 'none'" for what in ("frame-src", "object-src", "frame-ancestors")),
            *(f"{what} 'self'" for what in ("base-uri", "form-action")),
        ]
    )
