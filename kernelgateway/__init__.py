"""A sandboxed notebook back end for AI agents.

The SDK's names load on first use, so that importing this package costs nothing.
"""

__version__ = "0.2.0"

TYPE_CHECKING = False  # type checkers take it as true, and `typing` is not imported
if TYPE_CHECKING:
    from kernelgateway.client import *  # noqa: F403

__all__ = [  # noqa: F405
    "AsyncClient",
    "AsyncConversation",
    "Client",
    "Conversation",
    "Refusal",
    "Result",
    "connect",
    "connect_async",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kernelgateway import client

        return getattr(client, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
