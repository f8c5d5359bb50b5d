"""Summaries of inputs, as the gateway sees them: claims from a sandbox, to check and to compare."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kernelgateway.wording.characters import excerpt, spell_out_surrogates

MAX_BYTES = 64 * 1024
_MAX_ERROR = 1000

Summary = dict[str, Any]
_Count = Annotated[int, Field(ge=0, lt=2**53)]


class _Shape(BaseModel):
    """Unknown fields are dropped, so the shape also bounds the depth."""

    model_config = ConfigDict(strict=True)


class _Example(_Shape):
    line: _Count
    value: str


class _Column(_Shape):
    name: str
    type: Literal["integer", "decimal", "boolean", "date", "datetime", "text", "empty"]
    number_format: dict[Literal["decimal", "thousands", "unit", "negative"], str] = {}
    date_format: str = ""
    numbers: _Count = 0
    empty: _Count = 0
    unparseable: _Count = 0
    examples: list[_Example] = []


class _Sample(_Shape):
    format: Literal["csv", "tsv", "xlsx", "xls", "xlsb", "ods", "parquet", "jsonl"]
    compression: str = ""
    encoding: str = ""
    delimiter: str = ""
    sheet: str = ""
    columns: list[_Column]
    left_out: dict[Literal["columns", "ambiguities", "notes"], _Count] = {}


class _Summary(_Sample):
    header_line: _Count = 0
    rows: _Count
    read: str = ""
    ambiguities: list[str] = []
    notes: list[str] = []
    features: list[str] = []


def checked(raw: bytes) -> Summary | None:
    """What a sandbox sent, as a summary that is fit for the record, or as {"error": ...}."""
    if len(raw) > MAX_BYTES:
        return {"error": f"the summary is larger than {MAX_BYTES} bytes"}
    try:
        value = json.loads(raw.decode())
        if value is None:
            return None
        if isinstance(value, dict) and isinstance(value.get("error"), str):
            message = spell_out_surrogates(value["error"])
            if len(message) > _MAX_ERROR:
                message = message[:_MAX_ERROR] + "…"
            return {"error": message}
        # From the bytes again: pydantic's parser refuses the lone surrogates that json lets in.
        return _Summary.model_validate_json(raw).model_dump(exclude_unset=True)
    except ValidationError as error:
        return {"error": f"the summary has the wrong shape: {error.errors()[0]['msg'][:200]}"}
    except (ValueError, RecursionError):
        return {"error": "the summary is not valid JSON"}


def unfinished(problem: str, raw: bytes) -> Summary:
    """The error for a summary that a limit stopped, with the columns of a sample if one came."""
    try:
        sample = _Sample.model_validate_json(raw[:MAX_BYTES]).model_dump(exclude_unset=True)
    except ValidationError:
        sample = {}
    return {"error": f"No summary: {problem[:_MAX_ERROR]}.", **sample}


def changes(old: Summary | None, new: Summary | None) -> list[str]:
    """How a new file differs from the recorded one, in ways that can make the same code wrong."""
    before, after = _parsed(old), _parsed(new)
    if before is None or after is None:
        if old is None and new is None:
            return []
        return [
            f"The {which} file {_why_not(summary)}, so the two were not compared."
            for which, summary, parsed in (("recorded", old, before), ("new", new, after))
            if parsed is None
        ]
    found = _file_changes(before, after)
    found += name_changes(*([column.name for column in s.columns] for s in (before, after)))
    earlier = {column.name: column for column in before.columns}
    for column in after.columns:
        if column.name in earlier:
            found += _column_changes(earlier[column.name], column)
    if after.ambiguities and len(after.ambiguities) > len(before.ambiguities):
        found += [f"The new file is ambiguous: {excerpt(text, 400)}" for text in after.ambiguities]
    for code, what in _UNUSUAL_ROWS.items():
        was, now = code in features(old), code in features(new)
        if was != now:
            found.append(f"The file {'now has' if now else 'no longer has'} {what}.")
    if before.left_out.get("columns") or after.left_out.get("columns"):
        found.append("The summaries leave out the last columns, so those were not compared.")
    return found


_UNUSUAL_ROWS = {
    "totals": "a totals row",
    "units": "a row of units",
    "repeated_header": "repeats of its header",
    "remarks": "remarks below the table",
    "long_rows": "rows with too many fields",
    "short_rows": "rows with too few fields",
    "other_tables": "several tables",
    "hidden_rows": "hidden rows",
    "hidden_columns": "hidden columns",
}
# Summaries in records of format 1 have no `features`. Their notes begin with these words.
_OLD_NOTES = {
    "Skipped totals": "totals",
    "Skipped the units": "units",
    "Skipped remarks": "remarks",
    "Too many fields": "long_rows",
    "Too few fields": "short_rows",
    "Other sheets": "other_sheets",
}


def features(summary: Summary | None) -> set[str]:
    """The codes of what is unusual in a table. A notebook's summary may have any shape."""
    codes, notes = ((summary or {}).get(key) for key in ("features", "notes"))
    if isinstance(codes, list):
        return set(map(str, codes))
    texts = list(map(str, notes)) if isinstance(notes, list) else []
    return {code for start, code in _OLD_NOTES.items() if any(t.startswith(start) for t in texts)}


