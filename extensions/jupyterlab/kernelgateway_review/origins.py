"""Where a record's cells, files and figures came from, as Markdown with links. No I/O.

All of it is made here from the verified events. Links start at the conversation's folder.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from kernelgateway.evidence.figures.finding import stems
from kernelgateway.evidence.figures.trace import trace
from kernelgateway.evidence.wording.rows import Ledger
from kernelgateway.wording.figures import LIMITS, VERDICTS
from kernelgateway.wording.markdown import code, count, size, some
from kernelgateway_review.places import RECORD
from kernelgateway_review.records import File, Record

_IN_A_LINE = 12


def link(text: str, path: str) -> str:
    return f"[{text}]({quote(path)})"


def cell_link(number: int) -> str:
    return f"[cell {number}]({RECORD}#cell-{number})"


def job_of(file: File) -> str:
    return f"job-{file.number}.ipynb"


def sources(record: Record, number: int) -> str:
    """Of a cell. The nearest cells come first, and their own lines lead on to the others."""
    lineage = record.timeline.lineage
    if (found := lineage.of_cell.get(number)) is None:
        return ""
    inputs = [
        _version(record, f"inputs/{added['name']}", added["sha256"])
        for added in lineage.inputs(found)
    ]
    others = (each for each in sorted(found.cells, reverse=True) if each != number)
    cells = list(map(cell_link, itertools.islice(others, _IN_A_LINE)))
    lists = [some(inputs, 10 * _IN_A_LINE), some(cells, _IN_A_LINE, total=found.cell_count - 1)]
    gaps = ", and maybe more" if found.has_gaps else ""
    return f"Sources: {'; '.join(filter(None, lists)) or 'its own code'}{gaps}."


def made(record: Record, files: Iterable[dict[str, str]]) -> str:
    links = [_version(record, f"outputs/{file['name']}", file["sha256"]) for file in files]
    return f"Made {', '.join(links)}." if links else ""


def of_file(record: Record, file: File) -> str:
    text = f"Uploaded on {file.recorded:%Y-%m-%d %H:%M:%S} UTC, in {link('the record', RECORD)}."
    if file.cell:
        status = record.cell(file.cell).result["status"]
        text = f"Made by {cell_link(file.cell)}{'' if status == 'ok' else ', **which failed**'}."
        text += f" {sources(record, file.cell)} {link('**Open its job**', job_of(file))}."
    if file.is_latest:
        return text
    if file.path not in record.files:
        return f"**This file was later deleted.** {text}"
    return f"**This is an earlier version**: {link('a later one', file.path)} replaced it. {text}"


def search(record: Record, words: str) -> Iterator[tuple[str, int | None]]:
    """What the record has of a search's hashes and figures, each with the cell to show."""
    for word in words.split():
        is_hash = re.fullmatch("[0-9a-fA-F]{8,64}", word)
        files = [f for f in record.files.values() if is_hash and word.lower() in f.sha256]
        for file in files:
            name = link(code(file.path), file.place)
            yield f"**Your file** is {name}. {of_file(record, file)}", file.cell
        if stems(word) and not files:
            found = trace(word, (each["event"] for each in record.timeline.links))
            first, *others = found.cells or [0]
            verdict = VERDICTS[found.verdict].replace("cell {cell}", cell_link(first))
            text = f"{code(word)} is **{verdict}**."
            if others:
                text += f" It also stands in {some(list(map(cell_link, others)), _IN_A_LINE)}."
            yield f"{text} {sources(record, first)}\n\n{LIMITS}", first or None


def all_files(record: Record) -> str:
    """Every version, and every line on rows, since the banner and the sheet cut their lists."""
    if not record.files:
        return ""
    lines = [f"<details><summary>All {count(len(record.files), 'file')}</summary>", ""]
    for file in sorted(record.files.values(), key=lambda file: (file.path, file.number)):
        name = _version(record, file.path, file.sha256, with_folder=True)
        maker = f", made by {cell_link(file.cell)}" if file.cell else ""
        lines.append(f"- {name}: {size(file.size)}{maker}")
    lines += ["", "Rows of the inputs:", ""]
    lines += (f"- {line}" for line in Ledger(record.timeline).lines() or ["There is no input."])
    return "\n".join([*lines, "", "</details>"])


def _version(record: Record, path: str, sha256: str, *, with_folder: bool = False) -> str:
    name = code(path if with_folder else path.partition("/")[2])
    if (file := record.version(path, sha256)) is None:
        return f"{name} (withheld)"
    return link(name, file.place) + ("" if file.is_latest else " (**earlier version**)")
