"""What a result says of the variables: which are gone, which cell made each, and why. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from kernelgateway.conversation.kernel_state import KernelState, Phase
from kernelgateway.events import CellFinished, LostSetting
from kernelgateway.results import Notice, Variables
from kernelgateway.wording import statuses
from kernelgateway.wording.markdown import some

_LISTED_NAMES = 200
_LISTED_CELLS = 20
_NOT_YET_RESTORED = Notice(
    code=statuses.NOT_YET_RESTORED,
    message="The kernel is gone. The next cell gets the variables of the last saved state.",
)

Report = tuple[Variables, list[Notice]]


def report(
    state: KernelState, finished: CellFinished, *, started: bool, has_kernel: bool
) -> Report:
    """For a result that `state` does not have yet. `finished` says whether it was rolled back."""
    rolled_back = finished.variables == "rolled_back"
    if has_kernel or rolled_back:
        variables, notices = _of_this_kernel(state)
        # A rollback does not undo a loss from before the cell.
        return ("rolled_back" if rolled_back and variables != "lost" else variables), notices
    if state.saved:
        notices = _partly_lost(state, state.missing_after_load(state.missing))
        if started:
            return "lost", [*notices, _NOT_YET_RESTORED]
        return ("lost" if notices else "kept"), notices
    if started or state.expects_variables:
        names = state.names | dict.fromkeys(finished.defined or (), 0)
        return "lost", _all_lost(names, state.load_failure)
    return "kept", []


def _of_this_kernel(state: KernelState) -> Report:
    match state.phase:
        case Phase.replaced:
            return "lost", _all_lost(state.names, state.load_failure)
        case Phase.restored:
            notices = _partly_lost(state, state.missing)
            return ("lost" if notices else "restored"), notices + _unset(state.settings_lost)
        case Phase.rebuilt:
            message = f"These variables were not rebuilt: {_by_cell(state.missing, state.names)}."
            notice = Notice(code=statuses.NOT_REBUILT, message=message)
            return "replayed", [notice] if state.missing else []
        case _:
            return "kept", []


def _all_lost(names: Mapping[str, int], load_failure: str) -> list[Notice]:
    sentences = []
    if load_failure:
        sentences.append(f"The saved state could not be loaded. {load_failure}")
    if names:
        sentences.append(f"Lost variables: {_by_cell(names, names)}.")
    return [Notice(code=statuses.ALL_LOST, message=" ".join(sentences))] if sentences else []


def _partly_lost(state: KernelState, missing: Mapping[str, str]) -> list[Notice]:
    """For a restore. Gives no notice if it is exact."""
    later_cells = state.later_cells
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
    sentences += [f"Lost: {_by_cell(lost, state.names)}: {why}." for why, lost in by_reason.items()]
    if len(missing) > _LISTED_NAMES:
        sentences.append(f"{len(missing) - _LISTED_NAMES} more are lost.")
    if state.saved and state.saved.detail:
        sentences.append(state.saved.detail)
    return [Notice(code=statuses.PARTLY_LOST, message=" ".join(sentences))]


def _unset(settings: list[LostSetting]) -> list[Notice]:
    sentences = [f"{each.text}." for each in settings if not each.line]
    lines = [
        f"{f'cell {each.cell}, ' if each.cell else ''}line {each.line}: `{each.text}`"
        for each in settings
        if each.line
    ]
    if lines:
        sentences.append(
            "What these lines may have set inside a library was not restored. Run again those that"
            f" you still need: {'; '.join(lines)}."
        )
    return [Notice(code=statuses.SETTINGS_LOST, message=" ".join(sentences))] if settings else []


def _by_cell(lost: Iterable[str], cells: Mapping[str, int]) -> str:
    """As in "pd, df (cell 1); model (cell 4)". A name with no known cell stands alone."""
    names = sorted(lost, key=lambda name: (cells.get(name, 0), name))
    groups: defaultdict[int, list[str]] = defaultdict(list)
    for name in names[:_LISTED_NAMES]:
        groups[cells.get(name, 0)].append(name)
    parts = [", ".join(group) + (f" (cell {n})" if n else "") for n, group in groups.items()]
    unlisted = len(names[_LISTED_NAMES:])
    return some(parts, len(parts), "; ", total=len(parts) + unlisted)
