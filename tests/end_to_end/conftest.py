"""One gateway, with a real scanner and a loopback server behind it, for all of these tests."""

from contextlib import ExitStack
from functools import cache

import pytest

from tests.clamd import clamd  # noqa: F401
from tests.end_to_end.chats import KEY, TIGHT, Chat
from tests.gateways import RunningGateway
from tests.loopback import loopback_server
from tests.server.calls import conversation_on


@pytest.fixture(scope="package")
def site():
    with loopback_server() as server:
        yield server


@pytest.fixture(scope="package")
def scanner_socket(clamd, tmp_path_factory):  # noqa: F811
    """A link to clamd's socket. Without it the scanner is down."""
    link = tmp_path_factory.mktemp("scan") / "socket"
    link.symlink_to(clamd.address)
    return link


@pytest.fixture(scope="package")
def running(site, scanner_socket, tmp_path_factory):
    key = tmp_path_factory.mktemp("secret") / "key"
    key.write_text(KEY)
    rate = {
        "url": site.url + "/rates/{base}",
        "headers": {"X-Key": "{credential}"},
        "credential": {"file": key},
        "arguments": {"base": "string"},
    }
    shorten = {
        "entry_point": "textwrap:shorten",
        "arguments": {"text": "string", "width": "integer"},
    }
    profiles = {
        "default": {"redact": [r"EMP-\d{6}"]},
        "tight": {"limits": TIGHT, "artifact_types": ["text/*"]},
        "connected": {
            "egress": {
                "allow": [{"url": f"{site.url}/open", "methods": ["GET", "POST"]}],
                "calls": 5,
                "seconds": 5,
                "request_bytes": 2000,
                "response_bytes": 200_000,
            },
            "tools": {"rate": rate, "shorten": shorten},
        },
        "terse": {"limits": {"value_bytes": 256}},
        "fixed": {"operations_only": True},
    }
    scanner = {"address": str(scanner_socket)}
    with RunningGateway(profiles=profiles, scanner=scanner, as_shipped=True) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def chat_in(running):
    """Gives the conversation of a profile. A module's tests share it."""
    with ExitStack() as started:

        @cache
        def start(profile):
            path = started.enter_context(conversation_on(running.http, profile=profile))
            return Chat(running.http, path)

        yield start


@pytest.fixture
def chat(chat_in):
    return chat_in("default")
