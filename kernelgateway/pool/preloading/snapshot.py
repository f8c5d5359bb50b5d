"""A snapshot has every library. But gVisor forks slowly, so a summary's worker is forked early."""

from kernelgateway.pool.preloading.preloader import Preloader


class SnapshotPreloader(Preloader):
    """Only the next sandbox to be taken gets a worker, which copies most of its pages."""

    @property
    def is_done(self) -> bool:
        return not self.warm or self.warm[0].has_summary_worker

    async def _step(self) -> None:
        if self._is_full:
            self.warm[0].prepare_summary()
