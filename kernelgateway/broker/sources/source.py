"""A declared database, made ready at start-up: its logins, its tables, and its queries' workers.

A query runs in a worker process, which writes Parquet to a pipe. It cancels the query and exits
when its stdin closes, so no query outlives its cell or a killed gateway.
"""

import asyncio
import contextlib
import importlib.util
import itertools
import json
import re
import sys
from collections.abc import Awaitable, Callable
from typing import Any, Literal
from urllib.parse import parse_qs, unquote, urlsplit

from pydantic import BaseModel, Field

from kernelgateway.broker.reply import Asker, CallError, Denied, TimedOut
from kernelgateway.broker.tools import check_name, read_credential
from kernelgateway.errors import Invalid
from kernelgateway.settings.broker import Login, Source
from kernelgateway.wording.markdown import size, some

Write = Callable[[bytes], Awaitable[None]]

QUERY_CHARACTERS = 64 << 10
_SCHEMES = ("postgresql", "postgres", "sqlite", "duckdb")
_PIECE_BYTES = 1 << 20
_CANCEL_SECONDS = 2
_MOST_WORKERS = 8
_IDLE_WORKERS = 2
_LISTED_CHARACTERS = 3000
_LISTED_COLUMNS = 30
# The worker gets none of the gateway's variables. Arrow's own allocators reserve more than its cap.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "OPENBLAS_NUM_THREADS": "1"}


class SqlCall(BaseModel, extra="forbid"):
    """What `kernelgateway_ipython.kernel.sources` sends."""

    kind: Literal["sql"]
    source: str = Field(max_length=200)
    query: str
    parameters: list[Any] | dict[str, Any] | None


class Workers:
    """A worker that has finished a small query waits for the next, since a start takes 0.3 s."""

    def __init__(self) -> None:
        self._idle: list[asyncio.subprocess.Process] = []
        self._places = asyncio.Semaphore(_MOST_WORKERS)

    async def run(self, job: dict[str, Any], write: Write | None = None) -> dict[str, Any]:
        """Gives the worker's report. `write` gets the result's bytes as they come."""
        async with self._places:
            self._idle = [worker for worker in self._idle if worker.returncode is None]
            worker = self._idle.pop() if self._idle else await _start()
            assert worker.stdin and worker.stdout
            report: dict[str, Any] = {}
            try:
                worker.stdin.write(json.dumps(job).encode() + b"\n")
                while length := int.from_bytes(await worker.stdout.readexactly(4)):
                    assert write
                    await write(await worker.stdout.readexactly(length))
                report |= json.loads(await worker.stdout.readline())
            except (EOFError, json.JSONDecodeError):
                raise CallError("The query's process died, perhaps at `memory_bytes`.") from None
            finally:
                if write and report.get("is_small") and len(self._idle) < _IDLE_WORKERS:
                    self._idle.append(worker)
                else:
                    await asyncio.shield(_end(worker))
        if "error" in report:
            raise CallError(report["error"])
        return report

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())


async def _start() -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    command = sys.executable, "-P", "-m", f"{__package__}.worker"
    return await asyncio.create_subprocess_exec(
        *command,
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.DEVNULL,  # a driver's own words could hold the password
        env=_ENVIRONMENT | {"PYTHONPATH": ":".join(filter(None, sys.path))},
        limit=4 * _PIECE_BYTES,  # for the line that lists the tables
        start_new_session=True,  # Ctrl-C must not end it before it has cancelled its query
    )


async def _end(worker: asyncio.subprocess.Process) -> None:
    assert worker.stdin and worker.stdout
    worker.stdin.close()
    try:
        async with asyncio.timeout(_CANCEL_SECONDS):
            while await worker.stdout.read(_PIECE_BYTES):
                pass
            await worker.wait()
    except TimeoutError:
        with contextlib.suppress(ProcessLookupError):
            worker.kill()
        await worker.wait()


