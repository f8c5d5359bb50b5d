"""What `replay` prints. Recorded text is indented and spelled out, so it cannot pass for ours."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kernelgateway.cli.running.saved_files import CHANGES_REFUSED, list_saved, list_stale
from kernelgateway.cli.terminal import exact, one_line, say, say_line
from kernelgateway.conversation.rerun.comparison import Difference
from kernelgateway.conversation.rerun.loop import Compared
from kernelgateway.conversation.rerun.originals import Locate
from kernelgateway.conversation.rerun.steps import RecordedCell, Step, cells_of, inputs_of
from kernelgateway.events import Image
from kernelgateway.rerun.layouts import LayoutComparison, compare_queries
from kernelgateway.rerun.out_folder import NOTEBOOK, OutFolder
from kernelgateway.rerun.replay_inputs import RecordedFiles
from kernelgateway.rerun.replayer import Uploaded
from kernelgateway.settings import Limits
from kernelgateway.wording.markdown import count, some

_COLORS = {"same": "green", "equivalent": "green", "different": "red", "skipped": "yellow"}
_DIFFERENCES = 10
_DIFF_LINES = 30
_LINE_CHARACTERS = 200
# difflib's time grows with the square of this.
_COMPARED_LINES = 2000
_DIFFED_FILE_BYTES = 1 << 20
# These limits cannot affect a replayed cell, so a difference in them is not reported.
_OTHER_LIMITS = ("idle_seconds", "quiet_seconds", "recovery_seconds")


class Report:
    """Holds every other line back until the last new input has been compared with the old."""

    def __init__(
        self,
        steps: Sequence[Step],
        files: RecordedFiles,
        made: Locate,
        *,
        accepts_changes: bool = False,
    ) -> None:
        self.verdicts: Counter[str] = Counter()
        # The number of the first cell that newly failed, as it is printed.
        self._first_failure: str | None = None
        # A cell that does not run again has no number in the new notebook, so later ones shift.
        self._new_cells = 0
        self._made_after_failure: set[str] = set()
        self._recorded = cells_of(steps)
        self._files = files
        self._made = made
        self._awaited = sum(added.name in files.replacements for added in inputs_of(steps))
        self._held: list[tuple[str, str | None]] = []
        self._accepts_changes = accepts_changes
        self._warned_of: dict[str, None] = {}
        self._refused_change: str | None = None
        self._moved: list[str] = []

    @property
    def has_failed(self) -> bool:
        return bool(self._refused_change or self._first_failure)

    def line(self, text: str, color: str | None = None) -> None:
        if self._awaited:
            self._held.append((text, color))
        else:
            say(text, color=color)

    def flush(self) -> None:
        self._awaited = 0
        while self._held:
            self.line(*self._held.pop(0))

    def add(self, outcome: Uploaded | Compared) -> None:
        """Blocks."""
        if isinstance(outcome, Compared):
            self._cell(outcome)
        elif outcome.layout:
            self._input(outcome, outcome.layout)

    def conclude(self, *, is_live: bool = False) -> None:
        self.flush()
        tally = ", ".join(f"{self.verdicts[v]} {v}" for v in _COLORS if self.verdicts[v])
        say(f"\n{count(self.verdicts.total(), 'cell')}{': ' if tally else ''}{tally}.", bold=True)
        if self._first_failure:
            left = len(self._recorded) - self.verdicts.total()
            stopped = f" {count(left, 'later cell')} did not run." if left else ""
            say(f"Cell {self._first_failure} is the first new failure.{stopped}", color="red")
        if is_live:
            moved = some(self._moved)
            say(f"Calls were live. Their data moved in {f'cell {moved}' if moved else 'no cell'}.")
        if self._warned_of:
            names = one_line(some([*self._warned_of]))
            say(f"Read the warnings on {names} at the top before you use a result.", color="red")
        if self._refused_change:
            say(CHANGES_REFUSED, color="red")

    def list_files(self, folder: OutFolder, notebook: Path, saved: Mapping[str, Path]) -> None:
        list_saved(folder.path, {NOTEBOOK: notebook})
        for name, path in saved.items():
            doubt = self._refused_change
            if name in self._made_after_failure:
                doubt = f"made after the failure in cell {self._first_failure}: do not rely on it"
            list_saved(folder.path, {name: path}, doubt)
        if self.has_failed:
            for name in _last_files(self._recorded):
                if name not in saved:
                    say_line(f"Not made: {name}.", "red")
        list_stale(folder.stale)

    def _input(self, uploaded: Uploaded, layout: LayoutComparison) -> None:
        old, new, changes = uploaded.recorded, uploaded.input, [*layout.changes, *layout.gaps]
        say(one_line(f"The input {old.name} is now {self._files.given[new.sha256]}."), bold=True)
        if layout.changes and not self._accepts_changes:
            self._refused_change = "an input's layout changed"
        for change in changes:
            self._warned_of[old.name] = None
            say(f"  Warning: {one_line(change)}", color="red")
        if not changes and old.summary and new.summary:
            say("  Its columns, types and formats are as they were.")
            say(f"  It has {new.summary['rows']:,} rows, and had {old.summary['rows']:,}.")
        elif not changes:
            say("  Neither file is a table, so their contents were not compared.")
        say(f"  SHA-256 {new.sha256}\n")
        self._awaited -= 1
        if not self._awaited:
            self.flush()

    def _cell(self, compared: Compared) -> None:
        found, cell, again = compared.comparison, compared.original, compared.again
        if found.has_moved_data:
            self._moved.append(str(cell.number))
        self.verdicts[found.verdict] += 1
        if found.new_failure and not self._first_failure:
            self._first_failure = str(cell.number)
            if (number := self._new_cells + 1) != cell.number:
                self._first_failure += f" (cell {number} in the new notebook)"
        self._new_cells += again is not None
        if self._first_failure and again:
            self._made_after_failure.update(file.name for file in again.files)
        verdict = f"Cell {cell.number}: {found.verdict}. {found.detail}"
        self.line(one_line(verdict.rstrip()), _COLORS[found.verdict])
        if found.matches:
            return
        if cell.finished and again:
            for name, changes in compare_queries(cell.finished.queries, again.queries).items():
                self.line(one_line(f"    Warning on {name}: {' '.join(changes)}"), "red")
                if not self._accepts_changes:
                    self._refused_change = "a query's layout changed"
        code = cell.submitted.code.strip().split("\n")
        self.line(f"    > {one_line(_cut(code[-1] if cell.operation else code[0]))}")
        for difference in found.differences[:_DIFFERENCES]:
            self.line(f"    {one_line(difference.what)} (- recorded, + now):")
            for text in diff(self._with_contents(difference)):
                self.line(f"      {exact(text)}", {"-": "red", "+": "green"}.get(text[:1]))
        if (more := len(found.differences) - _DIFFERENCES) > 0:
            self.line(f"    [{count(more, 'more difference')}]")

    def _with_contents(self, difference: Difference) -> Difference:
        if difference.files:
            old = _text_of(self._files.locate(difference.files[0]))
            new = _text_of(self._made(difference.files[1]))
            if old is not None and new is not None:
                return replace(difference, recorded=old, again=new)
        return difference


def _last_files(cells: Sequence[RecordedCell]) -> list[str]:
    """The files that /outputs held at the end of the record."""
    names: dict[str, None] = {}
    for finished in filter(None, (cell.finished for cell in cells)):
        for name in finished.deleted:
            names.pop(name, None)
        names |= dict.fromkeys(file.name for file in finished.files)
    return list(names)


def diff(difference: Difference) -> list[str]:
    """Bounded in time and length. Every cut is marked."""
    old, new = _lines(difference.recorded), _lines(difference.again)
    if old == new:
        return ["[only the final line break differs]"]
    # Drop the common start and end, except one line of each. difflib matches repeated lines badly.
    head = _in_common(old, new)
    tail = max(_in_common(old[head:][::-1], new[head:][::-1]) - 1, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    start = max(head - 1, 0)
    end = start + _COMPARED_LINES
    lines = list(_hunks(old[start:end], new[start:end]))
    if len(lines) > _DIFF_LINES:
        lines[_DIFF_LINES:] = [f"[{count(len(lines) - _DIFF_LINES, 'more line')}]"]
    if old[end:] != new[end:]:
        lines.append(f"[the lines after {end:,} are not shown]")
    return lines


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for number, group in enumerate(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(1)):
        if number:
            yield "..."
        for kind, a, b, c, d in group:
            if kind == "equal":
                yield from (f"  {_cut(line)}" for line in old[a:b])
                continue
            # Line against line where they pair off, so that a long run shows both sides.
            for one, other in zip(old[a:b], new[c:d], strict=False):
                at = _in_common(one, other) if max(len(one), len(other)) > _LINE_CHARACTERS else 0
                yield from (f"- {_cut(one, at)}", f"+ {_cut(other, at)}")
            paired = min(b - a, d - c)
            yield from (f"- {_cut(line)}" for line in old[a + paired : b])
            yield from (f"+ {_cut(line)}" for line in new[c + paired : d])


def _in_common(one: Sequence[str], other: Sequence[str]) -> int:
    """The length of the start that both have."""
    unequal = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(unequal, min(len(one), len(other)))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _cut(line: str, around: int = 0) -> str:
    start = max(around - _LINE_CHARACTERS // 2, 0)
    end = start + _LINE_CHARACTERS
    before, after = "…" if start else "", "…" if end < len(line) else ""
    return before + line[start:end] + after


def _text_of(path: Path | None) -> str | None:
    if path is None or path.stat().st_size > _DIFFED_FILE_BYTES:
        return None
    try:
        text = path.read_bytes().decode()
    except UnicodeDecodeError:
        return None
    return None if "\0" in text else text


def other_image(recorded: Image, now: Image) -> str:
    was, here = ({"python": image.python, **image.packages} for image in (recorded, now))
    changed = [
        f"{name} {was.get(name, '(absent)')} -> {here.get(name, '(absent)')}"
        for name in {**was, **here}
        if was.get(name) != here.get(name)
    ]
    versions = some(changed) or "Python and the packages have the same versions"
    return f"The image differs: {recorded.digest} was recorded, this is {now.digest}. {versions}."


def other_limits(recorded: dict[str, int | float], limits: Limits) -> list[str]:
    return [
        f"{name} {recorded[name]:.15g} -> {value:.15g}"
        for name, value in limits.model_dump().items()
        if name not in _OTHER_LIMITS and recorded.get(name, value) != value
    ]
