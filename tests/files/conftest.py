from tests.clamd import clamd  # noqa: F401
