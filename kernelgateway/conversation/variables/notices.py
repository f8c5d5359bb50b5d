"""Tells a model which variables are gone, which cell made each, and why."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from kernelgateway.results import Notice
from kernelgateway.wording import statuses
from kernelgateway.wording.markdown import some

_LISTED_NAMES = 200
_LISTED_CELLS = 20


def all_lost(names: Mapping[str, int], cause: str = "") -> list[Notice]:
    sentences = [cause, f"Lost variables: {_by_cell(names, names)}." if names else ""]
    message = " ".join(filter(None, sentences))
    return [Notice(code=statuses.ALL_LOST, message=message)] if message else []


def partly_lost(
    names: Mapping[str, int], missing: Mapping[str, str], later_cells: list[int]
) -> list[Notice]:
    """For a restore. Gives no notice if it was exact."""
    if not (missing or later_cells):
        return []
    if later_cells:
        cells = some([str(number) for number in later_cells], _LISTED_CELLS)
        which = f"cell {cells}" if len(later_cells) == 1 else f"cells {cells}"
        sentences = [
            f"The variables come from an older saved state, without the work of {which}. An object"
            " that was changed in place there has its earlier value. Do that work again."
        ]
    else:
        sentences = ["Variables were restored from a saved state, except for these."]
    by_reason: defaultdict[str, list[str]] = defaultdict(list)
    for name in list(missing)[:_LISTED_NAMES]:
        by_reason[missing[name].rstrip(".")].append(name)
    sentences += [f"Lost: {_by_cell(lost, names)}: {why}." for why, lost in by_reason.items()]
    if len(missing) > _LISTED_NAMES:
        sentences.append(f"{len(missing) - _LISTED_NAMES} more are lost.")
    return [Notice(code=statuses.PARTLY_LOST, message=" ".join(sentences))]


def not_yet_restored() -> Notice:
    message = "The kernel is gone. The next cell gets the variables of the last saved state."
    return Notice(code=statuses.NOT_YET_RESTORED, message=message)


def not_recovered(reason: str) -> Notice:
    message = f"Earlier variables were not recovered. {reason} Define them again."
    return Notice(code="not_recovered", message=message)


def not_rebuilt(names: Mapping[str, int]) -> list[Notice]:
    message = f"These variables were not rebuilt: {_by_cell(names, names)}."
    return [Notice(code=statuses.NOT_REBUILT, message=message)] if names else []


def _by_cell(lost: Iterable[str], cells: Mapping[str, int]) -> str:
    """As in "pd, df (cell 1); model (cell 4)". A name with no known cell stands alone."""
    names = sorted(lost, key=lambda name: (cells.get(name, 0), name))
    groups: defaultdict[int, list[str]] = defaultdict(list)
    for name in names[:_LISTED_NAMES]:
        groups[cells.get(name, 0)].append(name)
    parts = [", ".join(group) + (f" (cell {n})" if n else "") for n, group in groups.items()]
    if len(names) > _LISTED_NAMES:
        parts.append(f"and {len(names) - _LISTED_NAMES} more")
    return "; ".join(parts)
