"""A Jupyter server extension that shows a gateway's record in JupyterLab."""

from typing import Any


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    from kernelgateway_review.lab import ReviewLab

    return [{"module": __name__, "app": ReviewLab}]
