"""The Jupyter kernel protocol, as a front end on conversations. A kernel has the same id."""

from tornado.routing import URLSpec

from kernelgateway.server.jupyter import handlers
from kernelgateway.server.jupyter.channels import Channels
from kernelgateway.server.jupyter.kernels import Kernels

__all__ = ["Kernels", "routes"]


def routes(kernels: Kernels) -> list[URLSpec]:
    table = {
        "/api": handlers.Version,
        "/api/kernelspecs": handlers.Specs,
        "/api/kernelspecs/{name}": handlers.Specs,
        "/api/kernels": handlers.AllKernels,
        "/api/kernels/{id}": handlers.OneKernel,
        "/api/kernels/{id}/interrupt": handlers.Interrupt,
        "/api/kernels/{id}/restart": handlers.Restart,
        "/api/kernels/{id}/channels": Channels,
    }
    return [
        URLSpec(
            f"{path.format(id='([^/]+)', name='([^/]+)')}/?",
            handler,
            {"kernels": kernels, "route_name": path},
        )
        for path, handler in table.items()
    ]
