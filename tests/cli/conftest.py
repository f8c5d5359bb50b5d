import os

import pytest

from tests.cli.commands import Shell, documented
from tests.talks import engine


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture
def docker_shell(shell):
    with engine():
        shell.environment["DOCKER_HOST"] = os.environ.get("DOCKER_HOST", "")
    return shell


@pytest.fixture(scope="session")
def after_demo(tmp_path_factory):
    """A shell in which the manual's demo has run, and what that printed."""
    shell = Shell(tmp_path_factory.mktemp("demo"))
    (demo,) = documented("demo")
    return shell, shell(*demo).stdout
