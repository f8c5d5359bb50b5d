"""Requests to the API server, within one namespace.

The client library finds the server, the credentials and the TLS settings. Its generated classes
stay unused: importing them takes 2 s and 130 MiB, and a few plain requests are all that we make.
"""

import asyncio
import contextlib
import json
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

import aiohttp
from kubernetes.aio import client, config

from kernelgateway.errors import Unavailable

Json = dict[str, Any]
Query = Sequence[tuple[str, str]]

_REQUEST_SECONDS = 15
# A stream that is silent for this long gets a ping, and is lost if it stays so for half as long.
_HEARTBEAT_SECONDS = 20
_GROUPS = {"pods": "/api/v1", "networkpolicies": "/apis/networking.k8s.io/v1"}


class Refused(Unavailable):
    """The API server answered, with an error."""

    def __init__(self, http_status: int, reason: str) -> None:
        message = f"The Kubernetes API refused a request ({http_status}): {reason[:1000]}"
        super().__init__("backend_unavailable", message)
        self.http_status = http_status


class Api:
    def __init__(self, configured: Any, namespace: str) -> None:
        self._client = configured
        self._namespace = namespace
        settings = configured.configuration
        self._route = {"proxy": settings.proxy, "server_hostname": settings.tls_server_name}
        # Every sandbox holds a connection, so the pool has no limit.
        connector = aiohttp.TCPConnector(ssl=configured.rest_client.ssl_context, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, trust_env=True)

    @classmethod
    async def connect(cls, namespace: str) -> Self:
        settings = client.Configuration()
        await _load_credentials(settings)
        # Python 3.13 refuses a CA that lacks extensions which RFC 5280 asks for, as the CAs of
        # older clusters do. The chain and the server's name are checked all the same.
        settings.disable_strict_ssl_verification = True
        return cls(client.ApiClient(settings), namespace)

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, query: Query = (), body: Json | None = None
    ) -> Json:
        async with self._asking(path) as (url, options):
            async with self._session.request(
                method, url, params=query, json=body, **options
            ) as response:
                data = await response.read()
            if not response.ok:
                raise Refused(response.status, _reason(data) or response.reason or "")
            answer: Json = json.loads(data)
            return answer

    async def websocket(
        self, path: str, query: Query, protocol: str
    ) -> aiohttp.ClientWebSocketResponse:
        async with self._asking(path) as (url, options):
            try:
                socket: aiohttp.ClientWebSocketResponse = await self._session.ws_connect(
                    url, params=query, protocols=[protocol], heartbeat=_HEARTBEAT_SECONDS, **options
                )
            except aiohttp.WSServerHandshakeError as error:
                raise Refused(error.status, f"no stream to {path}") from None
            return socket

    @contextlib.asynccontextmanager
    async def _asking(self, path: str) -> AsyncIterator[tuple[str, Json]]:
        resource = f"{_GROUPS[path.partition('/')[0]]}/namespaces/{self._namespace}/{path}"
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                _, url, headers, *_ = await self._client.param_serialize(
                    "GET", resource, auth_settings=["BearerToken"]
                )
                yield url, {"headers": headers, **self._route}
        except Refused as error:
            if error.http_status == 401:  # the library renews no token of a kubeconfig's plugin
                await _load_credentials(self._client.configuration)
            raise
        except (aiohttp.ClientError, OSError, ValueError) as error:
            cause = str(error) or f"nothing came in {_REQUEST_SECONDS} s"
            message = f"The Kubernetes API does not answer: {cause}"
            raise Unavailable("backend_unavailable", message) from None


async def _load_credentials(settings: Any) -> None:
    file = os.environ.get("KUBECONFIG")
    try:
        if not file and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(settings)
        else:
            await config.load_kube_config(file, client_configuration=settings, persist_config=False)
    except Exception as error:  # a malformed file fails in many ways
        message = f"No Kubernetes cluster is configured. Run in one, or set KUBECONFIG. ({error})"
        raise Unavailable("backend_unavailable", message) from None


def _reason(data: bytes) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(json.loads(data)["message"])
    return ""
