"""Real components that some tests need. CI starts them all, so there a missing one fails."""

import os

import pytest


def missing(reason):
    if os.environ.get("REQUIRE_COMPONENTS"):
        pytest.fail(reason)
    pytest.skip(reason)
