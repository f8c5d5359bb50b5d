"""The ledger of rows in words, for a model and for a reviewer."""

from collections.abc import Callable, Iterator

from kernelgateway.events import RowFact, Rows, RowTrail
from kernelgateway.results import Notice
from kernelgateway.wording.markdown import count

Quote = Callable[[str], str]

_NO_MATCH = "{count} of the {side} table's {rows} had no match on {subject} in a join, and {were}"
# Each kind of fact, with its notice's code, its sentence, the word for its examples, and advice.
_FACTS = {
    "skipped": (
        "rows_dropped",
        "{count} of {lines} in {subject} could not be parsed, and {were} skipped",
        "Such as",
        "Look at them before you trust a total.",
    ),
    **{
        f"unmatched_{side}": (
            "rows_dropped",
            _NO_MATCH.replace("{side}", side) + " left out",
            "Keys",
            f"how='{side}' keeps them.",
        )
        for side in ("left", "right")
    },
    "ungrouped": (
        "rows_dropped",
        "{count} of {rows} had no value in {subject}, and {were} left out of the groups",
        "",
        "dropna=False keeps them.",
    ),
    "multiplied": (
        "rows_multiplied",
        "A join on {subject} made {more} of {before}, because the other table repeats keys",
        "Keys",
        "Sums now count those rows more than once.",
    ),
    "blanked": (
        "values_blanked",
        "{values} in {subject} became missing",
        "Such as",
        "Sums and averages skip missing values.",
    ),
}


def notices(rows: Rows | None) -> Iterator[Notice]:
    """The messages still need cleaning, as all text from a sandbox does."""
    for fact in rows.facts if rows else ():
        if fact.is_news and fact.kind in _FACTS:
            code, _, _, advice = _FACTS[fact.kind]
            yield Notice(code=code, message=f"Line {fact.line}: {sentence(fact, repr)} {advice}")


def sentence(fact: RowFact, quote: Quote) -> str:
    if fact.kind == "read":
        return f"Read {count(fact.rows, 'row')} from {quote(fact.subject)}."
    _, template, examples_are, _ = _FACTS[fact.kind]
    text = template.format(
        subject=quote(fact.subject) if fact.subject else "the data",
        count=f"{fact.count:,}",
        values=count(fact.count, "value"),
        were="was" if fact.count == 1 else "were",
        rows=count(fact.rows, "row"),
        lines=count(fact.rows, "line"),
        before=f"{fact.rows:,}",
        more=count(fact.rows + fact.count, "row"),
    )
    examples = f" {examples_are}: {', '.join(map(quote, fact.examples))}." if fact.examples else ""
    return f"{text}.{examples}"


def lengths(rows: Rows, quote: Quote) -> list[str]:
    """Such as "df 5,000 → 5,034"."""
    return [
        f"{quote(table.name)} {'' if table.before is None else f'{table.before:,} → '}"
        + ("gone" if table.after is None else f"{table.after:,}")
        for table in rows.tables
    ]


def journey(trail: RowTrail, quote: Quote) -> str:
    """Such as "10,000 read, 8,795 reached totals.csv; cell 4 left out 1,205 of 10,000"."""
    target = quote(trail.target.removeprefix("/outputs/"))
    target += f", sheet {quote(trail.sheet)}" if trail.sheet else ""
    reached = "an uncounted part" if trail.reached is None else f"{trail.reached:,}"
    changes = (
        f"; cell {change.cell} left out {change.before - change.after:,} of {change.before:,}"
        if change.after < change.before
        else f"; cell {change.cell} made {change.after:,} of {change.before:,}"
        for change in trail.changes
    )
    return f"{trail.read:,} read, {reached} reached {target}{''.join(changes)}"