def unparseable(summary: Summary | None) -> list[tuple[int, str, int, str]]:
    """For each column with such values: their count, its name, and the line and text of one."""
    columns = parsed.columns if (parsed := _parsed(summary)) else []
    return [(c.unparseable, c.name, e.line, e.value) for c in columns for e in c.examples[:1]]


def _parsed(summary: Summary | None) -> _Summary | None:
    # A notebook can come from anywhere, so even a recorded summary may have any shape.
    try:
        return _Summary.model_validate(summary)
    except ValidationError:
        return None


def _why_not(summary: Summary | None) -> str:
    if summary is None:
        return "is not a table"
    error = summary.get("error")
    return (
        f"could not be read ({excerpt(error, 200)})" if isinstance(error, str) else "has no summary"
    )


def _file_changes(before: _Summary, after: _Summary) -> list[str]:
    found = [
        f"The {fact} changed from {was!r} to {now!r}."
        for fact in ("format", "encoding", "delimiter", "sheet")
        if (was := getattr(before, fact)) and (now := getattr(after, fact)) and was != now
    ]
    if before.header_line != after.header_line and all(
        "header_line" in summary.model_fields_set for summary in (before, after)
    ):
        was, now = (
            f"on line {s.header_line}" if s.header_line else "missing" for s in (before, after)
        )
        found.append(f"The header was {was}, and is now {now}.")
    if before.rows and not after.rows:
        found.append("The new file has no rows.")
    return found


def name_changes(old: list[str], new: list[str]) -> list[str]:
    was, now = dict.fromkeys(old), dict.fromkeys(new)
    found = [f"Column {name!r} is gone." for name in was if name not in now]
    found += [f"Column {name!r} is new." for name in now if name not in was]
    if [name for name in was if name in now] != [name for name in now if name in was]:
        found.append("The columns are in another order.")
    return found


def _number_format(column: _Column) -> str:
    written = column.number_format
    parts = []
    if written.get("decimal") == "ambiguous":
        parts.append("an ambiguous separator")
    elif written.get("decimal") == ",":
        parts.append("a decimal comma")
    for key, words in (
        ("thousands", "the thousands separator"),
        ("unit", "the unit"),
        ("negative", "negatives written as"),
    ):
        parts += [f"{words} {text!r}" for name, text in written.items() if name == key]
    return "numbers with " + " and ".join(parts) if parts else "plain numbers"


def _column_changes(before: _Column, after: _Column) -> list[str]:
    found = []
    column, types = f"Column {after.name!r}", {before.type, after.type}
    if before.type != after.type:
        found.append(f"{column} changed from {before.type} to {after.type}.")
    if types <= {"integer", "decimal"}:
        was, now = _number_format(before), _number_format(after)
        if was != now:
            found.append(f"{column} had {was}, and now has {now}.")
    if before.date_format != after.date_format and types <= {"date", "datetime"}:
        was, now = (
            repr(c.date_format) if c.date_format else "typed dates" for c in (before, after)
        )
        found.append(f"The dates in column {after.name!r} changed from {was} to {now}.")
    unseen = {each.value for each in after.examples} - {each.value for each in before.examples}
    if after.unparseable > before.unparseable or (after.unparseable and unseen):
        examples = ", ".join(f"{each.value!r} on line {each.line}" for each in after.examples[:3])
        found.append(
            f"{column} has {after.unparseable} unparseable "
            f"{'value' if after.unparseable == 1 else 'values'}, and had {before.unparseable}"
            + (f": {examples}." if examples else ".")
        )
    return found
