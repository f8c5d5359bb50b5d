"""Gives each figure a verdict. It shows where a figure came from, and not that it is right.

A cell that prints a number has not computed it if that number was typed into its code, or into a
cell that it depends on. The events are read once, and only their small parts are kept.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from kernelgateway.evidence.figures.numbers import Numbers, Typed, shown_by
from kernelgateway.evidence.figures.prose import Figure, figures_in
from kernelgateway.evidence.lineage import Lineage
from kernelgateway.evidence.notebook import Json
from kernelgateway.results import CheckedFigure, Verdict

# A figure gets the first of these that holds for it.
_BEST_FIRST: tuple[Verdict, ...] = ("computed", "given", "partial", "typed", "not_found")


class Search:
    """Feed it a conversation's events in order. `places` has every cell that showed a figure."""

    def __init__(self, figures: Sequence[Figure]) -> None:
        self.figures = figures
        self.lineage = Lineage(())
        self.places: list[dict[Verdict, list[int]]] = [{} for _ in figures]
        # The indexes of the figures that some code uses as a number, such as a rate or a threshold.
        self.used_in_code: set[int] = set()
        self._numbers: dict[str, int] = {}
        self._typed: dict[int, set[float]] = {}

    def add(self, event: Json) -> None:
        self.lineage.add(event)
        match event["type"]:
            case "cell_submitted" if event["cell"] not in self._numbers:
                self._add_code(event)
            case "cell_finished" if event["cell"] in self._numbers:
                self._add_result(event, self._numbers[event["cell"]])
            case "message_added" if event["role"] == "user":
                figures = figures_in(event["text"])
                self._note_given(
                    sign * value
                    for figure in figures
                    for value in figure.values
                    for sign in ((figure.sign,) if figure.sign else (1, -1))
                )
            case "input_added" if type(rows := (event["summary"] or {}).get("rows")) is int:
                self._note_given([rows])

    def verdicts(self) -> Iterator[tuple[Verdict, int | None]]:
        """For each figure, with the number of the first cell that earned it."""
        for places in self.places:
            verdict = min(places, key=_BEST_FIRST.index, default=_BEST_FIRST[-1])
            yield verdict, next(iter(places.get(verdict, ())), None)

    def checked(self) -> list[CheckedFigure]:
        ids = dict(enumerate(self._numbers, 1))
        return [
            CheckedFigure(text=figure.text, verdict=verdict, cell=ids.get(number or 0))
            for figure, (verdict, number) in zip(self.figures, self.verdicts(), strict=True)
        ]

    def _note_given(self, values: Iterable[float]) -> None:
        given = Numbers(values)
        for figure, places in zip(self.figures, self.places, strict=True):
            if given.has(figure):
                places["given"] = []

    def _add_code(self, submitted: Json) -> None:
        number = self._numbers[submitted["cell"]] = len(self._numbers) + 1
        typed = Typed(submitted.get("operation_json") or submitted["code"])
        self._typed[number] = typed.results
        for index, figure in enumerate(self.figures):
            if typed.all.has(figure):
                self.places[index].setdefault("typed", []).append(number)
                if typed.bare.has(figure):
                    self.used_in_code.add(index)

    def _add_result(self, finished: Json, number: int) -> None:
        shown = shown_by(finished)
        verdict: Verdict = "computed" if finished["status"] == "ok" else "partial"
        sources = self.lineage.of_cell.get(number)
        typed: set[float] | None = None
        for figure, places in zip(self.figures, self.places, strict=True):
            if not shown.has(figure):
                continue
            if typed is None:
                cells = sources.cells if sources else [number]
                typed = set().union(*(self._typed[cell] for cell in cells))
            echoes = _echoes(figure, typed)
            if any(not _is_among(abs(value), echoes, figure) for value in shown.matching(figure)):
                places.setdefault(verdict, []).append(number)


def _echoes(figure: Figure, typed: set[float]) -> list[float]:
    return [value for value in typed if any(low <= value <= high for low, high in figure.ranges)]


def _is_among(shown: float, echoes: list[float], figure: Figure) -> bool:
    """Whether a shown number is a typed one: as it is, as a percentage, or rounded."""
    is_rounded = any(math.isclose(shown, value) for value in figure.values)
    if echoes and is_rounded and not figure.is_bare:
        return True
    return any(math.isclose(shown * each, echo) for echo in echoes for each in (1, 100, 0.01))
