import pytest

from kernelgateway import Client


@pytest.fixture(scope="session")
def client(gateway):
    with Client(gateway.url, gateway.token) as client:
        yield client


@pytest.fixture(scope="module")
def conversation(client):
    with client.start() as conversation:
        yield conversation
