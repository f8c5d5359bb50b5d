"""JSON for a model to read: compact, valid, and honest about what did not fit."""

import json
from typing import Any


def compact(value: object) -> str:
    """The gateway would spell out an unprintable character in a way that is not JSON."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    valid = text.encode(errors="replace").decode()
    if valid.isprintable():
        return valid
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in valid)


def _size(value: object) -> int:
    # As ASCII, the longest spelling that a later step may give it.
    return len(json.dumps(value))


def fitted(report: dict[str, Any], limit: int) -> dict[str, Any]:
    """`report` in under `limit` bytes. The longest lists lose their ends; `left_out` counts."""
    report = dict(json.loads(compact(report)))
    sizes = {
        key: [_size(item) + 2 for item in value]
        for key, value in report.items()
        if isinstance(value, list)
    }
    totals = {key: sum(each) for key, each in sizes.items()}
    excess = _size(report) + 200 - limit  # room for left_out
    left_out = dict(report.pop("left_out", {}))
    while excess > 0 and any(totals.values()):
        key = max(totals, key=totals.__getitem__)
        report[key].pop()
        size = sizes[key].pop()
        totals[key] -= size
        excess -= size
        left_out[key] = left_out.get(key, 0) + 1
    if any(left_out.values()):
        report["left_out"] = {key: count for key, count in left_out.items() if count}
    return report
