"""Builds an image again, in the background, when it has been deleted under a running gateway."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable

from kernelgateway.errors import Unavailable

log = logging.getLogger(__name__)


class Rebuilds:
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[None]] = {}
        self._failures: dict[Hashable, str] = {}

    def start(self, image: Hashable, build: Callable[[], Awaitable[object]]) -> Unavailable:
        """Starts `build` unless one runs for this image. Gives the error to raise meanwhile."""
        if image not in self._tasks:
            self._tasks[image] = asyncio.create_task(self._run(image, build))
        message = "The sandbox image was deleted, and is being built again. Try again soon."
        if failure := self._failures.get(image):
            message += f" The last build failed. {failure}"
        return Unavailable("image_unavailable", message)

    async def _run(self, image: Hashable, build: Callable[[], Awaitable[object]]) -> None:
        try:
            await build()
            self._failures.pop(image, None)
        except Unavailable as error:
            log.warning("%s", error)
            self._failures[image] = error.message
        finally:
            del self._tasks[image]

    def cancel(self) -> None:
        for task in self._tasks.values():
            task.cancel()
