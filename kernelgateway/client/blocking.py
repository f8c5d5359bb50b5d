"""The blocking API. It has no logic of its own: it runs the async one on a background loop."""

import functools
import queue
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from kernelgateway.client.background import Background, close_at_exit, forget_at_exit, outcome
from kernelgateway.client.conversation import AsyncConversation
from kernelgateway.client.gateway import AsyncClient, Options
from kernelgateway.client.replies import Output, Result

P = ParamSpec("P")
T = TypeVar("T")
Method = Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]


def _blocking(method: Method[P, T]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "Client | Conversation", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._background.call(method(self._async, *args, **kwargs))

    return call


def _opening(method: Method[P, AsyncConversation]) -> Callable[Concatenate[Any, P], "Conversation"]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "Client | Conversation", /, *args: P.args, **kwargs: P.kwargs) -> "Conversation":
        return Conversation(_blocking(method)(self, *args, **kwargs), self._background)

    return call


def _relaying(method: Method[P, Result]) -> Callable[Concatenate[Any, P], Result]:
    """`on_output` runs in the calling thread, where it may call the conversation in turn."""

    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def call(self: "Conversation", /, *args: P.args, **kwargs: P.kwargs) -> Result:
        outputs = queue.SimpleQueue[Output | None]()
        if callable(on_output := kwargs.get("on_output")):
            kwargs["on_output"] = outputs.put
        running = self._background.submit(method(self._async, *args, **kwargs))
        running.add_done_callback(lambda _: outputs.put(None))
        try:
            while callable(on_output) and (output := outputs.get()):
                on_output(output)
            return outcome(running)
        finally:
            running.cancel()

    return call


class Conversation:
    """From `connect` or a `Client`. Leaving its `with` block ends it, unless it has a key."""

    def __init__(self, conversation: AsyncConversation, background: Background) -> None:
        self.id = conversation.id
        self.key = conversation.key
        self.comparisons = conversation.comparisons
        self._async = conversation
        self._background = background
        self._own_client: Client | None = None

    def __repr__(self) -> str:
        return f"<Conversation {self.id}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        forget_at_exit(self.close)
        try:
            if self._background.running:
                self._background.call(self._async.__aexit__(None, error, None))
        finally:
            if self._own_client:
                self._own_client.close()

    def close(self) -> None:
        """What leaving the `with` block does. It also closes the client that `connect` made."""
        self.__exit__(None, None, None)

    upload = _blocking(AsyncConversation.upload)
    run = _relaying(AsyncConversation.run)
    operate = _blocking(AsyncConversation.operate)
    add_message = _blocking(AsyncConversation.add_message)
    result = _blocking(AsyncConversation.result)
    interrupt = _blocking(AsyncConversation.interrupt)
    restart = _blocking(AsyncConversation.restart)
    end = _blocking(AsyncConversation.end)
    purge = _blocking(AsyncConversation.purge)
    info = _blocking(AsyncConversation.info)
    inputs = _blocking(AsyncConversation.inputs)
    artifacts = _blocking(AsyncConversation.artifacts)
    read = _blocking(AsyncConversation.read)
    download = _blocking(AsyncConversation.download)
    notebook = _blocking(AsyncConversation.notebook)
    bundle = _blocking(AsyncConversation.bundle)
    fork = _opening(AsyncConversation.fork)
    tool_description = _blocking(AsyncConversation.tool_description)


class Client:
    """`AsyncClient`, blocking. Any number of threads may share one."""

    def __init__(
        self, url: str | None = None, token: str | None = None, **options: Unpack[Options]
    ) -> None:
        self._async = AsyncClient(url, token, **options)
        self._background = Background("kernelgateway-client")
        try:
            self._background.call(self._async.__aenter__())
        except BaseException:
            self.close()
            raise

    @property
    def data_dir(self) -> Path | None:
        """The folder that the embedded gateway took for its record."""
        return self._async.data_dir

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops an embedded gateway. Conversations that were not ended can be attached again."""
        try:
            if self._background.running:
                self._background.call(self._async.close())
        finally:
            self._background.stop()

    start = _opening(AsyncClient.start)
    attach = _opening(AsyncClient.attach)
    conversations = _blocking(AsyncClient.conversations)
    purge = _blocking(AsyncClient.purge)
    profile = _blocking(AsyncClient.profile)
    activities = _blocking(AsyncClient.activities)
    usage = _blocking(AsyncClient.usage)
    signing_key = _blocking(AsyncClient.signing_key)
    approvals = _blocking(AsyncClient.approvals)
    decide = _blocking(AsyncClient.decide)


def connect(
    url: str | None = None,
    token: str | None = None,
    *,
    profile: str | None = None,
    model: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    key: str | None = None,
    user: str | None = None,
    **options: Unpack[Options],
) -> Conversation:
    """One conversation on a client of its own. Both end with the `with` block, or at exit.

    A conversation with a `key` stays open, and the same `key` and `user` find it again.
    """
    client = Client(url, token, **options)
    try:
        conversation = client.start(
            profile=profile, model=model, metadata=metadata, key=key, user=user
        )
    except BaseException:
        client.close()
        raise
    conversation._own_client = client
    close_at_exit(conversation.close)
    return conversation
