"""The verdicts on an answer's figures, in words."""

VERDICTS = {
    "computed": "computed by cell {cell}",
    "given": "given by the user",
    "partial": "shown only by cell {cell}, which failed or was stopped",
    "typed": "typed into cell {cell}, and computed by none",
    "not_found": "not found in any cell",
}
LIMITS = (
    "A verdict shows where a number came from. It does not show that the number is right, or that "
    "it means what the text says. A short number can match by chance."
)


def is_founded(verdict: str) -> bool:
    return verdict in ("computed", "given")
