"""A second template loads the libraries, and its forks replace the warm sandboxes."""

import logging

from kernelgateway.errors import Unavailable
from kernelgateway.pool.preloading.preloader import Preloader

log = logging.getLogger(__name__)


class TemplatePreloader(Preloader):
    _has_failed = False

    @property
    def is_done(self) -> bool:
        return self._has_failed or not any(each.sandbox.to_preload for each in self.warm)

    async def _step(self) -> None:
        try:
            await self.backend.preload(self.profile)
        except Unavailable as error:
            log.warning("Profile %s goes without its preload list: %s", self.name, error)
            self._has_failed = True
            return
        for outdated in [each for each in self.warm if each.sandbox.to_preload]:
            self.warm.remove(outdated)
            outdated.remove()