class ReadySource:
    def __init__(self, name: str, source: Source, workers: Workers) -> None:
        self._name, self._source, self._workers = name, source, workers
        self._tables: list[str] = []
        try:
            check_name(name)
            url = urlsplit(source.url)
            if url.scheme not in _SCHEMES and not source.driver:
                raise ValueError("url is postgresql://…, sqlite:///PATH or duckdb:///PATH")
            if not importlib.util.find_spec("adbc_driver_manager"):
                raise ValueError("it needs the extra `sources`: install '.[sources]'")
            logins = source.logins or [Login(users=("*",), name="", credential=source.credential)]
            self._passwords = {login: read_credential(login.credential) for login in logins}
        except ValueError as error:
            raise Invalid("bad_settings", f"Source {name}: {error}") from None
        in_url = [unquote(url.password or ""), *parse_qs(url.query).get("password", ())]
        self.secrets = list(filter(None, [*in_url, *self._passwords.values()]))

    async def check(self) -> None:
        """Raises `CallError` unless each login works and cannot write."""
        seen = [await self._work(login, {}) for login in self._passwords]
        # Every user's model reads the description, so it has only what all the logins can see.
        for table, columns in seen[0]["tables"].items():
            if all(each["tables"].get(table) == columns for each in seen):
                self._tables.append(f"{table}({some(columns, _LISTED_COLUMNS)})")

    @property
    def line(self) -> str:
        """To tell a model."""
        source, lengths = self._source, itertools.accumulate(map(len, self._tables))
        fitting = sum(length <= _LISTED_CHARACTERS for length in lengths)
        engine = source.driver or urlsplit(source.url).scheme
        return re.sub(
            r"\s+",
            " ",
            f"sources.{self._name}.sql(query, parameters=None): a DataFrame from one read-only "
            f"{engine} query, with $1, $2 for parameters; at most {source.seconds:g} s and "
            f"{size(source.result_bytes)}. {source.description} "
            f"Tables: {some(self._tables, fitting, '; ') or 'ask its catalog'}",
        )

    async def query(
        self, call: SqlCall, asker: Asker, write: Write, detail: dict[str, Any]
    ) -> dict[str, Any]:
        """Gives the result's count of rows and its layout. Adds the login to `detail`."""
        if len(call.query) + len(json.dumps(call.parameters)) > QUERY_CHARACTERS:
            raise Denied(f"A query with its parameters may have {QUERY_CHARACTERS:,} characters.")
        login, limit, written = self._login_of(asker), self._source.result_bytes, 0

        async def write_within_limit(piece: bytes) -> None:
            nonlocal written
            if (written := written + len(piece)) > limit:
                raise Denied(f"The result is over {size(limit)}. Filter or sum it in the query.")
            await write(piece)

        detail |= {"login": login.name} if login.name else {}
        job = call.model_dump() | {"conversation": asker.conversation, "user": asker.user}
        report = await self._work(login, job, write_within_limit)
        return {"rows": report["rows"], "layout": {"source": self._name, **report["layout"]}}

    def _login_of(self, asker: Asker) -> Login:
        for login in self._passwords:
            if {"*", asker.user} & set(login.users) or set(asker.groups) & set(login.groups):
                return login
        who = f"the user {asker.user!r}" if asker.user else "a conversation without a user"
        raise Denied(f"The source {self._name} has no login for {who}.")

    async def _work(
        self, login: Login, job: dict[str, Any], write: Write | None = None
    ) -> dict[str, Any]:
        source = self._source
        job |= source.model_dump(include={"url", "driver", "seconds", "memory_bytes"})
        job |= {"login": login.name, "password": self._passwords[login]}
        try:
            async with asyncio.timeout(source.seconds):
                return await self._workers.run(job, write)
        except TimeoutError:
            raise TimedOut(
                f"The query took longer than the limit of {source.seconds:g} s."
            ) from None
