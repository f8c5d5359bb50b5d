"""Makes a conversation's notebook from the database, with one large entry in memory at a time."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from kernelgateway.evidence import format_1, notebook, wording
from kernelgateway.evidence.chain import Link, Seal
from kernelgateway.evidence.keys import Keys
from kernelgateway.evidence.notebook import Part
from kernelgateway.record import queries
from kernelgateway.record.answers import LEAST_CHUNK_BYTES
from kernelgateway.record.database import Connection
from kernelgateway.record.store import Store, T

FOREGROUND_REST = 0.00005
_SLICE_SECONDS = 0.0003


@dataclass(frozen=True)
class Export:
    """`chunks` reads the entries again as it goes, and raises if they have been purged since.

    Only the last chunk may be shorter than `LEAST_CHUNK_BYTES`. `files` describes each file of the
    notebook's bundle, by its hash.
    """

    seal: Seal
    outline: list[Part]
    chunks: Iterator[bytes]
    files: dict[str, str]


def map_links(store: Store, conversation: str, work: Callable[[Link], T]) -> list[T]:
    """What `work` makes of each entry. The whole chain is checked before this returns."""
    with store.readers.snapshot() as database:
        links = queries.links(database, queries.seal(database, conversation, store.keys))
        return [work(link) for link in _paced(links, FOREGROUND_REST, store.stopping)]


def export(store: Store, conversation: str, rest: float = FOREGROUND_REST) -> Export:
    """The whole chain is checked before this returns."""
    with store.readers.snapshot() as database:
        seal = queries.seal(database, conversation, store.keys)
        checked = _paced(queries.links(database, seal), rest, store.stopping)
        links = [without_bulk(link) for link in checked]
        seal, outline = _signed_outline(database, store.keys, seal, links)
        files = queries.exportable_files(database, conversation)

    def whole(link: Link) -> Link:
        # No snapshot is held while a slow client reads, or the log could not be emptied.
        with store.readers.connection() as database:
            return queries.link(database, conversation, link["seq"], link["hash"])

    chunks = notebook.chunks(seal, outline, links, whole)
    return Export(seal, outline, _gathered(_paced(chunks, rest, store.stopping)), files)


def _signed_outline(
    database: Connection, keys: Keys, seal: Seal, links: list[Link]
) -> tuple[Seal, list[Part]]:
    """Prefers the saved outline, so a new key or release changes no finished notebook."""
    if seal.head.format == 1:
        return seal, format_1.outline(links, seal)
    if saved := queries.saved_outline(database, seal.head):
        outline, key, signature = saved
        head = replace(seal.head, outline=notebook.outline_hash(outline))
        if keys.made(found := Seal(head, key, signature)):
            return found, outline
    outline = wording.outline(links, seal.head, keys.fingerprint)
    return keys.seal(replace(seal.head, outline=notebook.outline_hash(outline))), outline


def _paced(items: Iterable[T], rest: float, hurry: threading.Event) -> Iterator[T]:
    """Sleep for `rest` seconds after each short slice of work on `items`, until `hurry` is set.

    A busy thread keeps the GIL for 5 ms at a time, and a cell needs the GIL dozens of times.
    """
    until = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > until and not hurry.is_set():
            time.sleep(rest)
            until = time.perf_counter() + _SLICE_SECONDS


def _gathered(chunks: Iterator[bytes]) -> Iterator[bytes]:
    parts, size = [], 0
    for chunk in chunks:
        parts.append(chunk)
        size += len(chunk)
        if size >= LEAST_CHUNK_BYTES:
            yield b"".join(parts)
            parts, size = [], 0
    yield b"".join(parts)


def without_bulk(link: Link) -> Link:
    """An entry whose code, outputs and reply are emptied. The sheet and notes show none of them."""
    event = dict(link["event"])
    match event["type"]:
        case "cell_submitted":
            event["code"] = ""
        case "cell_finished":
            event["text"] = ""
            for key in ("outputs", "cleared"):
                event[key] = [{"output_type": output.get("output_type")} for output in event[key]]
        case "call_finished" if event["reply"]:
            event["reply"] = ""
        case "inspection_finished":
            event["reply"] = {}
    return {**link, "event": event}
