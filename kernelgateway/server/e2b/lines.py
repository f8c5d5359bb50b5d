"""A cell's output and result, as the lines that the SDKs read. No I/O."""

import time
from collections.abc import Callable, Sequence

from kernelgateway.errors import Refusal
from kernelgateway.outputs.result import error_of, remarks_on, traceback_of
from kernelgateway.results import CellResult, Table
from kernelgateway.server.e2b.handler import Json

_FORMATS = {
    "text/plain": "text",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/json": "json",
}


class Lines:
    def __init__(self, send: Callable[[Json], None]) -> None:
        self._send = send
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


def refusal_line(refusal: Refusal) -> Json:
    return _error_line(refusal.code.title().replace("_", ""), refusal.message, refusal.message)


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
