"""`run_code`: one cell, whose output goes back as lines of JSON."""

import json
import math
import secrets
import time
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from kernelgateway.conversation.cell import Cell
from kernelgateway.errors import Conflict, Refusal
from kernelgateway.outputs.result import error_of, remarks_on, traceback_of
from kernelgateway.results import CellResult, Table
from kernelgateway.server.e2b.call import E2BCall, Gone, Json, NotSupported
from kernelgateway.server.streaming import stream

_FORMATS = {
    "text/plain": "text",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/json": "json",
}


class _Request(BaseModel):
    code: str
    language: str | None = None
    context_id: str | None = None
    env_vars: dict[str, str] | None = None


async def run_code(call: E2BCall, asked: _Request) -> None:
    if (asked.language or "python").lower() not in ("python", "python3"):
        raise NotSupported(f"the language {(asked.language or '')[:80]!r}. It runs only Python")
    if asked.context_id not in (None, "default"):
        raise NotSupported("code contexts")
    conversation = await call.addressed()
    cell = Cell(
        asked.code,
        idempotency_key=f"e2b-{secrets.token_hex(8)}",
        environment=call.gateway.encrypt_environment(call.caller, asked.env_vars),
    )

    async def work(send: Callable[[bytes], None]) -> None:
        lines = _Lines(send)
        try:
            # The SDKs never send `run_code`'s timeout. They close the connection when it is over.
            with call.interrupting_on_hang_up(cell):
                result = await _result(call, cell, lines)
        except Conflict:
            if conversation.ended:
                raise Gone from None
            raise
        if conversation.ended and result.status != "ok":
            raise Gone
        lines.finish(result, (await conversation.info()).cells)

    await stream(call, "application/x-ndjson", work, _refusal_line)


async def _result(call: E2BCall, cell: Cell, lines: "_Lines") -> CellResult:
    """The SDKs cannot fetch a result later, so the request waits for an approver too."""
    result = await call.conversation.execute(call.caller, cell, lines.add_output)
    if result.status == "pending_approval":
        lines.add_remarks([result.text])
        result = await call.conversation.result(result.id, math.inf)
        finished = (await call.conversation.cell(result.id)).finished
        for output in finished.outputs if finished else []:
            lines.add_output({"msg_type": output["output_type"], "content": output})
    return result


class _Lines:
    """A cell's output and result, as the lines that the SDKs read. No I/O."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._send: Callable[[Json], None] = lambda line: send(_encoded(line))
        # Held until the result, which has its table.
        self._value: Json | None = None

    def add_output(self, event: Json) -> None:
        """The SDKs cannot take output back, so a clear is dropped and an update is a new result."""
        content = event["content"]
        match event["msg_type"]:
            case "stream":
                self._print(content["name"], content["text"])
            case "display_data" | "update_display_data":
                self._send(_result_line(content["data"], is_value=False))
            case "execute_result":
                self._value = _result_line(content["data"], is_value=True)

    def add_remarks(self, remarks: Sequence[str]) -> None:
        for remark in remarks:
            self._print("stderr", f"{remark}\n")

    def finish(self, result: CellResult, number: int) -> None:
        # The application wrote those files itself, and may take any stderr for a failure.
        notices = [notice for notice in result.notices if notice.code != "inputs_added"]
        remarks = remarks_on(result.model_copy(update={"notices": notices}))
        if self._value and (table := result.table):
            self._value["data"] = _by_column(table)
            if (len(table.rows), len(table.columns)) != (table.total_rows, table.total_columns):
                remarks.append(
                    f"Notice: The result's data has the first {len(table.rows):,} of "
                    f"{table.total_rows:,} rows, and {len(table.columns) - table.index_columns} of "
                    f"{table.total_columns - table.index_columns:,} columns. For all, save a file."
                )
        if self._value:
            self._send(self._value)
        if result.status == "ok":
            self.add_remarks(remarks)
        else:
            # Applications often show a model only the error, so it carries the remarks.
            error = error_of(result)
            lines = [*traceback_of(result.status, error), *remarks]
            self._send(_error_line(error.name, error.message, "\n".join(lines)))
        self._send({"type": "number_of_executions", "execution_count": number})

    def _print(self, stream: str, text: str) -> None:
        self._send({"type": stream, "text": text, "timestamp": time.time_ns()})


def _refusal_line(refusal: Refusal) -> bytes:
    if isinstance(refusal, Gone):
        raise refusal  # the SDKs see the connection break, and ask whether the sandbox lives
    name = refusal.code.title().replace("_", "")
    return _encoded(_error_line(name, refusal.message, refusal.message))


def _encoded(line: Json) -> bytes:
    # ASCII, because one SDK decodes each chunk alone, and the other also splits at U+2028.
    return f"{json.dumps(line)}\n".encode()


def _error_line(name: str, message: str, traceback: str) -> Json:
    return {"type": "error", "name": name, "value": message, "traceback": traceback}


def _result_line(data: Json, *, is_value: bool) -> Json:
    formats = {name: data[kind] for kind, name in _FORMATS.items() if kind in data}
    return {"type": "result", "is_main_result": is_value, **formats}


def _by_column(table: Table) -> Json:
    """As `DataFrame.to_dict("list")`, which leaves out the index. No repeated name is lost."""
    data: Json = {}
    for number in range(table.index_columns, len(table.columns)):
        name = table.columns[number]
        while name in data:
            name += f" ({number + 1})"
        data[name] = [row[number] for row in table.rows]
    return data
