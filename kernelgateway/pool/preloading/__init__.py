"""Makes warm sandboxes quicker while nobody needs them, in the way that suits their backend."""

from kernelgateway.pool.preloading.container import ContainerPreloader
from kernelgateway.pool.preloading.preloader import Preloader
from kernelgateway.pool.preloading.snapshot import SnapshotPreloader
from kernelgateway.pool.preloading.template import TemplatePreloader

# By `Backend.preloading`.
PRELOADERS: dict[str, type[Preloader]] = {
    "template": TemplatePreloader,
    "container": ContainerPreloader,
    "snapshot": SnapshotPreloader,
}
