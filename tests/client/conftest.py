import pytest

from kernelgateway import Client


@pytest.fixture(scope="session")
def client(profiled):
    with Client(profiled.url, profiled.token) as client:
        yield client


@pytest.fixture(scope="module")
def conversation(client):
    with client.start() as conversation:
        yield conversation
