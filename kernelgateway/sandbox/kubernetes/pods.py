"""One gateway's pods: making them, following them, and making sure that they go."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator

from kernelgateway.errors import Unavailable
from kernelgateway.sandbox.kubernetes import manifest, status
from kernelgateway.sandbox.kubernetes.api import Api, Json, Refused

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2


class Pods:
    def __init__(self, api: Api, owner: str) -> None:
        self.stopping = False
        self._api = api
        self._ours = [("labelSelector", f"{manifest.OWNER_LABEL}={owner}")]
        self._leftovers: set[str] = set()
        self._retrying: asyncio.Task[None] | None = None

    async def run(self, wanted: Json, seconds: float) -> Json:
        """Gives the pod once it runs. After a failure, the caller deletes it."""
        pod: Json | None = await self._api.request("POST", "pods", body=wanted)
        assert pod
        manifest.check_admitted(wanted, pod)
        async for pod in self.follow(wanted["metadata"]["name"], seconds):
            if problem := status.why_it_cannot_start(pod) if pod else "the pod was deleted":
                raise Unavailable("sandbox_failed", f"The sandbox's pod did not start: {problem}.")
            if pod and status.is_running(pod):
                return pod
            if self.stopping:
                raise Unavailable("shutting_down", "The gateway is shutting down.")
        assert pod
        message = f"The sandbox's pod did not start in {seconds:g} s: {status.why_it_waits(pod)}."
        raise Unavailable("sandbox_failed", message)

    async def follow(self, name: str, seconds: float) -> AsyncGenerator[Json | None]:
        """The pod, again and again, or None if it is gone. Unlike a watch, this keeps no state."""
        begun = time.monotonic()
        while (waited := time.monotonic() - begun) < seconds:
            try:
                yield await self._api.request("GET", f"pods/{name}")
            except Refused as error:
                if error.http_status != 404:
                    raise
                yield None
            await asyncio.sleep(min(0.1 + waited / 20, 1))

    async def delete(self, name: str) -> None:
        """If the API does not answer, this goes on in the background until it does."""
        if not await self._deleted(name):
            log.warning("Pod %s could not be deleted, and will be tried again", name)
            self._leftovers.add(name)
            if self._retrying is None or self._retrying.done():
                self._retrying = asyncio.create_task(self._retry())

    async def sweep(self) -> None:
        if self._retrying:
            self._retrying.cancel()
        await self._api.request("DELETE", "pods", self._ours)

    async def _retry(self) -> None:
        while self._leftovers:
            await asyncio.sleep(_RETRY_SECONDS)
            for name in list(self._leftovers):
                if not await self._deleted(name):
                    break
                self._leftovers.discard(name)

    async def _deleted(self, name: str) -> bool:
        try:
            await self._api.request("DELETE", f"pods/{name}")
        except Unavailable as error:
            return isinstance(error, Refused) and error.http_status == 404
        return True
