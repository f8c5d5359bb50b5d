"""Commands that ask a running gateway."""

from kernelgateway.client import Client


def connect(url: str | None) -> Client:
    return Client(url or "http://127.0.0.1:8888", retries=0)
