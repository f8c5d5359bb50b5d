"""Each answered request, in the log and the metrics. Nothing that the client wrote is logged."""

import logging

from prometheus_client import Counter, Histogram

from kernelgateway.access.tokens import Caller
from kernelgateway.server.handler import BaseHandler

log = logging.getLogger(__name__)

REQUESTS = Counter("kernelgateway_http_requests", "HTTP requests.", ["method", "route", "status"])
REQUEST_SECONDS = Histogram(
    "kernelgateway_http_request_seconds",
    "From a request's headers to its reply.",
    ["route"],
    buckets=(0.0025, 0.01, 0.05, 0.25, 1, 5, 30, 120),
)


def log_request(handler: BaseHandler) -> None:
    request, route = handler.request, handler.route_name
    status, seconds = handler.get_status(), request.request_time()
    method = request.method if request.method in handler.SUPPORTED_METHODS else "other"
    REQUESTS.labels(method, route, status).inc()
    REQUEST_SECONDS.labels(route).observe(seconds)
    level = logging.DEBUG if handler.rights is None and status < 400 else logging.INFO
    if log.isEnabledFor(level):
        caller: Caller | None = getattr(handler, "caller", None)
        facts = {
            "method": method,
            "route": route,
            "status": status,
            "error": handler.refusal_code,
            "seconds": round(seconds, 4),
            "conversation": handler.conversation_id,
            "caller": caller and caller.name,
            "tenant": caller and caller.tenant,
            "address": request.remote_ip,
        }
        log.log(level, "Request", extra=facts)
