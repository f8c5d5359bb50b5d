"""What a cell's result tells a model about the inputs: which changed, and which is too large."""

from collections.abc import Collection

from kernelgateway.conversation.cell import CellState
from kernelgateway.conversation.workspace.workspace import Workspace
from kernelgateway.events import (
    CellFinished,
    CellStarted,
    CellSubmitted,
    InputAdded,
    SandboxStarted,
)
from kernelgateway.results import Notice
from kernelgateway.wording.markdown import some
from kernelgateway.wording.shared_files import changed_shared

_NAMED = 10
# pandas needs several times a file's size. A table below this share of memory is not blamed.
_LARGE_SHARE = 1 / 50
_VALUE_BYTES = 8
_CSV = ("read_csv", "give pd.read_csv chunksize=100_000, and usecols")
_WORKBOOK = (None, "give pd.read_excel skiprows, nrows and usecols")
# For each format: DuckDB's reader, and how to read it in chunks.
_READERS = {
    "csv": _CSV,
    "tsv": _CSV,
    "jsonl": ("read_json", "give pd.read_json chunksize=100_000"),
    "parquet": ("read_parquet", "use pyarrow.parquet.ParquetFile(path).iter_batches()"),
    **dict.fromkeys(("xlsx", "xlsm", "xls", "xlsb", "ods"), _WORKBOOK),
}


class InputChanges:
    """Compares the inputs with those that the model's last cell had."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._record, self._conversation = workspace.services.record, workspace.owner.conversation
        self._must_recall = workspace.journal.kernel_state.cells > 0
        self._seen: dict[str, str] | None = None  # hashes by name; None before the first cell
        # Only until the model is told, since shared files change only with a restart.
        self._shared_before: dict[str, str] | None = None

    async def recall(self) -> None:
        """Call it before each cell starts. After a restart, the record says what was seen."""
        if not self._must_recall:
            return
        entries = await self._record.entries(
            self._conversation, InputAdded, CellStarted, SandboxStarted
        )
        events = [entry.event for entry in entries]
        while events:
            last = events.pop()
            if isinstance(last, CellStarted) and await self._was_told(last.cell):
                self._seen = {e.name: e.sha256 for e in events if isinstance(e, InputAdded)}
                sandboxes = (e for e in reversed(events) if isinstance(e, SandboxStarted))
                self._shared_before = next((e.enforced.shared for e in sandboxes), None)
                break
        self._must_recall = False

    async def _was_told(self, cell: str) -> bool:
        events = [entry.event for entry in await self._record.cell(self._conversation, cell)]
        submitted = next(event for event in events if isinstance(event, CellSubmitted))
        return any(isinstance(e, CellFinished) and _can_tell(submitted, e) for e in events)

    def notices(self, cell: CellState, finished: CellFinished) -> list[Notice]:
        if self._seen is None or not _can_tell(cell.submitted, finished):
            return []
        inputs = self._workspace.inputs
        seen, notices = inputs if cell.rerun else self._seen, []
        if replaced := [name for name in inputs if seen.get(name, inputs[name]) != inputs[name]]:
            message = (
                f"Replaced since the last cell: {_paths(replaced)}. Variables and files that "
                "earlier cells made still hold the old data: read the new data, and redo them."
            )
            notices.append(Notice(code="inputs_changed", message=message))
        # A model whose cell opens a new file already knows of it.
        if added := [name for name in inputs if name not in seen and name not in finished.opened]:
            message = f"Uploaded since the last cell: {_paths(added)}."
            notices.append(Notice(code="inputs_added", message=message))
        shared = self._workspace.services.pool.shared[self._workspace.profile_name]
        if (before := self._shared_before) is not None and before != shared:
            message = (
                f"Changed, added or removed since the last cell: {changed_shared(before, shared)}. "
                "Variables and files that earlier cells made from them still hold the old data."
            )
            notices.append(Notice(code="shared_changed", message=message))
        return notices

    def mark_told(self, cell: CellState, finished: CellFinished) -> None:
        """The cell's result is on the record."""
        if cell.started and _can_tell(cell.submitted, finished):
            self._seen, self._shared_before = dict(self._workspace.inputs), None


def _can_tell(submitted: CellSubmitted, finished: CellFinished) -> bool:
    """Whether this cell's result can carry the notice about changed inputs.

    An operation's cannot, since its text is JSON. Nor can one for a failure of the gateway.
    """
    return not submitted.operation and finished.stopped not in ("gateway", "unavailable")


def _paths(names: list[str]) -> str:
    return some([repr(f"/inputs/{name}") for name in names], _NAMED)


def large_table(
    code: str,
    finished: CellFinished,
    inputs: Collection[InputAdded],
    memory_bytes: int,
    packages: Collection[str],
) -> list[Notice]:
    """After a cell ran out of memory, how to work on the table that is the likely cause."""
    has_memory_error = finished.error is not None and finished.error.name == "MemoryError"
    if finished.status != "out_of_memory" and not has_memory_error:
        return []
    large = [added for added in inputs if _table_bytes(added) >= memory_bytes * _LARGE_SHARE]
    if not large:
        return []
    table = max(large, key=lambda added: (added.name in code, _table_bytes(added)))
    path, summary = f"/inputs/{table.name}", table.summary or {}
    # A summary that ran out of time has no format.
    kind = summary.get("format") or table.name.lower().removesuffix(".gz").rpartition(".")[2]
    reader, in_chunks = _READERS.get(kind, _CSV)
    message = f"{path!r} is a large table, which may not fit in one DataFrame."
    if reader and "duckdb" in packages:
        query = f"t = duckdb.{reader}({path!r}); duckdb.sql('SELECT count(*) FROM t').df()"
        message += f" DuckDB queries it in little memory: `import duckdb; {query}`."
    return [Notice(code="large_table", message=f"{message} To read it in chunks, {in_chunks}.")]


def _table_bytes(added: InputAdded) -> int:
    """An estimate of its size in memory, which for a compressed table exceeds its file's."""
    if added.summary is None:
        return 0
    rows = added.summary.get("rows")  # text, if one of the profile's patterns has masked it
    values = rows * len(added.summary.get("columns", ())) if isinstance(rows, int) else 0
    return max(added.size, values * _VALUE_BYTES)
